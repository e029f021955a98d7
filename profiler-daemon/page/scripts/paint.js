// Gives the frames of a drawing their colours and names, and explains the colours.

import { kindOf } from "./catalog.js";
import { span, swatch } from "./dom.js";
import { count } from "./format.js";
import { hash } from "./tree.js";

/** @typedef {import("./drawing.js").Drawing} Drawing */

/** In pixels: the space beside a label, and the narrowest frame that has one. */
const [PADDING, NARROWEST] = [4, 26];

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/** @param {string} kind @param {number} shade From -1 to 1; it tells neighbours apart. */
export function colour(kind, inlined = false, shade = 0) {
  const { hue, saturation } = kindOf(kind);
  const lightness = `calc(var(--${inlined ? "inlined" : "frame"}-lightness) + ${(3 * shade).toFixed(1)}%)`;
  return `hsl(${hue + 6 * shade + (inlined ? 18 : 0)} ${saturation}% ${lightness})`;
}

/** @param {number} change From -1 for a frame that has gone to 1 for one that is new. */
function changeColour(change) {
  const strength = Math.round(100 * Math.min(1, 1.6 * Math.abs(change)));
  return `color-mix(in oklab, var(${change > 0 ? "--more" : "--less"}) ${strength}%, var(--same))`;
}

/** @param {Drawing} drawing */
export function paint({ shown: { tree }, boxes }) {
  for (const { node, group, rect, isCaller } of boxes) {
    const shade = (hash(tree.name(node)) % 21) / 10 - 1;
    rect.style.fill = tree.baseTotal
      ? changeColour((tree.total[node] - tree.baseTotal[node]) / tree.width(node))
      : colour(tree.kind(node), tree.inlined[node] === 1, shade);
    group.classList.toggle("caller", isCaller === true);
  }
}

/** @param {Drawing} drawing @param {boolean[] | undefined} matching */
export function highlight({ shown: { tree }, boxes }, matching) {
  for (const { node, group } of boxes) {
    const isMatch = matching?.[tree.function[node]];
    // In a difference the colour is the finding, so a match keeps it.
    group.classList.toggle("match", isMatch === true && !tree.baseTotal);
    group.classList.toggle("unmatched", isMatch === false);
  }
}

/** Writes as much of each name as fits. @param {Drawing} drawing @param {number} pixels The graph's width. */
export function label({ shown: { tree }, boxes, svg }, pixels) {
  const { fontSize, fontFamily } = getComputedStyle(svg);
  ruler.font = `${fontSize} ${fontFamily}`;
  for (const { node, text, left, width, calls, skipped, isCut } of boxes) {
    if (width * pixels < NARROWEST) {
      text.textContent = "";
      continue;
    }
    const name = tree.name(node);
    const before = skipped ? `… ${count(skipped, "caller")} … ` : isCut ? "▾ " : "";
    const spellings = kindOf(tree.kind(node)).dotted ? [name, name.split(".").slice(-2).join(".")] : [name];
    const after = calls > 1 ? ` ×${calls.toLocaleString("en")}` : "";
    text.textContent = fit(
      spellings.map((it) => before + it + after),
      width * pixels - 2 * PADDING,
    );
    text.setAttribute("x", String(left * pixels + PADDING));
    text.setAttribute("dy", "1");
  }
}

/**
 * The first spelling that fits, or else the start of the last.
 * @param {string[]} spellings
 * @param {number} room
 */
function fit(spellings, room) {
  const widthOf = (/** @type {string} */ text) => ruler.measureText(text).width;
  // No letter is narrower than two pixels, and a name may have thousands.
  const candidates = spellings.map((it) => it.slice(0, room / 2));
  const whole = candidates.find((it, at) => it === spellings[at] && widthOf(it) <= room);
  if (whole) return whole;
  const last = candidates[candidates.length - 1];
  const letters = [...last.slice(0, (last.length * room) / widthOf(last))];
  while (letters.length && widthOf(`${letters.join("")}…`) > room) letters.pop();
  return letters.length > 1 ? `${letters.join("")}…` : "";
}

/** @param {Drawing} drawing */
export function legend({ shown: { tree }, boxes }) {
  const colours = new Map(
    tree.baseTotal
      ? [
          ["Less than in the baseline", changeColour(-1)],
          ["The same", changeColour(0)],
          ["More", changeColour(1)],
        ]
      : boxes.slice(1).map(({ node }) => {
          const [kind, inlined] = [tree.kind(node), tree.inlined[node] === 1];
          return [kindOf(kind).title + (inlined ? ", inlined" : ""), colour(kind, inlined)];
        }),
  );
  const entries = tree.baseTotal
    ? [...colours]
    : [...colours].sort(([one], [other]) => one.localeCompare(other));
  const items = entries.map(([title, background]) => span("", swatch(background), title));
  if (tree.baseTotal) items.push(span("", "Widths are the mean of both."));
  if (boxes.some((box) => box.isCut))
    items.push(span("", "▾ Stacks go deeper: zoom to a frame of the last row."));
  return items;
}
