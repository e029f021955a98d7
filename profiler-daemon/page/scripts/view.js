// The view: all that the user has chosen. It lives in the URL's fragment and nowhere else, so a link, a
// reload and the back button restore it.

import { queryOf } from "./api.js";
import { DIMENSIONS, FILTERS, GROUPS, SCALES, TABS, WINDOWS } from "./catalog.js";
import { lastOf } from "./present.js";
import { TYPES } from "./types.js";

/** @typedef {Record<string, string>} View A key that is not set reads as its default, or as "". */
/** @typedef {{from: number, until: number}} Span In Unix milliseconds. */

/** @type {View} */
const DEFAULTS = { by: "service", window: "5m", type: "cpu", tab: "flame", scale: "share" };
const CHOICES = { by: DIMENSIONS, window: WINDOWS, type: TYPES, tab: TABS, scale: SCALES, group: GROUPS };
const KEYS = [...FILTERS, ...Object.keys(CHOICES), "from", "until", "base", "zoom", "search", "sort"];

/** @param {string} text @returns {View} */
function parse(text) {
  const given = new URLSearchParams(text);
  const view = Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""]));
  for (const [key, choices] of Object.entries(CHOICES)) {
    if (!Object.hasOwn(choices, view[key])) view[key] = DEFAULTS[key] ?? "";
  }
  if (!view.pid || view.tree !== "true") view.tree = "";
  if (!spanOf(view)) view.from = view.until = "";
  return view;
}

export const currentView = () => parse(location.hash.slice(1));

/**
 * Changes the view. With `replace`, the back button skips the one before.
 * @param {View} changes
 */
export function go(changes, { replace = false } = {}) {
  const entries = Object.entries({ ...currentView(), ...changes });
  const text = queryOf(Object.fromEntries(entries.filter(([key, value]) => value !== DEFAULTS[key])));
  if (text === location.hash.slice(1)) return;
  history[replace ? "replaceState" : "pushState"](null, "", `#${text}`);
  dispatchEvent(new Event("hashchange"));
}

/** @param {View} view @returns {View} */
export const filtersOf = (view, names = FILTERS) =>
  Object.fromEntries(names.map((name) => [name, view[name]]));

/** The chosen range, if there is one. @param {View} view @returns {Span | undefined} */
export function spanOf(view) {
  const [from, until] = [view.from, view.until].map((text) =>
    /^\d{12,13}$/.test(text) ? Number(text) : NaN,
  );
  return from < until ? { from, until } : undefined;
}

/** @param {Span} span @returns {View} */
export const fromSpan = ({ from, until }) => ({ from: String(from), until: String(until) });

/** The chosen range, or else the whole window. @param {View} view @returns {View} */
export const timesOf = (view) =>
  view.from ? { from: view.from, until: view.until } : lastOf(WINDOWS[view.window].seconds, view.window);

/** The baseline has filters and times of its own, and shares the rest. @param {View} view */
export function baselineOf(view) {
  if (!view.base) return undefined;
  const base = parse(view.base);
  return /** @type {View} */ ({ ...view, ...filtersOf(base), from: base.from, until: base.until });
}

/** The change that makes `span` of the view's samples the baseline. @param {View} view @param {Span} span */
export const asBaseline = (view, span) => ({ base: queryOf({ ...filtersOf(view), ...fromSpan(span) }) });

/** The change that sets a filter, and drops the narrower ones. @param {string} name @param {string} value */
export function choosing(name, value) {
  const narrower = FILTERS.slice(FILTERS.indexOf(name) + 1);
  return { ...Object.fromEntries(narrower.map((key) => [key, ""])), [name]: value, zoom: "" };
}
