// Gets the shapes of a flame graph from inferno, in the daemon.

import { address, request, textOf } from "./api.js";
import { SVG } from "./dom.js";
import { outline } from "./outline.js";

/**
 * A frame with its shapes. `left` and `width` are shares of the graph's width.
 * @typedef {import("./outline.js").Frame & {group: SVGGElement, rect: SVGRectElement, text: SVGTextElement,
 *   left: number, width: number}} Box
 */
/**
 * @typedef {{profile: import("./profiles.js").Profile, top: number, svg: SVGSVGElement, boxes: Box[]}} Drawing
 */

/** inferno takes whole numbers. With longer ones, the most frames would not fit a request's body. */
const FULL_WIDTH = 1e6;

/**
 * @param {import("./profiles.js").Profile} profile @param {number} top @param {AbortSignal} signal
 * @returns {Promise<Drawing>}
 */
export async function draw(profile, top, signal) {
  const frames = outline(profile.tree, top, { widestFirst: profile.isInverted });
  const body = JSON.stringify(frames.map((frame) => [frame.row, Math.round(frame.uncovered * FULL_WIDTH)]));
  const reply = await request(address("page/drawing"), { method: "POST", body, signal });
  const drawn = new DOMParser().parseFromString(textOf(reply.body), "image/svg+xml");

  /** @type {Box[]} */
  const boxes = [];
  for (const group of drawn.querySelectorAll("g")) {
    const [title, rect, text] = /** @type {[SVGElement, SVGRectElement, SVGTextElement]} */ ([
      ...group.children,
    ]);
    const number = parseInt(title.textContent ?? "");
    // inferno adds a root of its own, which has no number.
    if (!frames[number]) continue;
    title.remove();
    const [left, width] = ["fg:x", "fg:w"].map((name) => Number(rect.getAttribute(name)) / FULL_WIDTH);
    boxes[number] = { ...frames[number], group, rect, text, left, width };
  }

  const [first, last] = [boxes[0], boxes.reduce((one, other) => (other.row > one.row ? other : one))];
  const measure = (/** @type {Box} */ box, /** @type {string} */ name) => Number(box.rect.getAttribute(name));
  const svg = document.createElementNS(SVG, "svg");
  const rows = svg.appendChild(document.createElementNS(SVG, "g"));
  rows.setAttribute("transform", `translate(0 ${1 - measure(first, "y")})`);
  svg.setAttribute("height", String(measure(last, "y") + measure(last, "height") - measure(first, "y") + 2));
  rows.append(...boxes.map((box) => box.group));
  return { profile, top, svg, boxes };
}
