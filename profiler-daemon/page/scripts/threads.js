// The table of threads, with who created each.

import { get } from "./api.js";
import { byId, element, span } from "./dom.js";
import { clock, duration } from "./format.js";
import { Latest, onChange, showState } from "./latest.js";
import { matcher } from "./search.js";
import { showTable } from "./table.js";
import { filtersOf, go, timesOf } from "./view.js";

/**
 * An element of `/threads`.
 * @typedef {{pid: number, tid: number, name: string, name_cut: boolean, role: string, cpu_seconds: number,
 *   started_at: string, ended_at: string | null, creator_tid?: number, creation_stack?: string[]}} Thread
 */

/** @type {Latest<Thread[]>} */
const latest = new Latest();

/** @param {Thread[]} threads @returns {import("./table.js").Column<Thread>[]} */
function columns(threads) {
  const names = new Map(threads.map((thread) => [thread.tid, thread.name]));
  const creator = (/** @type {Thread} */ { creator_tid: tid }) =>
    tid ? `${names.get(tid) ?? "Thread"} (${tid})` : "";
  const link = (/** @type {Thread} */ { name, name_cut, tid }) => {
    const onclick = () => go({ tid: String(tid), tab: "flame", zoom: "", search: "" });
    return element("button", { onclick, title: "Show its flame graph" }, name_cut ? `${name}…` : name);
  };
  const creation = (/** @type {Thread} */ thread) => {
    if (!thread.creation_stack) return span("faint", "Not seen");
    const frames = [...thread.creation_stack].reverse();
    const stack = element("ol", {});
    const ontoggle = () => stack.replaceChildren(...frames.map((name) => element("li", {}, name)));
    return element("details", { ontoggle }, element("summary", {}, creator(thread)), stack);
  };
  /** @param {string} title @param {"started_at" | "ended_at"} key */
  const time = (title, key) => ({
    title,
    value: (/** @type {Thread} */ it) => Date.parse(it[key] ?? "") || 0,
    cell: (/** @type {Thread} */ it) => (it[key] ? clock(Date.parse(it[key])) : ""),
  });
  return [
    {
      title: "CPU in its life",
      style: "number",
      value: (it) => it.cpu_seconds,
      cell: (it) => duration(it.cpu_seconds),
    },
    { title: "Thread", value: (it) => it.name, cell: link },
    { title: "Role", value: (it) => it.role },
    { title: "pid", style: "number", value: (it) => it.pid },
    { title: "tid", style: "number", value: (it) => it.tid },
    time("Started", "started_at"),
    time("Ended", "ended_at"),
    { title: "Created by", style: "wide", value: creator, cell: creation },
  ];
}

/** Returns whether there are any rows. */
const list = onChange(
  /** @param {Thread[]} threads @param {string} search @param {string} sort */
  (threads, search, sort) => {
    const test = matcher(search);
    const rows = threads.filter((it) => test(it.name) || test(it.role) || String(it.tid) === search.trim());
    if (rows.length) showTable(byId("thread-rows"), columns(threads), rows, sort);
    return rows.length > 0;
  },
);

/** @param {import("./view.js").View} view */
export function showThreads(view) {
  const isChosen = Object.values(filtersOf(view)).some(Boolean);
  const parameters = { ...filtersOf(view), ...timesOf(view) };
  latest.ask(parameters, async (signal) =>
    isChosen ? (await get("threads", parameters, signal)).body : undefined,
  );
  let empty = "";
  if (!latest.value) empty = "Choose a service or a process in the list, to see its threads.";
  else if (!latest.value.length) empty = "No thread that is chosen lived in this time.";
  else if (!list(latest.value, view.search, view.sort)) empty = "No thread matches the search.";
  showState(byId("threads"), latest, empty);
}
