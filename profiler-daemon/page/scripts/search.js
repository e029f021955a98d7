// Finds names: by a part in any case, by `"a whole name"`, or by `/a pattern/`.

import { onChange } from "./redraw.js";

/** @typedef {import("./tree.js").Tree} Tree */

/**
 * A pattern that is not valid matches nothing, and `fault` says why.
 * @param {string} search
 * @returns {{test: (name: string) => boolean, fault: string}}
 */
export function parseSearch(search) {
  const text = search.trim();
  const [inner, part] = [text.slice(1, -1), text.toLowerCase()];
  if (/^".+"$/.test(text)) return { test: (name) => name === inner, fault: "" };
  if (!/^\/.+\/$/.test(text)) return { test: (name) => name.toLowerCase().includes(part), fault: "" };
  try {
    const pattern = new RegExp(inner);
    return { test: (name) => pattern.test(name), fault: "" };
  } catch (error) {
    // Some browsers repeat the pattern before the reason.
    const reason = /** @type {Error} */ (error).message.split(": ").at(-1) ?? "";
    return { test: () => false, fault: `Bad pattern: ${reason.charAt(0).toLowerCase()}${reason.slice(1)}` };
  }
}

/** Why a search leaves no row. @param {string} search @param {string} noun */
export const whyNoMatch = (search, noun) =>
  `${parseSearch(search).fault || `No ${noun} matches the search`}.`;

/** For each function of a tree, whether it matches; nothing if there is no valid search. */
export const matches = onChange((/** @type {Tree} */ tree, /** @type {string} */ search) => {
  const { test, fault } = parseSearch(search);
  if (fault || !search.trim()) return undefined;
  return tree.functions.map(([name, kind]) => kind !== "root" && test(name));
});

/**
 * The weight of the stacks through `top` that have a match anywhere, however narrow its frame.
 * @param {Tree} tree @param {number} top @param {boolean[]} matching
 */
export function matchedWeight(tree, top, matching, weights = tree.total) {
  for (let caller = top; caller > 0; caller = tree.parent[caller]) {
    if (matching[tree.function[caller]]) return weights[top];
  }
  let weight = 0;
  for (let node = top; node < tree.end[top];) {
    const isMatch = matching[tree.function[node]];
    if (isMatch) weight += weights[node];
    node = isMatch ? tree.end[node] : node + 1;
  }
  return weight;
}

/** The nodes that match, widest first. Of a recursion, only the outermost call counts. */
export const matchingNodes = onChange((/** @type {Tree} */ tree, /** @type {boolean[]} */ matching) => {
  const [nodes, coveredUntil] = [/** @type {number[]} */ ([]), new Int32Array(matching.length)];
  for (let node = 1; node < tree.size; node++) {
    const id = tree.function[node];
    if (!matching[id] || node < coveredUntil[id]) continue;
    coveredUntil[id] = tree.end[node];
    nodes.push(node);
  }
  return nodes.sort((one, other) => tree.width(other) - tree.width(one));
});
