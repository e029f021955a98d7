// The search field: how much it matches, and the steps from one match to the next in the flame graph.

import { byId, field, fill, span } from "./dom.js";
import { reveal } from "./flame.js";
import { amount, count, fromTo } from "./format.js";
import { onChange, redraw } from "./redraw.js";
import { matchedWeight, matches, matchingNodes, parseSearch } from "./search.js";
import { currentView, go } from "./view.js";

/** @typedef {import("./profiles.js").Profile} Profile */

const input = field("search");
/** The nodes to step through, and the last that was stepped to. @type {{nodes: number[], at: number}} */
let tour = { nodes: [], at: -1 };
/** @type {Profile | undefined} */
let toured;

/** @param {Profile} profile @param {number} top @param {boolean[]} matching */
function describe({ tree, type, measure }, top, matching) {
  const weight = matchedWeight(tree, 0, matching);
  const base = tree.baseTotal && matchedWeight(tree, 0, matching, tree.baseTotal);
  if (!weight && !base) return "No match";
  if (base !== undefined) return `${fromTo(measure(base), measure(weight))} match`;
  const whole = `${measure(weight)} match, ${amount(weight, type)}`;
  const inside = matchedWeight(tree, top, matching);
  if (inside === weight) return whole;
  return `${whole} · ${inside ? `${measure(inside)} in` : "all outside"} the zoom`;
}

const showMatched = onChange(
  /** @param {Profile | undefined} profile @param {number} top @param {string} search */
  (profile, top, search) => {
    const { fault } = parseSearch(search);
    const matching = profile && matches(profile.tree, search);
    const text = profile && matching ? describe(profile, top, matching) : "";
    input.setAttribute("aria-invalid", String(Boolean(fault)));
    fill(byId("matched"), [fault ? span("bad", fault) : text]);
    const nodes = profile && matching ? matchingNodes(profile.tree, matching) : [];
    if (nodes !== tour.nodes) [tour, toured] = [{ nodes, at: -1 }, profile];
  },
);

/** @param {import("./view.js").View} view @param {Profile | undefined} profile @param {number} top */
export function showMatches(view, profile, top) {
  if (input.value !== view.search) input.value = view.search;
  showMatched(view.tab === "flame" ? profile : undefined, top, view.search);
  const { nodes, at } = tour;
  byId("steps").hidden = !nodes.length;
  byId("position").textContent =
    at < 0 ? count(nodes.length, "frame") : `${at + 1} of ${nodes.length.toLocaleString("en")}`;
}

/** @param {1 | -1} direction */
export function stepToMatch(direction) {
  const { nodes, at } = tour;
  if (!toured || !nodes.length) return;
  tour.at = at < 0 && direction < 0 ? nodes.length - 1 : (at + direction + nodes.length) % nodes.length;
  // However many matches are visited, one step back leaves them.
  reveal(toured.tree, nodes[tour.at], { replace: at >= 0 });
  redraw();
}

input.addEventListener("input", () => {
  // One search is one step for the back button, not one for each letter.
  const replace = Boolean(input.value && currentView().search);
  go({ search: input.value, function: "" }, { replace });
});
input.addEventListener("keydown", (event) => {
  if (event.key === "Enter") stepToMatch(event.shiftKey ? -1 : 1);
});
byId("next").onclick = () => stepToMatch(1);
byId("previous").onclick = () => stepToMatch(-1);
