// Draws the page from the view, whenever that changes or an answer arrives. Each panel skips what it has
// already drawn.

import { showCallers } from "./callers.js";
import { showChips } from "./chips.js";
import { showChooser } from "./chooser.js";
import { showDownloads } from "./downloads.js";
import { showFlame } from "./flame.js";
import { keepingFocus } from "./focus.js";
import { showFunctions } from "./functions.js";
import "./keys.js";
import { showLines } from "./lines.js";
import { showMatches } from "./matches.js";
import { profileState } from "./profiles.js";
import "./recorder.js";
import { activityState, refreshIfOutdated } from "./series.js";
import { showSummary } from "./summary.js";
import { showThread } from "./thread.js";
import { showThreads } from "./threads.js";
import { showTimeline } from "./timeline.js";
import { showToolbar } from "./toolbar.js";
import { hideTooltip } from "./tooltip.js";
import { currentView } from "./view.js";

/** @type {Record<string, typeof showFlame>} */
const PANELS = {
  flame: showFlame,
  functions: showFunctions,
  callers: showCallers,
  lines: showLines,
  threads: showThreads,
};

function draw() {
  const view = currentView();
  const [state, activity] = [profileState(view), activityState(view)];
  const profile = state.value;
  const covered = state.busy ? undefined : profile?.span;
  const zoomed = profile?.tree.find(view.zoom) ?? 0;
  const top = Math.max(0, zoomed);

  showToolbar(view, profile, covered);
  showChips(location.hash, showThread(view));
  showDownloads(covered);
  showTimeline(view, activity);
  showChooser(view, activity.value);
  showSummary(view, profile, zoomed);
  showMatches(view, profile, top);
  PANELS[view.tab](view, state, top);
  if (!state.busy) refreshIfOutdated(view, state.error);
}

const show = () => keepingFocus(draw);

addEventListener("hashchange", hideTooltip);
addEventListener("hashchange", show);
addEventListener("redraw", show);
addEventListener("resize", show);
show();
