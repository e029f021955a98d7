// The list of processes by CPU, alone or summed by a label, from which one chooses whose samples to see.

import { get } from "./api.js";
import { DIMENSIONS, FILTERS } from "./catalog.js";
import { byId, element, field, fill, span, styled } from "./dom.js";
import { count, duration } from "./format.js";
import { Latest, onChange, redraw, showState } from "./latest.js";
import { matcher } from "./search.js";
import { colourOf } from "./series.js";
import { choosing, filtersOf, go, timesOf } from "./view.js";

/**
 * An element of `/processes`.
 * @typedef {{pid: number, comm: string, runtime: string, cpu_seconds: number, alive: boolean,
 *   labels: Record<string, string>}} Process
 */
/** @typedef {{value: string, title: string, detail: string, hint: string, cpu: number}} Choice */

const MOST_ROWS = 200;
const DETAIL_LABELS = ["service", "version", "namespace", "pod", "container", "unit"];

/** @type {Latest<{by: string, choices: Choice[]}>} */
const latest = new Latest();

/** Busiest first. @param {Process[]} processes @param {string} by @returns {Choice[]} */
function choicesOf(processes, by) {
  /** @type {Map<string, Process[]>} */
  const groups = new Map();
  for (const process of processes) {
    const value = by === "pid" || by === "comm" ? String(process[by]) : process.labels[by];
    if (value) (groups.get(value) ?? groups.set(value, []).get(value))?.push(process);
  }
  const choices = [...groups].map(([value, members]) => {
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
      cpu: members.reduce((sum, it) => sum + it.cpu_seconds, 0),
    };
  });
  return choices.sort((one, other) => other.cpu - one.cpu);
}

/** Returns whether there are any rows. */
const list = onChange(
  /**
   * @param {{by: string, choices: Choice[]}} listed @param {string} chosen @param {string} search
   * @param {import("./series.js").Activity | undefined} activity
   */
  ({ by, choices }, chosen, search, activity) => {
    const test = matcher(search);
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
        styled(span("meter"), { width, background: colourOf(activity, value) }),
      );
    });
    const rest = found.length - rows.length;
    fill(byId("choices"), [
      ...rows,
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
  // A window ends now, so the list is fetched whenever the profile is, and their sums agree.
  latest.ask([by, parameters, view.from || filtersOf(view)], async (signal) => {
    return { by, choices: choicesOf((await get("processes", parameters, signal)).body, by) };
  });
  const listed = latest.value;
  let empty = "";
  if (listed && !listed.choices.length) {
    const noun = DIMENSIONS[/** @type {keyof DIMENSIONS} */ (by)].toLowerCase();
    empty = `No ${noun} is known in this time.`;
  } else if (listed && !list(listed, view[listed.by], field("narrow").value, activity)) {
    empty = "Nothing in the list matches.";
  }
  showState(byId("chooser"), latest, empty);
}

field("narrow").addEventListener("input", redraw);
