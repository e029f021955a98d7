// The table of time by line of source.

import { graphName } from "./catalog.js";
import { LINE_COLUMN, functionLink, shareColumn } from "./columns.js";
import { byId } from "./dom.js";
import { Latest } from "./latest.js";
import { samplesOf } from "./parameters.js";
import { query } from "./present.js";
import { onChange } from "./redraw.js";
import { parseSearch, whyNoMatch } from "./search.js";
import { showTable, showTableState } from "./table.js";
import { TYPES } from "./types.js";

/** @typedef {import("./columns.js").Line} Line */
/** @typedef {import("./columns.js").Table<Line>} Table */

const NO_LINES =
  "No frame has a line. Native code needs debug information, and old history keeps only functions.";

/** @type {Latest<Table>} */
const latest = new Latest();

/** @type {import("./table.js").Column<Line>} */
const FUNCTION_COLUMN = {
  title: "Function",
  style: "wide",
  value: (row) => row.function,
  cell: (row) => functionLink(row.function, row.kind),
};

/** Functions without lines are left out. @param {import("./api.js").Parameters} parameters @param {AbortSignal} signal */
async function fetchLines(parameters, signal) {
  /** @type {Table} */
  const table = (await query("profile", parameters, signal)).body;
  return { ...table, rows: table.rows.filter((row) => row.line) };
}

/** Returns whether there are any rows. */
const list = onChange(
  /** @param {Table} table @param {import("./types.js").ProfileType} type @param {string} search @param {string} sort */
  ({ rows, total }, type, search, sort) => {
    const { test } = parseSearch(search);
    const found = rows.filter(
      (row) => test(graphName(row.function, row.kind)) || test(`${row.file}:${row.line}`),
    );
    const [self, whole] = [
      shareColumn("Self", "self", total, type),
      shareColumn("Total", "total", total, type),
    ];
    const columns = [self, { ...whole, style: "number optional" }, LINE_COLUMN, FUNCTION_COLUMN];
    if (found.length) showTable(byId("line-rows"), columns, found, sort);
    return found.length > 0;
  },
);

/** @param {import("./view.js").View} view @param {import("./profiles.js").ProfileState} state */
export function showLines(view, state) {
  const parameters = state.empty ? null : { ...samplesOf(view), format: "json", view: "lines" };
  latest.ask(parameters, async (signal) => (parameters ? fetchLines(parameters, signal) : undefined));
  const table = latest.value;
  let empty = NO_LINES;
  if (table?.rows.length) {
    empty = list(table, TYPES[view.type], view.search, view.sort) ? "" : whyNoMatch(view.search, "line");
  }
  showTableState(byId("lines"), state, latest, empty);
}
