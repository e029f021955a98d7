// The flame graph: keeps its drawing current, and answers the pointer and the keys.

import { kindOf } from "./catalog.js";
import { byId, fill } from "./dom.js";
import { draw } from "./drawing.js";
import { amount, count } from "./format.js";
import { Latest, onChange, showState } from "./latest.js";
import { highlight, label, legend, paint } from "./paint.js";
import { matches } from "./search.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { go } from "./view.js";

/** @typedef {import("./drawing.js").Drawing} Drawing */
/** @typedef {import("./drawing.js").Box} Box */

const area = byId("frames");
/** @type {Latest<Drawing>} */
const latest = new Latest();
/** The frame that the keys are on. @type {Box | undefined} */
let cursor;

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
  const shown = state.empty ? undefined : state.value;
  latest.ask([shown?.tree.id, top], async (signal) => shown && draw(shown, top, signal));
  const drawing = latest.value;
  const [error, busy] = [state.error || latest.error, state.busy || latest.busy];
  showState(byId("flame"), { value: drawing, error, busy }, state.empty);
  if (!drawing) return;
  place(drawing);
  relabel(drawing, drawing.svg.clientWidth);
  rehighlight(drawing, matches(drawing.shown.tree, view.search));
}

/** @param {Box} box @param {{x: number, y: number}} point */
function describe({ node, calls }, point) {
  if (!latest.value) return;
  const { tree, profile, measure } = latest.value.shown;
  const figures = (/** @type {number} */ weight, /** @type {number | undefined} */ base) =>
    base === undefined
      ? `${amount(weight, profile.type)}, ${measure(weight)}`
      : `${measure(base)} → ${measure(weight)}`;
  /** @type {[string, string][]} */
  const rows = [["Total", figures(tree.total[node], tree.baseTotal?.[node])]];
  if (calls > 1) rows.push(["Recursion", `${count(calls, "call")} deep`]);
  else rows.push(["Self", figures(tree.own[node], tree.baseOwn?.[node])]);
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
const zoomTo = (node) => latest.value && go({ zoom: latest.value.shown.tree.keyOf(Math.max(0, node)) });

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
  else if (event.key === "Backspace") zoomTo(drawing.shown.tree.parent[drawing.top]);
  else return;
  event.preventDefault();
});
area.addEventListener("click", (event) => {
  const box = boxUnder(event);
  if (box) zoomTo(box.node);
});
area.addEventListener("pointermove", (event) => {
  const box = boxUnder(event);
  if (box) describe(box, event);
  else hideTooltip();
});
area.addEventListener("pointerleave", hideTooltip);
area.addEventListener("focus", () => moveCursor(cursor));
area.addEventListener("blur", hideTooltip);
