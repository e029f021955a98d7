// The table of threads, busiest in the range first, with who created each.

import { byId, element, span } from "./dom.js";
import { clock, duration } from "./format.js";
import { Latest } from "./latest.js";
import { showState } from "./notice.js";
import { query } from "./present.js";
import { onChange } from "./redraw.js";
import { parseSearch, whyNoMatch } from "./search.js";
import { showTable } from "./table.js";
import { creationStack, nameOf } from "./thread.js";
import { filtersOf, go, timesOf } from "./view.js";

/** @typedef {import("./thread.js").Thread} Thread */

/** @type {Latest<Thread[]>} */
const latest = new Latest();

/** A button that opens the creating stack in a row of its own. @param {Thread} thread @param {string} text */
function stackToggle(thread, text) {
  const row = element("tr", { className: "detail" });
  const onclick = () => {
    const [owner, opens] = [button.closest("tr"), !row.isConnected];
    button.setAttribute("aria-expanded", String(opens));
    if (!opens) return row.remove();
    row.replaceChildren(element("td", { colSpan: owner?.cells.length }, creationStack(thread)));
    owner?.after(row);
  };
  const button = element(
    "button",
    { onclick, ariaExpanded: "false", title: "Show the creating stack" },
    text,
  );
  return button;
}

/** @param {Thread[]} threads @returns {import("./table.js").Column<Thread>[]} */
function columns(threads) {
  const names = new Map(threads.map((thread) => [thread.tid, nameOf(thread)]));
  const creator = (/** @type {Thread} */ { creator_tid: tid }) =>
    tid ? `${names.get(tid) ?? "Thread"} (${tid})` : "";
  const link = (/** @type {Thread} */ thread) => {
    const onclick = () => go({ tid: String(thread.tid), tab: "flame", zoom: "", search: "", sort: "" });
    return element(
      "button",
      { name: String(thread.tid), onclick, title: "Show its flame graph" },
      nameOf(thread),
    );
  };
  const creation = (/** @type {Thread} */ it) =>
    it.creation_stack ? stackToggle(it, creator(it)) : span("faint", "Not seen");
  /** @param {string} title @param {"sampled_seconds" | "cpu_seconds"} key @param {string} style */
  const cpu = (title, key, style) => ({
    title,
    style,
    value: (/** @type {Thread} */ it) => it[key],
    cell: (/** @type {Thread} */ it) => duration(it[key]),
  });
  /** @param {string} title @param {"started_at" | "ended_at"} key */
  const time = (title, key) => ({
    title,
    style: "optional",
    value: (/** @type {Thread} */ it) => Date.parse(it[key] ?? "") || 0,
    cell: (/** @type {Thread} */ it) => (it[key] ? clock(Date.parse(it[key])) : ""),
  });
  return [
    cpu("CPU", "sampled_seconds", "number"),
    { title: "Thread", style: "wide", value: (it) => it.name, cell: link },
    { title: "Role", style: "optional", value: (it) => it.role },
    { title: "pid", style: "number optional", value: (it) => it.pid },
    { title: "tid", style: "number optional", value: (it) => it.tid },
    time("Started", "started_at"),
    time("Ended", "ended_at"),
    cpu("CPU in its life", "cpu_seconds", "number optional"),
    { title: "Created by", value: creator, cell: creation },
  ];
}

/** Returns whether there are any rows. */
const list = onChange(
  /** @param {Thread[]} threads @param {string} search @param {string} sort */
  (threads, search, sort) => {
    const { test } = parseSearch(search);
    const rows = threads.filter((it) => test(it.name) || test(it.role) || String(it.tid) === search.trim());
    if (rows.length) showTable(byId("thread-rows"), columns(threads), rows, sort);
    return rows.length > 0;
  },
);

/** @param {import("./view.js").View} view */
export function showThreads(view) {
  // The others stay listed beside the thread that is chosen.
  const wider = { ...filtersOf(view), tid: "" };
  const filters = Object.values(wider).some(Boolean) ? wider : filtersOf(view);
  const parameters = { ...filters, ...timesOf(view) };
  latest.ask(parameters, async (signal) =>
    Object.values(filters).some(Boolean) ? (await query("threads", parameters, signal)).body : undefined,
  );
  let empty = "";
  if (!latest.value) empty = "Choose a service or a process in the list, to see its threads.";
  else if (!latest.value.length) empty = "No thread that is chosen lived in this time.";
  else if (!list(latest.value, view.search, view.sort)) empty = whyNoMatch(view.search, "thread");
  showState(byId("threads"), latest, empty);
}
