// The table of functions: by self and total time, or by their change from the baseline.

import { graphName } from "./catalog.js";
import { KIND_COLUMN, changeColumns, nameColumn, shareColumn } from "./columns.js";
import { byId } from "./dom.js";
import { Latest } from "./latest.js";
import { comparisonOf, samplesOf } from "./parameters.js";
import { query } from "./present.js";
import { onChange } from "./redraw.js";
import { parseSearch, whyNoMatch } from "./search.js";
import { showTable, showTableState } from "./table.js";
import { TYPES } from "./types.js";

/** @typedef {{rows: any[], columns: import("./table.js").Column<any>[]}} Listing */

/** @type {Latest<Listing>} */
const latest = new Latest();

/** @param {import("./view.js").View} view @param {AbortSignal} signal @returns {Promise<Listing>} */
async function fetchListing(view, signal) {
  const [type, parameters] = [
    TYPES[view.type],
    { ...samplesOf(view), ...comparisonOf(view), format: "json" },
  ];
  const { body } = await (view.base
    ? query("diff", parameters, signal)
    : query("profile", { ...parameters, view: "functions" }, signal));
  const figures = view.base
    ? changeColumns(body.rows, body.by, type)
    : [shareColumn("Self", "self", body.total, type), shareColumn("Total", "total", body.total, type)];
  return { rows: body.rows, columns: [...figures, nameColumn("Function"), KIND_COLUMN] };
}

/** Returns whether there are any rows. */
const list = onChange(
  /** @param {Listing} listing @param {string} search @param {string} sort */
  ({ rows, columns }, search, sort) => {
    const { test } = parseSearch(search);
    const found = rows.filter((row) => test(graphName(row.name, row.kind)));
    if (found.length) showTable(byId("function-rows"), columns, found, sort);
    return found.length > 0;
  },
);

/** @param {import("./view.js").View} view @param {import("./profiles.js").ProfileState} state */
export function showFunctions(view, state) {
  const question = state.empty ? null : [samplesOf(view), comparisonOf(view)];
  latest.ask(question, async (signal) => (question ? fetchListing(view, signal) : undefined));
  const hasRows = latest.value && list(latest.value, view.search, view.sort);
  showTableState(byId("functions"), state, latest, hasRows ? "" : whyNoMatch(view.search, "function"));
}
