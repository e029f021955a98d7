// The one tooltip. It is a live region, so a screen reader follows the keyboard through it.

import { byId, element, styled } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const tooltip = byId("tooltip");
/** In pixels, from the pointer and from the window's edges. */
const GAP = 14;
const LONGEST_TITLE = 600;

/** @param {{x: number, y: number}} point @param {string} title @param {[Child, Child][]} rows */
export function showTooltip({ x, y }, title, rows) {
  const cells = rows.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
  const heading = title.length > LONGEST_TITLE ? `${title.slice(0, LONGEST_TITLE)}…` : title;
  tooltip.replaceChildren(element("h2", {}, heading), element("dl", {}, ...cells));
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const top = y + height + 2 * GAP < innerHeight ? y + GAP : y - height - GAP;
  const left = Math.min(x + GAP, innerWidth - width - GAP);
  styled(tooltip, { left: `${Math.max(0, left)}px`, top: `${Math.max(0, top)}px` });
}

export function hideTooltip() {
  tooltip.hidden = true;
}
