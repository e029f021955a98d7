// Records the next so many seconds, and then shows them unless the user has gone on to something else.

import { Banner } from "./banner.js";
import { byId, element, field } from "./dom.js";
import { period } from "./format.js";
import { NOT_KEPT, record } from "./profiles.js";
import { TYPES } from "./types.js";
import { currentView, go } from "./view.js";

/** @typedef {import("./view.js").View} View */

const ONLY_HERE =
  "The daemon had no memory to keep this recording, so there is only its flame graph, until you reload.";

const [form, banner] = [byId("record"), new Banner("recording")];
let running = new AbortController();

/** @param {View} recorded */
function show(recorded) {
  banner.hide();
  go(recorded);
  if (recorded.id === NOT_KEPT) banner.fail(ONLY_HERE);
}

/** @param {View} recorded */
function offer(recorded) {
  const times = period({ from: Number(recorded.from), until: Number(recorded.until) });
  const actions = [
    { title: "Show it", run: () => show(recorded) },
    { title: "Discard", run() {} },
  ];
  banner.show([`The recording of ${times} is ready.`], actions);
}

async function start() {
  running.abort();
  const controller = (running = new AbortController());
  const seconds = field("seconds").value;
  const frequency = byId("rate").hidden ? "" : field("frequency").value;
  const [began, startedAt] = [performance.now(), location.hash];
  const progress = element("progress", { value: 0, max: Number(seconds), ariaLabel: "Recording" });
  const timer = setInterval(() => (progress.value = (performance.now() - began) / 1e3), 100);
  banner.show([`Recording for ${seconds} s`, progress], [{ title: "Cancel", run: () => controller.abort() }]);
  try {
    const recorded = await record(currentView(), { seconds, frequency }, controller.signal);
    (location.hash === startedAt ? show : offer)(recorded);
  } catch (error) {
    if (!controller.signal.aborted)
      banner.fail(`The recording failed. ${/** @type {Error} */ (error).message}`);
  } finally {
    clearInterval(timer);
  }
}

form.addEventListener("beforetoggle", () => (byId("rate").hidden = !TYPES[currentView().type].sampled));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  form.hidePopover();
  void start();
});
