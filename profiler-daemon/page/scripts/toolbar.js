// The controls that set one key of the view each.

import { DIMENSIONS, GROUPS, SCALES, TABS, WINDOWS } from "./catalog.js";
import { locate } from "./connection.js";
import { byId, element, field } from "./dom.js";
import { functionAt } from "./flame.js";
import { onChange, refresh } from "./redraw.js";
import { TYPES } from "./types.js";
import { asBaseline, choosingRange, currentView, fromSpan, go, spanOf } from "./view.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./profiles.js").Profile} Profile */

/** @type {Record<string, Record<string, string | {title: string}>>} */
const SELECTS = { type: TYPES, group: GROUPS, window: WINDOWS, by: DIMENSIONS, scale: SCALES };
/** What a change of each leaves without meaning. @type {Record<string, View>} */
const RESETS = { type: { zoom: "" }, group: { zoom: "" }, window: choosingRange() };
/** In milliseconds. */
const CONFIRMATION = 1500;

for (const [key, choices] of Object.entries(SELECTS)) {
  for (const [value, choice] of Object.entries(choices)) {
    byId(key).append(element("option", { value }, typeof choice === "string" ? choice : choice.title));
  }
  byId(key).onchange = () => go({ [key]: field(key).value, ...RESETS[key] });
}
// "The last hour" means until now, however long the page has been open.
byId("window").addEventListener("change", refresh);

/** From the flame graph, the callers are those of the frame under the cursor. @param {string} tab */
export function openTab(tab) {
  const view = currentView();
  const subject = tab === "callers" && view.tab === "flame" && functionAt();
  // A search for a function finds no thread, nor the other way round.
  const search = [tab, view.tab].includes("threads") ? "" : view.search;
  if (tab !== view.tab) go({ tab, search, sort: "", function: subject || view.function });
}

export const toggleInversion = () =>
  go({ invert: currentView().invert ? "" : "true", tab: "flame", zoom: "" });

const tabs = Object.entries(TABS).map(([tab, title]) =>
  element("button", { name: tab, onclick: () => openTab(tab) }, title),
);
byId("tabs").append(...tabs);
byId("refresh").onclick = refresh;
byId("invert").onclick = toggleInversion;
byId("language").onchange = () => go({ frames: field("language").value, zoom: "" });

/** Offers each kind of frame alone, and all but each. */
const showLanguages = onChange((/** @type {Profile | undefined} */ profile, /** @type {string} */ chosen) => {
  const kinds = profile?.languages.filter(([kind]) => kind !== "marker") ?? [];
  const options = new Map([["", "All frames"]]);
  for (const [kind, title] of kinds) options.set(kind, `Only ${title}`);
  for (const [kind, title] of kinds.length > 2 ? kinds : []) {
    options.set(kinds.flatMap(([other]) => (other === kind ? [] : [other])).join(), `All but ${title}`);
  }
  if (!options.has(chosen)) options.set(chosen, `Only ${chosen}`);
  byId("language").replaceChildren(
    ...[...options].map(([value, title]) => element("option", { value }, title)),
  );
  field("language").value = chosen;
});

/** @param {View} view @param {import("./view.js").Span} covered */
async function copyLink(view, covered) {
  if (!view.from && !TYPES[view.type].timeless) go(fromSpan(covered));
  const button = byId("link");
  try {
    await navigator.clipboard.writeText(locate(location.href).href);
    button.textContent = "Copied";
  } catch {
    // Over plain HTTP, only a page on localhost has a clipboard.
    button.textContent = "Copy the address bar";
  }
  setTimeout(() => (button.textContent = "Copy link"), CONFIRMATION);
}

/**
 * @param {View} view @param {Profile | undefined} profile
 * @param {import("./view.js").Span | undefined} covered By the profile, if that is current.
 */
export function showToolbar(view, profile, covered) {
  for (const key of Object.keys(SELECTS)) {
    if (field(key).value !== view[key]) field(key).value = view[key];
  }
  for (const tab of tabs) {
    tab.setAttribute("aria-pressed", String(tab.name === view.tab));
    byId(tab.name).hidden = tab.name !== view.tab;
  }
  showLanguages(profile, view.frames);
  byId("language").hidden = view.tab === "threads";
  byId("invert").hidden = view.tab !== "flame";
  byId("invert").setAttribute("aria-pressed", String(Boolean(view.invert)));
  byId("scale").hidden = !view.base;
  // These stay enabled while a profile loads, or they would lose the focus.
  byId("compare").onclick = () => covered && go(asBaseline(view, spanOf(view) ?? covered));
  byId("link").onclick = () => covered && copyLink(view, covered);
  for (const id of ["compare", "link"]) byId(id).setAttribute("aria-disabled", String(!covered));
}
