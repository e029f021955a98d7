// The keys that work anywhere on the page.

import { TABS } from "./catalog.js";
import { byId, field } from "./dom.js";
import { stepToMatch } from "./matches.js";
import { refresh } from "./redraw.js";
import { openTab, toggleInversion } from "./toolbar.js";
import { choosingRange, currentView, go } from "./view.js";

function stepOut() {
  const view = currentView();
  if (view.search) go({ search: "" });
  else if (view.zoom && view.tab === "flame") go({ zoom: "" });
  else go(choosingRange());
}

/** @type {Map<string, () => void>} */
const ACTIONS = new Map([
  ["/", () => (field("search").focus(), field("search").select())],
  ["?", () => byId("help").togglePopover()],
  ["n", () => stepToMatch(1)],
  ["N", () => stepToMatch(-1)],
  ["c", () => openTab("callers")],
  ["i", toggleInversion],
  ["r", refresh],
  ["Escape", stepOut],
]);
Object.keys(TABS).forEach((tab, at) => ACTIONS.set(String(at + 1), () => openTab(tab)));

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (key === "Escape" && document.querySelector(":popover-open")) return;
  // A field keeps its keys, but for the Escape that leaves it once it is empty.
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    if (key === "Escape" && !target.value) target.blur();
    return;
  }
  if (!ACTIONS.has(key)) return;
  event.preventDefault();
  ACTIONS.get(key)?.();
});
