// Merges two call trees into one that has the weights of both.

import { Tree } from "./tree.js";

/**
 * @param {Tree} current @param {Tree} base
 * @param {number} factor Brings the baseline's weights to the scale of the current ones.
 */
export function difference(current, base, factor) {
  const { functions, ids } = mergeFunctions([current, base]);
  /** @type {Required<Omit<import("./tree.js").Columns, "styles">>} */
  const merged = { functions, depth: [], function: [], own: [], baseOwn: [], inlined: [] };
  // Both trees list their paths in the same order, so this is the merging of two sorted lists. Of the two
  // next nodes the deeper comes first; at one depth they have the same caller, and their names decide.
  for (let ours = 0, theirs = 0; ours < current.size || theirs < base.size;) {
    const [ourId, theirId] = [ids[0][current.function[ours]], ids[1][base.function[theirs]]];
    const order = (base.depth[theirs] ?? -1) - (current.depth[ours] ?? -1) || ourId - theirId;
    merged.depth.push(order <= 0 ? current.depth[ours] : base.depth[theirs]);
    merged.function.push(order <= 0 ? ourId : theirId);
    merged.inlined.push(order <= 0 ? current.inlined[ours] : base.inlined[theirs]);
    merged.own.push(order <= 0 ? current.own[ours++] : 0);
    merged.baseOwn.push(order >= 0 ? base.own[theirs++] * factor : 0);
  }
  return new Tree(merged);
}

/**
 * The functions of all trees in the daemon's order, and where those of each tree went.
 * @param {Tree[]} trees
 */
function mergeFunctions(trees) {
  const keyOf = (/** @type {[string, string]} */ [name, kind]) => `${name}\0${kind}`;
  const distinct = new Map(trees.flatMap((tree) => tree.functions.map((it) => [keyOf(it), it])));
  const sorted = [...distinct].sort(([one], [other]) => byCodePoints(one, other));
  const places = new Map(sorted.map(([key], place) => [key, place]));
  return {
    functions: sorted.map(([, it]) => it),
    ids: trees.map((tree) => tree.functions.map((it) => places.get(keyOf(it)) ?? 0)),
  };
}

/**
 * Rust's order of strings, from which `<` departs beyond U+FFFF.
 * @param {string} one
 * @param {string} other
 */
function byCodePoints(one, other) {
  let at = 0;
  while (at < one.length && one.charCodeAt(at) === other.charCodeAt(at)) at++;
  return (one.codePointAt(at) ?? -1) - (other.codePointAt(at) ?? -1);
}
