// Gives the frames of a drawing their colours and names, and explains the colours.

import { kindOf } from "./catalog.js";
import { span, swatch } from "./dom.js";
import { count } from "./format.js";
import { hash } from "./tree.js";

/** @typedef {import("./drawing.js").Drawing} Drawing */

/** In pixels: the space beside a label, and the narrowest frame that has one. */
const [PADDING, NARROWEST] = [4, 26];

/** Of frames that were called, and inlined. In the dark, either leaves their names a contrast above 4.5. */
const [LIGHT_LIGHTNESS, DARK_LUMINANCE] = [
  [71, 83],
  [0.1, 0.055],
];

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/**
 * The lightness at which a colour has a given relative luminance, as WCAG defines it. At one lightness, yellow
 * is several times as bright as blue.
 * @param {number} hue @param {number} saturation In percent, as is the result. @param {number} luminance
 */
function lightnessFor(hue, saturation, luminance) {
  let [low, high] = [0, 1];
  while (high - low > 0.002) {
    const lightness = (low + high) / 2;
    const chroma = (saturation / 100) * Math.min(lightness, 1 - lightness);
    const [red, green, blue] = [0, 8, 4].map((phase) => {
      const sector = (phase + hue / 30) % 12;
      const channel = lightness - chroma * Math.max(-1, Math.min(sector - 3, 9 - sector, 1));
      return ((channel + 0.055) / 1.055) ** 2.4;
    });
    if (0.2126 * red + 0.7152 * green + 0.0722 * blue < luminance) low = lightness;
    else high = lightness;
  }
  return 100 * low;
}

/** Both themes in one value. @param {string} kind @param {number} shade From -1 to 1; it tells neighbours apart. */
export function colour(kind, inlined = false, shade = 0) {
  const { hue: plain, saturation } = kindOf(kind);
  const hue = (plain + 6 * shade + (inlined ? 18 : 0) + 360) % 360;
  const light = LIGHT_LIGHTNESS[inlined ? 1 : 0] + 3 * shade;
  const dark = lightnessFor(hue, saturation, DARK_LUMINANCE[inlined ? 1 : 0] * (1 + 0.15 * shade));
  return `hsl(${hue} ${saturation}% calc(${light.toFixed(1)}% + var(--is-dark) * ${(dark - light).toFixed(1)}%))`;
}

/** Full at four times or a quarter. @param {number} factor From the baseline, if that is significant, or else 1. */
function changeColour(factor) {
  const strength = factor === 1 ? 0 : 30 + 70 * Math.min(1, Math.abs(Math.log2(factor)) / 2);
  return `color-mix(in oklab, var(${factor > 1 ? "--more" : "--less"}) ${Math.round(strength)}%, var(--same))`;
}

/** @param {Drawing} drawing */
export function paint({ profile: { tree }, boxes }) {
  for (const { node, group, rect, isCaller } of boxes) {
    const shade = (hash(tree.name(node)) % 21) / 10 - 1;
    rect.style.fill = tree.baseTotal
      ? changeColour(tree.isSignificant(node) ? tree.factor(node) : 1)
      : colour(tree.kind(node), tree.inlined[node] === 1, shade);
    group.classList.toggle("caller", isCaller === true);
  }
}

/** @param {Drawing} drawing @param {boolean[] | undefined} matching */
export function highlight({ profile: { tree }, boxes }, matching) {
  for (const { node, group } of boxes) {
    const isMatch = matching?.[tree.function[node]];
    // In a difference the colour is the finding, so a match keeps it.
    group.classList.toggle("match", isMatch === true && !tree.baseTotal);
    group.classList.toggle("found", isMatch === true);
    group.classList.toggle("unmatched", isMatch === false);
  }
}

/** Writes as much of each name as fits. @param {Drawing} drawing @param {number} pixels The graph's width. */
export function label({ profile: { tree }, boxes, svg }, pixels) {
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
export function legend({ profile: { tree, isInverted }, boxes }) {
  const colours = new Map(
    tree.baseTotal
      ? [
          ["Less than in the baseline", changeColour(0)],
          ["Within noise", changeColour(1)],
          ["More", changeColour(Infinity)],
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
  if (isInverted) items.push(span("", "Inverted: widest first, with callers below."));
  if (boxes.some((box) => box.isCut))
    items.push(span("", "▾ Stacks go deeper: zoom to a frame of the last row."));
  return items;
}
