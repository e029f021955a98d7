// The view: all that the user has chosen. It lives in the URL's fragment and nowhere else, so a link, a
// reload and the back button restore it.

import { queryOf } from "./api.js";
import { DIMENSIONS, FILTERS, GROUPS, SCALES, TABS, WINDOWS } from "./catalog.js";
import { TYPES } from "./types.js";

/** @typedef {Record<string, string>} View A key that is not set reads as its default, or as "". */
/** @typedef {{from: number, until: number}} Span In Unix milliseconds. */

/** @type {View} */
const DEFAULTS = { by: "service", window: "5m", type: "cpu", tab: "flame", scale: "cores" };
const CHOICES = { by: DIMENSIONS, window: WINDOWS, type: TYPES, tab: TABS, scale: SCALES, group: GROUPS };
/** `base` and `recording` each hold a view of their own, as a query string. */
const KEYS = [
  ...FILTERS,
  ...Object.keys(CHOICES),
  ...["from", "until", "id", "recording", "base", "frames", "invert", "function", "zoom", "search", "sort"],
];

/** @param {string} text @returns {View} */
function parse(text) {
  const given = new URLSearchParams(text);
  const view = Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""]));
  for (const [key, choices] of Object.entries(CHOICES)) {
    if (!Object.hasOwn(choices, view[key])) view[key] = DEFAULTS[key] ?? "";
  }
  if (!view.pid || view.tree !== "true") view.tree = "";
  if (view.invert !== "true") view.invert = "";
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
  view.from ? { from: view.from, until: view.until } : { since: String(WINDOWS[view.window].seconds) };

/** The change that chooses a range of history, or the whole window. @param {Span} [span] @returns {View} */
export const choosingRange = (span) => ({
  from: "",
  until: "",
  id: "",
  recording: "",
  ...(span && fromSpan(span)),
});

/** The change that sets a filter, and drops the narrower ones. @param {string} name @param {string} value */
export function choosing(name, value) {
  const narrower = FILTERS.slice(FILTERS.indexOf(name) + 1);
  return { ...Object.fromEntries(narrower.map((key) => [key, ""])), [name]: value, zoom: "" };
}

/** The type and filters that samples were taken with. @param {View} view @returns {View} */
const sourceOf = (view) => ({ ...filtersOf(view), type: TYPES[view.type].family });

/** The change that shows a recording of `view`. @param {View} view @param {string} id @param {Span} span */
export const asRecording = (view, id, span) => ({
  ...fromSpan(span),
  id,
  recording: queryOf(sourceOf(view)),
});

/**
 * The type and filters of the recording that the view shows. It is set aside while another type is chosen.
 * @param {View} view
 */
export function recordingOf(view) {
  const recording = parse(view.recording);
  return view.id && recording.type === TYPES[view.type].family ? recording : undefined;
}

/**
 * The change that makes the view's samples the baseline: those of `span`, unless it shows a recording.
 * @param {View} view @param {Span} span
 */
export function asBaseline(view, span) {
  return { base: queryOf({ ...sourceOf(view), ...fromSpan(span), id: recordingOf(view) ? view.id : "" }) };
}

/** The baseline's type, filters, and times or recording. It shares the rest. @param {View} view */
export const baselineOf = (view) => (view.base ? parse(view.base) : undefined);
