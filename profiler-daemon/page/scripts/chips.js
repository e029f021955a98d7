// The chips that say what is chosen. A click removes one.

import { FILTERS } from "./catalog.js";
import { byId, element, fill, span } from "./dom.js";
import { period } from "./format.js";
import { onChange } from "./redraw.js";
import { TYPES } from "./types.js";
import { baselineOf, choosingRange, currentView, go, recordingOf, spanOf } from "./view.js";

/** @typedef {import("./view.js").View} View */

/** @param {string} name @param {string} text @param {View} removal */
const chip = (name, text, removal, style = "") =>
  element(
    "button",
    { className: `chip ${style}`, name, title: `Remove: ${text}`, onclick: () => go(removal) },
    span("faint", name),
    element("b", {}, text),
  );

/** @param {View} view @param {string | undefined} threadName */
function filterChips(view, threadName) {
  /** @type {Record<string, string | undefined>} */
  const texts = { tree: "with descendants", tid: threadName && `${view.tid} · ${threadName}` };
  /** @type {HTMLElement[]} */
  const chips = FILTERS.filter((name) => view[name]).map((name) =>
    chip(name, texts[name] ?? view[name], { [name]: "", zoom: "" }),
  );
  if (view.pid && !view.tree) {
    const onclick = () => go({ tree: "true", zoom: "" });
    chips.push(element("button", { className: "quiet", name: "tree", onclick }, "Add its descendants"));
  }
  return chips.length ? chips : [element("h2", {}, "All processes")];
}

/** The filters among `names` that `other` has unlike the view. @param {View} other @param {View} view */
const differences = (other, view, names = FILTERS) =>
  names.filter((name) => other[name] !== view[name]).map((name) => `${name} ${other[name] || "any"}`);

/** @param {View} view @param {import("./view.js").Span} range */
function rangeChip(view, range) {
  const recording = recordingOf(view);
  if (!recording) return chip("range", period(range), choosingRange(), "chosen");
  // No wider choice shows more than was recorded.
  const limits = differences(
    recording,
    view,
    FILTERS.filter((name) => recording[name]),
  );
  const text = period(range) + (limits.length ? `, only of ${limits.join(", ")}` : "");
  return chip("recording", text, choosingRange(TYPES[view.type].recordOnly ? undefined : range), "chosen");
}

/** @param {View} view @param {View} base */
function baselineChip(view, base) {
  const times = spanOf(base);
  const parts = [...differences(base, view), times ? `${base.id ? "recorded " : ""}${period(times)}` : ""];
  return chip("baseline", parts.filter(Boolean).join(", "), { base: "" }, "baseline");
}

export const showChips = onChange(
  (/** @type {string} */ _address, /** @type {string | undefined} */ threadName) => {
    const view = currentView();
    const [range, base] = [spanOf(view), baselineOf(view)];
    const hint = base ? "Choose a range or a version to compare." : "Drag to choose a range.";
    fill(byId("chips"), [
      ...filterChips(view, threadName),
      range ? rangeChip(view, range) : "",
      base ? baselineChip(view, base) : "",
      range ? "" : span("faint optional", hint),
    ]);
    const chosen = FILTERS.map((name) => name !== "tree" && view[name]).filter(Boolean);
    document.title = [...chosen, "Profiler"].join(" · ");
  },
);
