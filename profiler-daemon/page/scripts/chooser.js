// The list of processes by CPU, alone or summed by a label, from which one chooses whose samples to see.

import { DIMENSIONS, FILTERS } from "./catalog.js";
import { byId, element, field, fill, span, styled } from "./dom.js";
import { withArrowKeys } from "./focus.js";
import { count, duration } from "./format.js";
import { Latest } from "./latest.js";
import { showState } from "./notice.js";
import { colourOf } from "./palette.js";
import { query } from "./present.js";
import { onChange, redraw } from "./redraw.js";
import { parseSearch, whyNoMatch } from "./search.js";
import { choosing, filtersOf, go, timesOf } from "./view.js";

/**
 * An element of `/processes`.
 * @typedef {{pid: number, comm: string, runtime: string, cpu_seconds: number, alive: boolean,
 *   labels: Record<string, string>}} Process
 */
/** @typedef {{labels: Record<string, string>, points: {cpu_seconds: number}[]}} Series */
/** @typedef {{value: string, title: string, detail: string, hint: string, cpu: number}} Choice */

const MOST_ROWS = 200;
const DETAIL_LABELS = ["service", "version", "namespace", "pod", "container", "unit"];

/** @type {Latest<{by: string, choices: Choice[]}>} */
const latest = new Latest();

/** @param {{cpu_seconds: number}[]} items */
const cpuOf = (items) => items.reduce((sum, it) => sum + it.cpu_seconds, 0);

/**
 * Busiest first. A process is listed with its latest labels, so only the series tell the time under each value.
 * @param {Process[]} processes @param {Series[] | undefined} series @param {string} by @returns {Choice[]}
 */
function choicesOf(processes, series, by) {
  const times = series && new Map(series.map(({ labels, points }) => [labels[by], cpuOf(points)]));
  /** @type {Map<string, Process[]>} */
  const groups = new Map([...(times?.keys() ?? [])].filter(Boolean).map((value) => [value, []]));
  for (const process of processes) {
    const value = by === "pid" || by === "comm" ? String(process[by]) : process.labels[by];
    if (value) (groups.get(value) ?? groups.set(value, []).get(value))?.push(process);
  }
  const choices = [...groups].map(([value, members]) => {
    const cpu = times ? (times.get(value) ?? 0) : cpuOf(members);
    if (!members.length) return { value, title: value, detail: "no process has this now", hint: value, cpu };
    const [{ comm, labels }] = members;
    const title = by === "pid" ? comm : value;
    const shared = Object.entries(labels).filter(([name, it]) =>
      members.every((other) => other.labels[name] === it),
    );
    const details = new Set([
      by === "pid" ? `pid ${value}` : count(members.length, "process"),
      members.some((it) => it.alive) ? "" : "exited",
      ...DETAIL_LABELS.map((name) => shared.find(([known]) => known === name)?.[1]),
    ]);
    return {
      value,
      title,
      detail: [...details].filter((it) => it && it !== title).join(" · "),
      hint: [title, ...shared.map(([name, it]) => `${name}: ${it}`)].join("\n"),
      cpu,
    };
  });
  return choices.sort((one, other) => other.cpu - one.cpu);
}

/** Returns whether there are any rows. */
const list = onChange(
  /**
   * @param {{by: string, choices: Choice[]}} listed @param {string} chosen @param {string} search
   * @param {import("./series.js").Activity | undefined} _activity Its arrival assigns the colours.
   */
  ({ by, choices }, chosen, search, _activity) => {
    const { test } = parseSearch(search);
    const found = choices.filter((it) => test(it.title) || test(it.detail) || test(it.hint));
    const rows = found.slice(0, MOST_ROWS).map(({ value, title, detail, hint, cpu }) => {
      const onclick = () => go(choosing(by, value === chosen ? "" : value));
      const width = `${(100 * cpu) / (choices[0].cpu || 1)}%`;
      return element(
        "button",
        { name: value, title: hint, ariaPressed: String(value === chosen), onclick },
        element("b", {}, title),
        span("number", duration(cpu)),
        element("small", { className: "faint" }, detail),
        styled(span("meter"), { width, background: colourOf(by, value) }),
      );
    });
    const rest = found.length - rows.length;
    fill(byId("choices"), [
      withArrowKeys(element("div", {}, ...rows)),
      rest ? element("p", { className: "rest" }, `${rest} more: type to find them.`) : "",
    ]);
    return rows.length > 0;
  },
);

/** @param {import("./view.js").View} view @param {import("./series.js").Activity | undefined} activity */
export function showChooser(view, activity) {
  const { by } = view;
  // The others stay listed beside the one that is chosen.
  const parameters = { ...filtersOf(view, FILTERS.slice(0, FILTERS.indexOf(by))), ...timesOf(view) };
  latest.ask([by, parameters], async (signal) => {
    const [processes, series] = await Promise.all([
      query("processes", parameters, signal),
      by === "pid" ? undefined : query("series", { ...parameters, by, step: "1w" }, signal),
    ]);
    return { by, choices: choicesOf(processes.body, series?.body, by) };
  });
  const listed = latest.value;
  let empty = "";
  if (listed && !listed.choices.length) {
    const noun = DIMENSIONS[/** @type {keyof DIMENSIONS} */ (by)].toLowerCase();
    empty = `No ${noun} is known in this time.`;
  } else if (listed && !list(listed, view[listed.by], field("narrow").value, activity)) {
    empty = whyNoMatch(field("narrow").value, "row");
  }
  showState(byId("chooser"), latest, empty);
}

field("narrow").addEventListener("input", redraw);
