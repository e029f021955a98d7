// Fetches the view's call tree, or its difference from the baseline.

import { asSentence, get, queryOf } from "./api.js";
import { byId } from "./dom.js";
import { measureOf, percent } from "./format.js";
import { Latest } from "./latest.js";
import { comparisonOf, samplesOf, shapeOf } from "./parameters.js";
import { query } from "./present.js";
import { Tree } from "./tree.js";
import { TYPES } from "./types.js";
import { asRecording, baselineOf, filtersOf, go, recordingOf } from "./view.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./notice.js").Action} Action */
/** @typedef {[heading: string, figures: string][]} Completeness */

/**
 * @typedef {object} Profile
 * @property {Tree} tree
 * @property {import("./view.js").Span} span The time that it really covers.
 * @property {import("./types.js").ProfileType} type
 * @property {boolean} isInverted
 * @property {[kind: string, title: string][]} languages Also those that are filtered out.
 * @property {Completeness} completeness
 * @property {boolean} isIncomplete
 * @property {{by: string, completeness: Completeness, isIncomplete: boolean}} [base]
 * @property {(weight: number) => string} measure A weight of the tree, as a share or as what is compared.
 */

/** The share of samples or of time that may be lost or cut before a profile is called incomplete. */
const TOLERATED = 0.01;
/** Stands for the id of a recording that the daemon had no memory to keep. */
export const NOT_KEPT = "not-kept";

/** @type {Action} */
const REMOVE_BASELINE = { title: "Remove the baseline", run: () => go({ base: "" }) };
/** @type {Action} */
const RECORD = { title: "Record…", run: () => byId("record").showPopover() };

/** @type {Latest<Profile>} */
const latest = new Latest();
/** The only copy of such a recording. @type {{query: string, profile: Profile} | undefined} */
let notKept;

/** @param {View} view */
const parametersOf = (view) => ({ ...samplesOf(view), ...shapeOf(view), ...comparisonOf(view) });

/** A window may reach back beyond history, but a chosen range lacks that time. @param {View} view @param {Headers} headers */
function secondsMissing(view, headers) {
  const causes = headers.get("x-profile-missing")?.split(", ") ?? [];
  const counted = causes.filter((it) => view.from || !it.includes("before history"));
  return counted.reduce((sum, it) => sum + parseFloat(it), 0);
}

/** @param {View} view @param {Awaited<ReturnType<typeof get>>} reply @returns {Profile} */
function profileOf(view, { body, span, headers }) {
  const [tree, type] = [new Tree(body), TYPES[view.type]];
  const lacksTime = secondsMissing(view, headers) * 1e3 > TOLERATED * (span.until - span.from);
  const { by, baseCompleteness, baseLacking } = body;
  return {
    tree,
    span,
    type,
    isInverted: Boolean(view.invert),
    languages: body.languages ?? [],
    completeness: body.completeness,
    isIncomplete: body.lacking > TOLERATED || lacksTime,
    base: by && { by, completeness: baseCompleteness, isIncomplete: baseLacking > TOLERATED },
    measure: (weight) => (by ? measureOf(weight / body.extent, by, type) : percent(weight, tree.total[0])),
  };
}

/**
 * Records the time to come, and returns the view that shows it. The daemon keeps every state and frame.
 * @param {View} view @param {{seconds: string, frequency: string}} how @param {AbortSignal} signal
 * @returns {Promise<View>}
 */
export async function record(view, how, signal) {
  const { family } = TYPES[view.type];
  const reply = await get("page/tree", { ...filtersOf(view), ...TYPES[family].parameters, ...how }, signal);
  const id = reply.headers.get("x-profile-id");
  const recorded = { ...view, ...asRecording(view, id ?? NOT_KEPT, reply.span) };
  if (id) return recorded;
  const plain = { ...recorded, type: family, tab: "flame", group: "", invert: "", frames: "", base: "" };
  notKept = { query: queryOf(parametersOf(plain)), profile: profileOf(plain, reply) };
  return plain;
}

/** Why the daemon need not be asked, if so. @param {View} view @returns {{empty: string, remedy: Action} | undefined} */
function obstacleTo(view) {
  const [type, base] = [TYPES[view.type], baselineOf(view)];
  if (type.recordOnly && !recordingOf(view)) {
    return { empty: "This type of profile is not kept in history: record one.", remedy: RECORD };
  }
  if (!base || base.type === type.family) return undefined;
  const types = `The baseline is of the type “${TYPES[base.type].title}”, and this is “${type.title}”.`;
  return { empty: `${types} Only profiles of one type can be compared.`, remedy: REMOVE_BASELINE };
}

/** @param {Profile} profile */
function whyEmpty({ type, completeness }) {
  const reason = completeness.find(([heading]) => heading === "Empty")?.[1];
  return `No ${type.counts?.[1] ?? "samples"}.${reason ? ` ${asSentence(reason)}` : ""}`;
}

/**
 * What to show for `view`, so far as it has arrived.
 * @param {View} view
 * @returns {{value?: Profile, error?: Error, busy: boolean, empty: string, remedy?: Action}}
 */
export function profileState(view) {
  const [parameters, obstacle] = [parametersOf(view), obstacleTo(view)];
  latest.ask(obstacle ? null : parameters, async (signal) => {
    if (obstacle) return undefined;
    if (notKept?.query === queryOf(parameters)) return notKept.profile;
    return profileOf(view, await query(view.base ? "page/difference" : "page/tree", parameters, signal));
  });
  if (obstacle) return { ...obstacle, busy: false };
  const { value, error, busy } = latest;
  const empty = value && !value.tree.width(0) ? whyEmpty(value) : "";
  return { value, error, busy, empty, remedy: error && view.base ? REMOVE_BASELINE : undefined };
}

/** @typedef {ReturnType<typeof profileState>} ProfileState */
