// Fetches the view's profile and its baseline, and makes of them what the panels show.

import { asSentence, get, queryOf } from "./api.js";
import { difference } from "./difference.js";
import { cores, percent } from "./format.js";
import { Latest, onChange } from "./latest.js";
import { Tree } from "./tree.js";
import { TYPES } from "./types.js";
import { baselineOf, filtersOf, fromSpan, timesOf } from "./view.js";

/** @typedef {import("./view.js").View} View */

/**
 * @typedef {object} Profile
 * @property {Tree} tree
 * @property {import("./view.js").Span} span The time that it really covers.
 * @property {import("./types.js").ProfileType} type
 * @property {[heading: string, figures: string][]} completeness
 * @property {number} seconds How much of its span has data.
 * @property {number} lacking The share that was lost, or whose stack is cut.
 */

/**
 * @typedef {object} Shown
 * @property {Tree} tree The profile's, or its difference from the baseline.
 * @property {Profile} profile
 * @property {Profile} [base]
 * @property {(weight: number) => string} measure A weight of the tree, as a share or as a rate.
 */

/** Enough for a recording, its baseline, and a step back from each. */
const RECORDINGS_KEPT = 4;

/** By their queries. History may not have them. @type {Map<string, Profile>} */
const recordings = new Map();
/** @type {Latest<Profile>} */
const current = new Latest();
/** @type {Latest<Profile>} */
const baseline = new Latest();

/** The parameters of a view's profile, but for its time. @param {View} view @returns {View} */
export const subjectOf = (view) => ({
  ...filtersOf(view),
  ...TYPES[view.type].parameters,
  group: view.group,
});

/** @param {View} view */
const parametersOf = (view) => ({
  ...subjectOf(view),
  ...(TYPES[view.type].timeless && !view.from ? {} : timesOf(view)),
});

/** @param {View} view @param {View} parameters @param {AbortSignal} signal @returns {Promise<Profile>} */
async function fetchProfile(view, parameters, signal) {
  const { body, span, missing: gaps } = await get("page/tree", parameters, signal);
  const seconds = Math.max(0, (span.until - span.from) / 1e3 - gaps);
  const { completeness, lacking } = body;
  return { tree: new Tree(body), span, type: TYPES[view.type], completeness, seconds, lacking };
}

/** @param {Latest<Profile>} latest @param {View | undefined} view */
function ask(latest, view) {
  latest.ask(view && parametersOf(view), async (signal) => {
    if (!view) return undefined;
    const parameters = parametersOf(view);
    const recorded = recordings.get(queryOf(parameters));
    return recorded || TYPES[view.type].recordOnly ? recorded : fetchProfile(view, parameters, signal);
  });
}

/**
 * Records the time to come, and returns the view that shows it.
 * @param {View} view @param {{seconds: string, frequency: string}} how @param {AbortSignal} signal
 */
export async function record(view, how, signal) {
  const profile = await fetchProfile(view, { ...subjectOf(view), ...how }, signal);
  const recorded = { ...view, ...fromSpan(profile.span) };
  recordings.set(queryOf(parametersOf(recorded)), profile);
  if (recordings.size > RECORDINGS_KEPT) recordings.delete([...recordings.keys()][0]);
  return recorded;
}

const combine = onChange(
  /** @param {Profile} profile @param {Profile | undefined} base @param {string} scale @returns {Shown} */
  (profile, base, scale) => {
    const { tree, type } = profile;
    if (base?.type !== type) return { tree, profile, measure: (weight) => percent(weight, tree.total[0]) };
    const extent = (/** @type {Profile} */ it) => (scale === "rate" ? it.seconds : it.tree.total[0]);
    const whole = extent(profile) || extent(base) || 1;
    const measure = (/** @type {number} */ weight) => {
      if (scale !== "rate") return percent(weight, whole);
      return type.counts ? `${Number((weight / whole).toPrecision(3))}/s` : cores(weight / whole / 1e9);
    };
    return { tree: difference(tree, base.tree, whole / (extent(base) || 1)), profile, base, measure };
  },
);

/** @param {Profile} profile @returns {string} */
function whyEmpty({ type, completeness }) {
  const reason = completeness.find(([heading]) => heading === "Empty")?.[1];
  return `No ${type.counts?.[1] ?? "samples"}.${reason ? ` ${asSentence(reason)}` : ""}`;
}

/** What to show for `view`, so far as it has arrived. @param {View} view */
export function profileState(view) {
  ask(current, view);
  ask(baseline, baselineOf(view));
  const error = current.error || (baseline.error && `The baseline is unavailable. ${baseline.error}`);
  const base = view.base ? baseline.value : undefined;
  const value = current.value && !error ? combine(current.value, base, view.scale) : undefined;
  let empty = "";
  if (!value) empty = "This type of profile is not kept in history: record one.";
  else if (!value.tree.width(0)) empty = whyEmpty(value.profile);
  return { value, error, empty, busy: current.busy || baseline.busy };
}

/** @typedef {ReturnType<typeof profileState>} ProfileState */
