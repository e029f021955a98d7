// The flame graph: keeps its drawing current, and answers the pointer and the keys.

import { kindOf, tableName } from "./catalog.js";
import { byId, fill } from "./dom.js";
import { draw } from "./drawing.js";
import { amount, change, count, fromTo } from "./format.js";
import { Latest } from "./latest.js";
import { showState } from "./notice.js";
import { zoomThatShows } from "./outline.js";
import { highlight, label, legend, paint } from "./paint.js";
import { onChange } from "./redraw.js";
import { matches } from "./search.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { currentView, go } from "./view.js";

/** @typedef {import("./drawing.js").Drawing} Drawing */
/** @typedef {import("./drawing.js").Box} Box */
/** @typedef {import("./tree.js").Tree} Tree */

const area = byId("frames");
/** @type {Latest<Drawing>} */
const latest = new Latest();
/** The frame that the keys are on. @type {Box | undefined} */
let cursor;
/** A frame to scroll to, once the zoom that shows it is drawn. @type {{tree: Tree, top: number, node: number} | undefined} */
let wanted;

const place = onChange((/** @type {Drawing} */ drawing) => {
  paint(drawing);
  area.replaceChildren(drawing.svg);
  area.scrollTop = 0;
  fill(byId("legend"), legend(drawing));
  hideTooltip();
  moveCursor(drawing.boxes.find((box) => box.node === drawing.top));
});
const [relabel, rehighlight] = [onChange(label), onChange(highlight)];

/**
 * @param {import("./view.js").View} view
 * @param {import("./profiles.js").ProfileState} state
 * @param {number} top
 */
export function showFlame(view, state, top) {
  const profile = state.empty ? undefined : state.value;
  latest.ask([profile?.tree.id, top], async (signal) => profile && draw(profile, top, signal));
  const drawing = latest.value;
  const [error, busy] = [state.error ?? latest.error, state.busy || latest.busy];
  showState(byId("flame"), { ...state, value: drawing, error, busy }, state.empty);
  if (!drawing) return;
  place(drawing);
  relabel(drawing, drawing.svg.clientWidth);
  rehighlight(drawing, matches(drawing.profile.tree, view.search));
  if (wanted?.tree !== drawing.profile.tree || wanted.top !== drawing.top) return;
  moveCursor(drawing.boxes.find((box) => box.node === wanted?.node));
  cursor?.rect.scrollIntoView({ block: "center" });
  wanted = undefined;
}

/**
 * Puts the cursor on a frame and scrolls to it. The zoom changes only if it does not show the frame well.
 * @param {Tree} tree @param {number} node @param {{replace: boolean}} history
 */
export function reveal(tree, node, history) {
  const top = zoomThatShows(tree, node, Math.max(0, tree.find(currentView().zoom)));
  wanted = { tree, top, node };
  go({ zoom: tree.keyOf(top) }, history);
}

/** The function of a frame, as tables name it; "" if it is no function. @param {Box | undefined} box */
export function functionAt(box = cursor) {
  const tree = latest.value?.profile.tree;
  if (!tree || !box || ["root", "process", "marker"].includes(tree.kind(box.node))) return "";
  return tableName(tree.name(box.node), tree.kind(box.node));
}

/** @param {Box} box @param {{x: number, y: number}} point */
function describe({ node, calls }, point) {
  if (!latest.value) return;
  const { tree, type, measure, isInverted } = latest.value.profile;
  const figures = (/** @type {number} */ weight, /** @type {number | undefined} */ base) =>
    base === undefined
      ? `${amount(weight, type)}, ${measure(weight)}`
      : fromTo(measure(base), measure(weight));
  /** @type {[string, string][]} */
  const rows = [];
  if (tree.baseTotal) rows.push(["Change", change(tree.factor(node), tree.isSignificant(node))]);
  const isLeaf = isInverted && tree.depth[node] === 1;
  rows.push([isLeaf ? "Self" : "Total", figures(tree.total[node], tree.baseTotal?.[node])]);
  if (calls > 1) rows.push(["Recursion", `${count(calls, "call")} deep`]);
  else if (!isInverted) rows.push(["Self", figures(tree.own[node], tree.baseOwn?.[node])]);
  if (node) rows.push(["Kind", kindOf(tree.kind(node)).title + (tree.inlined[node] ? ", inlined" : "")]);
  showTooltip(point, tree.name(node), rows);
}

/** @param {Box | undefined} box */
function moveCursor(box) {
  if (!box) return;
  cursor?.group.classList.remove("cursor");
  (cursor = box).group.classList.add("cursor");
  if (!area.matches(":focus-visible")) return;
  box.rect.scrollIntoView({ block: "nearest" });
  const { left, bottom } = box.rect.getBoundingClientRect();
  describe(box, { x: left, y: bottom });
}

/** @param {number} node */
const zoomTo = (node) => latest.value && go({ zoom: latest.value.profile.tree.keyOf(Math.max(0, node)) });

/** @param {Event} event */
const boxUnder = (event) => latest.value?.boxes.find((box) => box.rect === event.target);

/** The frame that an arrow key leads to. @param {Box[]} boxes @param {Box} from @param {string} key */
function neighbour(boxes, from, key) {
  const at = boxes.indexOf(from);
  const [before, after] = [boxes.slice(0, at).reverse(), boxes.slice(at + 1)];
  if (key === "ArrowLeft") return before.find((box) => box.row === from.row);
  if (key === "ArrowRight") return after.find((box) => box.row === from.row);
  if (key === "ArrowUp") return before.find((box) => box.row < from.row);
  const end = after.findIndex((box) => box.row <= from.row);
  const callees = after.slice(0, end < 0 ? undefined : end).filter((box) => box.row === from.row + 1);
  return callees.sort((one, other) => other.width - one.width)[0];
}

area.addEventListener("keydown", (event) => {
  const drawing = latest.value;
  if (!drawing || !cursor || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key.startsWith("Arrow")) moveCursor(neighbour(drawing.boxes, cursor, event.key));
  else if (event.key === "Enter") zoomTo(cursor.node);
  else if (event.key === "Backspace") zoomTo(drawing.profile.tree.parent[drawing.top]);
  else return;
  event.preventDefault();
});
area.addEventListener("click", (event) => {
  const box = boxUnder(event);
  if (box) zoomTo(box.node);
});
area.addEventListener("contextmenu", (event) => {
  const box = boxUnder(event);
  const name = box && functionAt(box);
  if (!name) return;
  event.preventDefault();
  go({ tab: "callers", function: name, sort: "" });
});
area.addEventListener("pointermove", (event) => {
  const box = boxUnder(event);
  if (box) describe(box, event);
  else hideTooltip();
});
area.addEventListener("pointerleave", hideTooltip);
area.addEventListener("focus", () => moveCursor(cursor));
area.addEventListener("blur", hideTooltip);
