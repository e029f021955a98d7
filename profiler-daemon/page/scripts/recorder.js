// Records the next so many seconds, and then shows them.

import { byId, field } from "./dom.js";
import { refresh } from "./latest.js";
import { record } from "./profiles.js";
import { TYPES } from "./types.js";
import { currentView, go } from "./view.js";

const [form, banner, stop] = [byId("record"), byId("recording"), byId("recording-stop")];
const progress = /** @type {HTMLProgressElement} */ (byId("recording-progress"));
let running = new AbortController();

/** @param {string} text */
function announce(text, { failed = false } = {}) {
  Object.assign(byId("recording-text"), { textContent: text, className: failed ? "bad gap" : "" });
  stop.textContent = failed ? "Close" : "Cancel";
  progress.hidden = failed;
  banner.hidden = false;
}

async function start() {
  running.abort();
  const { signal } = (running = new AbortController());
  const seconds = field("seconds").value;
  const frequency = byId("rate").hidden ? "" : field("frequency").value;
  const began = performance.now();
  progress.value = 0;
  const timer = setInterval(
    () => (progress.value = (performance.now() - began) / 1e3 / Number(seconds)),
    100,
  );
  announce(`Recording for ${seconds} s`);
  try {
    go(await record(currentView(), { seconds, frequency }, signal));
    refresh();
    banner.hidden = true;
  } catch (error) {
    if (!signal.aborted) announce(/** @type {Error} */ (error).message, { failed: true });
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
stop.addEventListener("click", () => {
  running.abort();
  banner.hidden = true;
});
