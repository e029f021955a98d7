// The columns of the daemon's tables: functions, lines, and changes from a baseline.

import { graphName, kindOf } from "./catalog.js";
import { element, span, styled, swatch } from "./dom.js";
import { amount, change, fromTo, measureOf, percent } from "./format.js";
import { colour } from "./paint.js";
import { go } from "./view.js";

/** @typedef {import("./types.js").ProfileType} ProfileType */
/** @typedef {{name: string, kind: string, self: number, total: number}} Row */
/** @typedef {Row & {function: string, file: string, line: number}} Line */
/**
 * @template Item
 * @typedef {{total: number, unfiltered: number, rows: Item[]}} Table A reply of `/profile?format=json`.
 */
/**
 * A row of `/diff`. Its other fields are figures, such as `cores` and `base_self_share`.
 * @typedef {{name: string, kind: string, significant: boolean, factor: number | null} & Record<string, any>} Change
 */
/**
 * @template Item
 * @typedef {import("./table.js").Column<Item>} Column
 */

/**
 * A weight, with its share of `whole` as a bar.
 * @param {string} title @param {"self" | "total"} key @param {number} whole @param {ProfileType} type
 * @returns {Column<Row>}
 */
export const shareColumn = (title, key, whole, type) => ({
  title,
  style: "number",
  value: (row) => row[key],
  cell: (row) => {
    const part = percent(row[key], whole);
    const background = `linear-gradient(to right, var(--accent-wash) ${part}, var(--page) 0)`;
    return styled(span("share", span("faint optional", amount(row[key], type)), part), { background });
  },
});

/** A name that wraps after its dots and colons, if it must wrap. @param {string} name */
export const breakable = (name) => name.split(/(?<=\.|::)/).flatMap((part) => [part, element("wbr", {})]);

/** A function's name, which leads to its callers and callees. @param {string} name @param {string} kind */
export function functionLink(name, kind) {
  const text = graphName(name, kind);
  if (kind === "process") return span("named", swatch(colour(kind)), text);
  const onclick = () => go({ tab: "callers", function: name, sort: "" });
  const button = element(
    "button",
    { name, onclick, title: "Show its callers and callees" },
    ...breakable(text),
  );
  return span("named", swatch(colour(kind)), button);
}

/** @param {string} title @returns {Column<{name: string, kind: string}>} */
export const nameColumn = (title) => ({
  title,
  style: "wide",
  value: (row) => row.name,
  cell: (row) => functionLink(row.name, row.kind),
});

/** @type {Column<{kind: string}>} */
export const KIND_COLUMN = { title: "Kind", style: "optional", value: (row) => kindOf(row.kind).title };

/** The file without its folder, which a tooltip has. @type {Column<Line>} */
export const LINE_COLUMN = {
  title: "Line",
  style: "place",
  value: (row) => `${row.file}:${row.line}`,
  cell: ({ file, line }) => {
    const base = file.slice(file.lastIndexOf("/") + 1);
    return element("span", { title: `${file}:${line}` }, base, element("wbr", {}), `:${line}`);
  },
};

/** @param {Change} row @param {string} by */
const factorOf = (row, by) => row.factor ?? (row[by] ? Infinity : 1);

/** How a row has changed, in the colour of its direction. @param {Change} row @param {string} by */
function changeCell(row, by) {
  const factor = factorOf(row, by);
  return span(!row.significant ? "faint" : factor > 1 ? "more" : "less", change(factor, row.significant));
}

/** @param {Change[]} rows In the daemon's order. @param {string} by @param {ProfileType} type @returns {Column<Change>[]} */
export function changeColumns(rows, by, type) {
  const ranks = new Map(rows.map((row, at) => [row, -at]));
  /** @param {string} title @param {string} key @returns {Column<Change>} */
  const sides = (title, key) => ({
    title,
    style: "number optional",
    value: (row) => row[key],
    cell: (row) => {
      const [before, after] = [row[`base_${key}`], row[key]];
      return before || after
        ? fromTo(measureOf(before, by, type), measureOf(after, by, type))
        : span("faint", "0");
    },
  });
  return [
    {
      title: "Change",
      style: "number",
      value: (row) => ranks.get(row) ?? 0,
      cell: (row) => changeCell(row, by),
    },
    sides("Self", `self_${by}`),
    sides("Total", by),
  ];
}
