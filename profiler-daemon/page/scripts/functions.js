// The table of top functions, at and under the frame that is zoomed to.

import { kindOf } from "./catalog.js";
import { byId, element, span, styled, swatch } from "./dom.js";
import { amount, percent } from "./format.js";
import { onChange, showState } from "./latest.js";
import { colour } from "./paint.js";
import { matches } from "./search.js";
import { showTable } from "./table.js";
import { go } from "./view.js";

/** @typedef {import("./profiles.js").Shown} Shown */
/** @typedef {{id: number, own: number, total: number, baseOwn: number, baseTotal: number}} Row */
/** @typedef {import("./table.js").Column<Row>} Column */

const sums = onChange((/** @type {import("./tree.js").Tree} */ tree, /** @type {number} */ top) => {
  const rows = tree.functions.map((_, id) => ({ id, own: 0, total: 0, baseOwn: 0, baseTotal: 0 }));
  // A call under another of the same function is already in that one's total.
  const countedUntil = new Int32Array(rows.length);
  for (let node = top; node < tree.end[top]; node++) {
    const row = rows[tree.function[node]];
    row.own += tree.own[node];
    row.baseOwn += tree.baseOwn?.[node] ?? 0;
    if (node < countedUntil[row.id]) continue;
    countedUntil[row.id] = tree.end[node];
    row.total += tree.total[node];
    row.baseTotal += tree.baseTotal?.[node] ?? 0;
  }
  return rows.filter(
    (row) => row.total + row.baseTotal && !["root", "process"].includes(tree.functions[row.id][1]),
  );
});

/** @param {Shown} shown @returns {Column[]} */
function columns({ tree, profile, measure }) {
  /** @param {string} title @param {"own" | "total"} key @returns {Column} */
  const share = (title, key) => ({
    title,
    style: "number",
    value: (row) => row[key],
    cell: (row) => {
      const part = percent(row[key], tree.total[0]);
      const text = span("share", span("faint", amount(row[key], profile.type)), part);
      return styled(text, {
        background: `linear-gradient(to right, var(--accent-wash) ${part}, var(--page) 0)`,
      });
    },
  });
  /**
   * @param {string} title
   * @param {"own" | "total"} key
   * @param {"baseOwn" | "baseTotal"} base
   * @returns {Column[]}
   */
  const change = (title, key, base) => [
    {
      title: `${title} change`,
      style: "number",
      value: (row) => Math.abs(row[key] - row[base]),
      cell: (row) => {
        const size = measure(Math.abs(row[key] - row[base]));
        if (!parseFloat(size)) return span("faint", "0");
        return row[key] > row[base] ? span("more", `+${size}`) : span("less", `−${size}`);
      },
    },
    {
      title,
      style: "number",
      value: (row) => row[key],
      cell: (row) => `${measure(row[base])} → ${measure(row[key])}`,
    },
  ];
  const figures = tree.baseTotal
    ? [...change("Self", "own", "baseOwn"), ...change("Total", "total", "baseTotal")]
    : [share("Self", "own"), share("Total", "total")];
  const link = (/** @type {Row} */ row) => {
    const [name, kind] = tree.functions[row.id];
    const onclick = () => go({ search: `"${name}"`, tab: "flame" });
    return span(
      "named",
      swatch(colour(kind)),
      element("button", { onclick, title: "Show in the flame graph" }, name),
    );
  };
  return [
    ...figures,
    { title: "Function", style: "wide", value: (row) => tree.functions[row.id][0], cell: link },
    { title: "Kind", value: (row) => kindOf(tree.functions[row.id][1]).title },
  ];
}

/** Returns whether there are any rows. */
const list = onChange(
  /** @param {Shown} shown @param {number} top @param {string} search @param {string} sort */
  (shown, top, search, sort) => {
    const matching = matches(shown.tree, search);
    const rows = sums(shown.tree, top).filter((row) => matching?.[row.id] ?? true);
    if (rows.length) showTable(byId("function-rows"), columns(shown), rows, sort);
    return rows.length > 0;
  },
);

/**
 * @param {import("./view.js").View} view
 * @param {import("./profiles.js").ProfileState} state
 * @param {number} top
 */
export function showFunctions(view, state, top) {
  const hasRows = state.value && list(state.value, top, view.search, view.sort);
  showState(byId("functions"), state, state.empty || (hasRows ? "" : "No function matches the search."));
}
