// Chooses the frames of a tree that are worth drawing at one zoom. However large the tree, they are few.

/** @typedef {import("./tree.js").Tree} Tree */

/**
 * @typedef {object} Frame
 * @property {number} node
 * @property {number} row
 * @property {number} uncovered The share of the graph's width in which no frame is under it.
 * @property {number} calls How many directly recursive calls it stands for.
 * @property {boolean} [isCaller] It is above the frame that is zoomed to.
 * @property {number} [skipped] How many callers before it are left out.
 * @property {boolean} [isCut] Its callees would be below the last row.
 */

// The daemon's limits, in `api/page/drawing.rs`.
const MOST_FRAMES = 6000;
const MOST_ROWS = 256;
/** About a pixel. */
const NARROWEST = 1 / 1500;
const CALLERS_SHOWN = 4;
/** The share of the graph's width at which a frame is easily seen, and has some of its name. */
const LEGIBLE = 0.05;
/** Below a frame that is so deep, there are still rows for its callees. */
const DEEPEST_SHOWN = 200;

/**
 * The frames at and under `top`, each before its callees, which are in the order of their names or widest first.
 * @param {Tree} tree @param {number} top
 */
export function outline(tree, top, { widestFirst = false } = {}) {
  for (let narrowest = NARROWEST; ; narrowest *= 1.5) {
    const frames = framesWiderThan(tree, top, narrowest * tree.width(top), widestFirst);
    if (frames) return frames;
  }
}

/**
 * `top` if `node` is legible at that zoom, or else the widest zoom at which it is.
 * @param {Tree} tree @param {number} node @param {number} top
 */
export function zoomThatShows(tree, node, top) {
  const shows = (/** @type {number} */ caller) =>
    tree.width(node) >= LEGIBLE * tree.width(caller) && tree.depth[node] - tree.depth[caller] < DEEPEST_SHOWN;
  let widest = node;
  while (widest !== top && widest > 0 && shows(tree.parent[widest])) widest = tree.parent[widest];
  return widest;
}

/** The root and the nearest callers. @param {Tree} tree @param {number} top @returns {Frame[]} */
function callers(tree, top) {
  const nodes = [];
  for (let node = tree.parent[top]; node > 0 && nodes.length < CALLERS_SHOWN; node = tree.parent[node]) {
    nodes.unshift(node);
  }
  return (top ? [0, ...nodes] : []).map((node, row) => {
    const skipped = row === 1 ? tree.depth[node] - 1 : 0;
    return { node, row, uncovered: 0, calls: 1, isCaller: true, skipped };
  });
}

/**
 * Nothing if they are too many.
 * @param {Tree} tree @param {number} top @param {number} least @param {boolean} widestFirst
 */
function framesWiderThan(tree, top, least, widestFirst) {
  const frames = callers(tree, top);
  const wideCallees = (/** @type {number} */ node) =>
    [...tree.callees(node)].filter((it) => tree.width(it) >= least);
  const pending = [{ node: top, row: frames.length }];
  for (let next; (next = pending.pop());) {
    const { node, row } = next;
    let [calls, callees] = [1, wideCallees(node)];
    // Direct recursion is one frame for as long as it would look like one block.
    const recurs = (/** @type {number} */ callee) =>
      tree.function[callee] === tree.function[node] && tree.width(node) - tree.width(callee) < least;
    while (callees.length === 1 && recurs(callees[0]))
      [calls, callees] = [calls + 1, wideCallees(callees[0])];

    const isCut = row === MOST_ROWS - 1 && callees.length > 0;
    if (isCut) callees = [];
    if (widestFirst) callees.sort((one, other) => tree.width(other) - tree.width(one));
    const covered = callees.reduce((sum, callee) => sum + tree.width(callee), 0);
    const uncovered = Math.max(0, 1 - covered / tree.width(node)) * (tree.width(node) / tree.width(top));
    if (frames.push({ node, row, uncovered, calls, isCut }) > MOST_FRAMES) return undefined;
    pending.push(...callees.reverse().map((callee) => ({ node: callee, row: row + 1 })));
  }
  return frames;
}
