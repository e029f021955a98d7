// Draws the page from the view, whenever that changes or an answer arrives. Each panel skips what it has
// already drawn.

import { showChooser } from "./chooser.js";
import { showDownloads } from "./downloads.js";
import { showFlame } from "./flame.js";
import { showFunctions } from "./functions.js";
import "./keys.js";
import { profileState } from "./profiles.js";
import "./recorder.js";
import { activityState } from "./series.js";
import { showSummary } from "./summary.js";
import { showThreads } from "./threads.js";
import { showTimeline } from "./timeline.js";
import { showToolbar } from "./toolbar.js";
import { hideTooltip } from "./tooltip.js";
import { currentView } from "./view.js";

function show() {
  const view = currentView();
  const [state, activity] = [profileState(view), activityState(view)];
  const covered = state.busy ? undefined : state.value?.profile.span;
  const zoomed = state.value?.tree.find(view.zoom) ?? 0;

  showToolbar(view, covered);
  showDownloads(view, covered);
  showTimeline(view, activity);
  showChooser(view, activity.value);
  showSummary(view, state.value, zoomed);
  if (view.tab === "flame") showFlame(view, state, Math.max(0, zoomed));
  else if (view.tab === "functions") showFunctions(view, state, Math.max(0, zoomed));
  else showThreads(view);
}

addEventListener("hashchange", hideTooltip);
addEventListener("hashchange", show);
addEventListener("redraw", show);
addEventListener("resize", show);
show();
