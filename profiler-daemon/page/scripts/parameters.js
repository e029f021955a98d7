// Turns a view into the daemon's parameters.

import { FILTERS } from "./catalog.js";
import { TYPES } from "./types.js";
import { baselineOf, filtersOf, recordingOf, timesOf } from "./view.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./api.js").Parameters} Parameters */

/** A pattern must fit a URL, and a name may have thousands of characters. */
const LONGEST_PATTERN = 1000;

/** @param {View} view @returns {Parameters} */
function timesOrId(view) {
  if (recordingOf(view)) return { id: view.id };
  return TYPES[view.type].timeless && !view.from ? {} : timesOf(view);
}

/** Which samples and frames count. Tables need no more. @param {View} view @returns {Parameters} */
export const samplesOf = (view) => ({
  ...filtersOf(view),
  ...TYPES[view.type].parameters,
  ...timesOrId(view),
  frames: view.frames,
});

/** How a graph arranges them. @param {View} view @returns {Parameters} */
export const shapeOf = (view) => ({ group: view.group, invert: view.invert });

/** What `/diff` needs besides; nothing without a baseline. @param {View} view @returns {Parameters} */
export function comparisonOf(view) {
  const base = baselineOf(view);
  if (!base) return {};
  const differing = FILTERS.filter((name) => base[name] !== view[name]);
  const times = base.id ? { id: base.id } : base.from ? timesOf(base) : {};
  const own = Object.entries({ ...filtersOf(base, differing), ...times });
  return { by: view.scale, ...Object.fromEntries(own.map(([name, value]) => [`base.${name}`, value])) };
}

/** The `focus` that matches one function. @param {string} name As the daemon's tables have it. */
export function focusOn(name) {
  const letters = [...name];
  const literal = letters
    .slice(0, LONGEST_PATTERN)
    .join("")
    .replace(/[\\.+*?()|[\]{}^$]/g, "\\$&");
  return `^${literal}${letters.length > LONGEST_PATTERN ? "" : "$"}`;
}
