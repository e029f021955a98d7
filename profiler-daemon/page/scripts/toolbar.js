// The controls that set one key of the view each, and the chips that say what is chosen.

import { DIMENSIONS, FILTERS, GROUPS, SCALES, TABS, WINDOWS } from "./catalog.js";
import { byId, element, field, fill, span } from "./dom.js";
import { period } from "./format.js";
import { onChange, refresh } from "./latest.js";
import { TYPES } from "./types.js";
import { asBaseline, baselineOf, currentView, fromSpan, go, spanOf } from "./view.js";

/** @typedef {import("./view.js").View} View */

/** @type {Record<string, Record<string, string | {title: string}>>} */
const SELECTS = { type: TYPES, group: GROUPS, window: WINDOWS, by: DIMENSIONS, scale: SCALES };
/** What a change of each leaves without meaning. @type {Record<string, View>} */
const RESETS = { type: { zoom: "" }, group: { zoom: "" }, window: { from: "", until: "" } };
/** In milliseconds. */
const CONFIRMATION = 1500;

for (const [key, choices] of Object.entries(SELECTS)) {
  for (const [value, choice] of Object.entries(choices)) {
    byId(key).append(element("option", { value }, typeof choice === "string" ? choice : choice.title));
  }
  byId(key).onchange = () => go({ [key]: field(key).value, ...RESETS[key] });
}

const tabs = Object.entries(TABS).map(([tab, title]) =>
  element("button", { name: tab, onclick: () => go({ tab }) }, title),
);
byId("tabs").append(...tabs);
byId("refresh").onclick = refresh;

const search = field("search");
// One search is one step for the back button, not one for each letter.
search.oninput = () =>
  go({ search: search.value }, { replace: Boolean(search.value && currentView().search) });

/** @param {string} name @param {string} text @param {View} removal */
const chip = (name, text, removal, style = "") =>
  element(
    "button",
    { className: `chip ${style}`, name, title: `Remove: ${text}`, onclick: () => go(removal) },
    span("faint", name),
    element("b", {}, text),
  );

const showChips = onChange((/** @type {string} */ _address) => {
  const view = currentView();
  const [range, base] = [spanOf(view), baselineOf(view)];
  /** @type {HTMLElement[]} */
  const chips = FILTERS.filter((name) => view[name]).map((name) =>
    chip(name, name === "tree" ? "with descendants" : view[name], { [name]: "", zoom: "" }),
  );
  if (view.pid && !view.tree) {
    const onclick = () => go({ tree: "true", zoom: "" });
    chips.push(element("button", { name: "tree", title: "tree=true", onclick }, "Add its descendants"));
  }
  if (!chips.length) chips.push(element("h2", {}, "All processes"));
  if (range) chips.push(chip("range", period(range), { from: "", until: "" }, "chosen"));
  if (base) {
    const differing = FILTERS.filter((name) => base[name] !== view[name]).map(
      (name) => `${name} ${base[name] || "any"}`,
    );
    const times = spanOf(base);
    chips.push(
      chip(
        "baseline",
        [...differing, ...(times ? [period(times)] : [])].join(", "),
        { base: "" },
        "baseline",
      ),
    );
  }
  if (!range)
    chips.push(span("faint", base ? "Choose a range or a version to compare." : "Drag to choose a range."));
  fill(byId("chips"), chips);
  const chosen = FILTERS.map((name) => name !== "tree" && view[name]).filter(Boolean);
  document.title = [...chosen, "Profiler"].join(" · ");
});

/** @param {View} view @param {import("./view.js").Span} covered */
async function copyLink(view, covered) {
  if (!view.from && !TYPES[view.type].timeless) go(fromSpan(covered));
  const link = new URL(location.href);
  link.username = link.password = "";
  const button = byId("link");
  try {
    await navigator.clipboard.writeText(link.href);
    button.textContent = "Copied";
  } catch {
    // Over plain HTTP, only a page on localhost has a clipboard.
    button.textContent = "Copy the address bar";
  }
  setTimeout(() => (button.textContent = "Copy link"), CONFIRMATION);
}

/** @param {View} view @param {import("./view.js").Span | undefined} covered By the view's profile. */
export function showToolbar(view, covered) {
  for (const key of [...Object.keys(SELECTS), "search"]) {
    if (field(key).value !== view[key]) field(key).value = view[key];
  }
  for (const tab of tabs) {
    tab.ariaPressed = String(tab.name === view.tab);
    byId(tab.name).hidden = tab.name !== view.tab;
  }
  showChips(location.hash);
  byId("scale").hidden = !view.base;
  field("compare").disabled = field("link").disabled = !covered;
  if (!covered) return;
  byId("compare").onclick = () => go(asBaseline(view, spanOf(view) ?? covered));
  byId("link").onclick = () => copyLink(view, covered);
}
