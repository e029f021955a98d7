// Fetches CPU over time, as the layers that the timeline stacks.

import { MissingTime } from "./api.js";
import { WINDOWS } from "./catalog.js";
import { Latest } from "./latest.js";
import { COLOURS, REST, assignColours, colourOf } from "./palette.js";
import { present, query } from "./present.js";
import { refresh } from "./redraw.js";
import { baselineOf, filtersOf, spanOf } from "./view.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./view.js").Span} Span */
/** @typedef {{title: string, colour: string, cores: number[]}} Layer */
/** @typedef {Span & {reason: string, seconds: number}} Gap So many seconds of it have no data. */
/**
 * @typedef {{span: Span, step: number, bars: Span[], layers: Layer[], gaps: Gap[]}} Activity The step is in
 *   milliseconds.
 */

const MOST_BARS = 300;
/** A time that lacks a smaller share of its samples is not marked: no bar would show the difference. */
const LEAST_MISSING = 0.01;
const ROUND_SECONDS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800,
];

/** @type {Latest<Activity>} */
const latest = new Latest();
/** The last start of a range that the timeline had to be fetched again for. */
let reachedFor = 0;
/** The last range that showed the timeline to be out of date. */
let refreshedFor = "";

/**
 * A round length that divides `length` into at most so many parts.
 * @param {number} length
 * @param {number} parts
 */
export const roundStep = (length, parts) =>
  1e3 * (ROUND_SECONDS.find((seconds) => seconds * 1e3 * parts >= length) ?? Math.ceil(length / parts / 1e3));

/** Where the range or the baseline begins; infinity if there is neither. @param {View} view */
const startOf = (view) =>
  Math.min(...[view, baselineOf(view)].map((it) => (it && spanOf(it)?.from) ?? Infinity));

/** The view's window, or a wider one if a link's ranges have since slid out of it. @param {View} view @param {number} now */
function windowOf(view, now) {
  const needed = Math.max(WINDOWS[view.window].seconds, (now - startOf(view)) / 1e3);
  return Object.values(WINDOWS).find((it) => it.seconds >= needed)?.seconds ?? Math.ceil(needed);
}

/** @param {View} view @param {AbortSignal} signal @returns {Promise<Activity>} */
async function fetchActivity(view, signal) {
  const seconds = windowOf(view, await present());
  const parameters = {
    ...filtersOf(view),
    since: String(seconds),
    by: view.by === "pid" ? "pid,comm" : view.by,
  };
  const fetchBy = async (/** @type {number} */ step) => {
    const { body, span } = await query("page/series", { ...parameters, step: `${step}ms` }, signal);
    // A range from before history is drawn too, as missing.
    return { body, span: { from: Math.min(span.from, startOf(view)), until: span.until } };
  };
  let step = roundStep(seconds * 1e3, MOST_BARS);
  let { body, span } = await fetchBy(step);
  // History may be much shorter than the window.
  const finer = roundStep(span.until - span.from, MOST_BARS);
  if (finer < step) ({ body, span } = await fetchBy((step = finer)));

  const first = Math.floor(span.from / step);
  const bars = Array.from({ length: Math.ceil(span.until / step) - first }, (_, at) => ({
    from: Math.max(span.from, (first + at) * step),
    until: Math.min(span.until, (first + at + 1) * step),
  }));
  /** @type {Layer[]} */
  const layers = [];
  const rest = { title: "Others", colour: REST, cores: bars.map(() => 0) };
  const values = body.series.map((/** @type {any} */ it) => it.labels[view.by]).filter(Boolean);
  assignColours(view.by, [...new Set(values)], !view[view.by]);
  for (const { labels, points } of body.series) {
    const value = labels[view.by];
    const colour = colourOf(view.by, value);
    const title = view.by === "pid" ? `${labels.comm} (${value})` : value;
    const layer = value && layers.length < COLOURS ? { title, colour, cores: bars.map(() => 0) } : rest;
    if (layer !== rest) layers.push(layer);
    for (const point of points) {
      const at = Math.floor(Date.parse(point.from) / step) - first;
      // The few samples of a sliver at either end would make a spike.
      if (bars[at])
        layer.cores[at] += (point.cpu_seconds * 1e3) / Math.max(bars[at].until - bars[at].from, 500);
    }
  }
  return { span, step, bars, layers: [...layers, rest], gaps: joined(body.gaps) };
}

/**
 * The gaps, with neighbours of one reason as one.
 * @param {{from: string, until: string, reason: string, seconds: number}[]} listed @returns {Gap[]}
 */
function joined(listed) {
  /** @type {Gap[]} */
  const gaps = [];
  for (const { reason, seconds, ...times } of listed) {
    const [from, until, last] = [Date.parse(times.from), Date.parse(times.until), gaps.at(-1)];
    if (seconds * 1e3 < LEAST_MISSING * (until - from)) continue;
    if (last?.reason === reason && from - last.until < 10) {
      [last.until, last.seconds] = [until, last.seconds + seconds];
    } else gaps.push({ from, until, reason, seconds });
  }
  return gaps;
}

/** @param {View} view */
export function activityState(view) {
  // Choosing a range on the timeline must not move it.
  const drawn = latest.value;
  if (drawn && startOf(view) < drawn.span.from - drawn.step) reachedFor = startOf(view);
  latest.ask([filtersOf(view), view.by, view.window, reachedFor], (signal) => fetchActivity(view, signal));
  return latest;
}

/** @param {Activity} activity @param {Span} range */
const hasCpu = ({ bars, layers }, { from, until }) =>
  bars.some((bar, at) => bar.from < until && bar.until > from && layers.some((layer) => layer.cores[at]));

/**
 * Refreshes, once for each range, if the range shows that the timeline is out of date: it ends later, as a
 * recording does, or the daemon has lost the samples that are drawn there, as after a restart.
 * @param {View} view @param {Error | undefined} error Of the view's profile.
 */
export function refreshIfOutdated(view, error) {
  if (latest.busy) return;
  const drawn = latest.value;
  const isLost = error instanceof MissingTime && (!drawn || hasCpu(drawn, spanOf(view) ?? drawn.span));
  const isLater = drawn && Number(view.until) > drawn.span.until;
  const key = isLost || isLater ? `${view.from} ${view.until} ${isLost}` : "";
  if (key && key !== refreshedFor) queueMicrotask(refresh);
  refreshedFor = key;
}
