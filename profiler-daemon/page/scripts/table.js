// A table that sorts by the column that the view names, and shows only its first rows.

import { element, fill } from "./dom.js";
import { withArrowKeys } from "./focus.js";
import { count } from "./format.js";
import { showState } from "./notice.js";
import { go } from "./view.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number | string} value Numbers sort from the largest, and text from A.
 * @property {(row: Row) => import("./dom.js").Child} [cell] By default, the value.
 * @property {string} [style] Classes: `number`, `wide`, and `optional` for one that a narrow screen drops.
 */

const MOST_ROWS = 200;
const alphabet = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @param {HTMLElement} parent @param {Column<Row>[]} columns @param {Row[]} rows At least one.
 * @param {string} sort A column's title, after a minus for the reverse. By default, the first column's.
 */
export function showTable(parent, columns, rows, sort) {
  const named = columns.find((column) => column.title === sort.replace(/^-/, ""));
  const [sorted, direction] = [named ?? columns[0], named && sort.startsWith("-") ? -1 : 1];
  const isText = typeof sorted.value(rows[0]) === "string";
  const order = (/** @type {any} */ one, /** @type {any} */ other) =>
    isText ? alphabet.compare(one, other) : other - one;
  const first = [...rows].sort((one, other) => direction * order(sorted.value(one), sorted.value(other)));

  const headings = columns.map((column) => {
    const { title, style: className = "" } = column;
    const onclick = () => go({ sort: column === sorted && direction > 0 ? `-${title}` : title });
    const ariaSort = column !== sorted ? null : isText === direction > 0 ? "ascending" : "descending";
    return element(
      "th",
      { className, ariaSort },
      element("button", { name: `sort ${title}`, onclick }, title),
    );
  });
  const lines = first.slice(0, MOST_ROWS).map((row) => {
    const cells = columns.map((it) =>
      element("td", { className: it.style ?? "" }, it.cell?.(row) ?? `${it.value(row)}`),
    );
    return element("tr", {}, ...cells);
  });
  const head = element("thead", {}, element("tr", {}, ...headings));
  const rest = `${count(rows.length - MOST_ROWS, "more row")}: search, or sort by another column.`;
  fill(parent, [
    element("table", {}, head, withArrowKeys(element("tbody", {}, ...lines))),
    rows.length > MOST_ROWS ? element("p", { className: "rest" }, rest) : "",
  ]);
}

/**
 * The notice of a table of the profile. Whatever keeps the profile from showing comes first.
 * @param {HTMLElement} panel @param {import("./profiles.js").ProfileState} profile
 * @param {import("./notice.js").State} table @param {string} empty
 */
export function showTableState(panel, profile, { value, error, busy }, empty) {
  const state = { ...profile, value, error: profile.error ?? error, busy: profile.busy || busy };
  showState(panel, state, profile.empty || empty);
}
