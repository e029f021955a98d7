// Finds names: by a part in any case, by `"a whole name"`, or by `/a pattern/`.

import { onChange } from "./latest.js";

/** @typedef {import("./tree.js").Tree} Tree */

/**
 * A pattern that is not valid is looked for as text.
 * @param {string} search
 * @returns {(name: string) => boolean}
 */
export function matcher(search) {
  const text = search.trim();
  const inner = text.slice(1, -1);
  if (/^".+"$/.test(text)) return (name) => name === inner;
  try {
    const pattern = /^\/.+\/$/.test(text) && new RegExp(inner);
    if (pattern) return (name) => pattern.test(name);
  } catch {
    // It is still being typed.
  }
  const part = text.toLowerCase();
  return (name) => name.toLowerCase().includes(part);
}

/** For each function of a tree, whether it matches; nothing if there is no search. */
export const matches = onChange((/** @type {Tree} */ tree, /** @type {string} */ search) => {
  const test = matcher(search);
  return search.trim() ? tree.functions.map(([name, kind]) => kind !== "root" && test(name)) : undefined;
});

/**
 * The weight of the stacks that have a match at or under `top`, however narrow its frame.
 * @param {Tree} tree @param {number} top @param {boolean[]} matching
 */
export function matchedWeight(tree, top, matching, weights = tree.total) {
  let weight = 0;
  for (let node = top; node < tree.end[top];) {
    const isMatch = matching[tree.function[node]];
    if (isMatch) weight += weights[node];
    node = isMatch ? tree.end[node] : node + 1;
  }
  return weight;
}
