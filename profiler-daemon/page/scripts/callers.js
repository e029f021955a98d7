// One function with its callers, its callees and its lines, from all the stacks that it is on.

import { graphName, kindOf } from "./catalog.js";
import { LINE_COLUMN, breakable, nameColumn, shareColumn } from "./columns.js";
import { byId, element, fill, span, swatch } from "./dom.js";
import { amount, percent } from "./format.js";
import { Latest } from "./latest.js";
import { colour } from "./paint.js";
import { focusOn, samplesOf } from "./parameters.js";
import { query } from "./present.js";
import { onChange } from "./redraw.js";
import { parseSearch, whyNoMatch } from "./search.js";
import { showTable, showTableState } from "./table.js";
import { TYPES } from "./types.js";
import { go } from "./view.js";

/** @typedef {import("./columns.js").Row} Row */
/** @typedef {import("./columns.js").Table<Row>} Table */
/** @typedef {import("./types.js").ProfileType} ProfileType */
/**
 * @typedef {{subject: Row, whole: number, type: ProfileType, callers: Row[], callees: Row[],
 *   lines: import("./columns.js").Line[]}} Calls
 */

/** Of all functions. Each answer notes its question, so that no function is looked up in an older one. */
const functions = /** @type {Latest<Table & {samples: import("./api.js").Parameters, type: ProfileType}>} */ (
  new Latest()
);
/** @type {Latest<Calls>} */
const latest = new Latest();

/** The function that is named, or else the heaviest that the search finds, or else that with most self time. */
const subjectIn = onChange(
  (/** @type {Table} */ { rows }, /** @type {string} */ name, /** @type {string} */ search) => {
    if (name) return rows.find((row) => row.name === name);
    const [{ test }, key] = [parseSearch(search), search.trim() ? "total" : /** @type {const} */ ("self")];
    const found = rows.filter((row) => test(graphName(row.name, row.kind)));
    const weight = (/** @type {Row} */ row) => row[/** @type {"self" | "total"} */ (key)];
    return found.reduce((best, row) => (weight(row) > weight(best) ? row : best), found[0]);
  },
);

/**
 * @param {NonNullable<typeof functions.value>} table @param {Row} subject @param {AbortSignal} signal
 * @returns {Promise<Calls>}
 */
async function fetchCalls({ samples, total, type }, subject, signal) {
  const parameters = { ...samples, format: "json", focus: focusOn(subject.name) };
  const rowsOf = async (/** @type {string} */ view) =>
    (await query("profile", { ...parameters, view }, signal)).body.rows;
  const [callers, callees, lines] = await Promise.all(["callers", "callees", "lines"].map(rowsOf));
  return { subject, whole: total, type, callers, callees, lines };
}

/** @param {Calls} calls */
function heading({ subject, whole, type }) {
  const name = graphName(subject.name, subject.kind);
  const figure = (/** @type {string} */ title, /** @type {number} */ weight) =>
    span("number", span("faint", `${title} `), `${amount(weight, type)}, ${percent(weight, whole)}`);
  const onclick = () => go({ tab: "flame", search: `"${name}"`, zoom: "" });
  return [
    element("h2", { title: kindOf(subject.kind).title }, swatch(colour(subject.kind)), ...breakable(name)),
    figure("Total", subject.total),
    figure("Self", subject.self),
    element("button", { name: "locate", onclick }, "Show in the graph"),
  ];
}

const draw = onChange((/** @type {Calls} */ calls, /** @type {string} */ sort) => {
  const { subject, type } = calls;
  const share = shareColumn("Total", "total", subject.total, type);
  /** @param {string} id @param {import("./table.js").Column<any>[]} columns @param {Row[]} rows @param {string} none */
  const part = (id, columns, rows, none) =>
    rows.length
      ? showTable(byId(id), columns, rows, sort)
      : fill(byId(id), [element("p", { className: "rest" }, none)]);
  fill(byId("subject"), heading(calls));
  part("caller-rows", [share, nameColumn("Caller")], calls.callers, "No callers: its stacks begin with it.");
  part(
    "callee-rows",
    [share, nameColumn("Callee")],
    calls.callees,
    "No callees: all of its time is its own.",
  );
  const columns = [
    share,
    shareColumn("Self", "self", subject.total, type),
    { ...LINE_COLUMN, style: "wide" },
  ];
  part(
    "own-lines",
    columns,
    calls.lines.filter((row) => row.line),
    "Its lines are not known.",
  );
});

/** @param {import("./view.js").View} view @param {import("./profiles.js").ProfileState} state */
export function showCallers(view, state) {
  const samples = state.empty ? null : samplesOf(view);
  functions.ask(samples, async (signal) => {
    if (!samples) return undefined;
    const { body } = await query("profile", { ...samples, format: "json", view: "functions" }, signal);
    return { ...body, samples, type: TYPES[view.type] };
  });
  const table = functions.value;
  const subject = table && subjectIn(table, view.function, view.search);
  if (!functions.busy) {
    latest.ask(
      [samples, subject?.name],
      async (signal) => table && subject && fetchCalls(table, subject, signal),
    );
  }
  if (latest.value) draw(latest.value, view.sort);
  const absent = view.function
    ? `${view.function} is not in this profile. Search for another function.`
    : whyNoMatch(view.search, "function");
  const [error, busy] = [functions.error ?? latest.error, functions.busy || latest.busy];
  showTableState(byId("callers"), state, { value: latest.value, error, busy }, subject ? "" : absent);
}
