// A call tree in flat arrays, as `formats/tree.rs` sends it. A node is an index, and its subtree is the run
// of nodes up to its `end`. Nothing here recurses, so depth costs nothing.

import { learnKinds } from "./catalog.js";

/**
 * @typedef {object} Columns
 * @property {[name: string, kind: string][]} functions
 * @property {Record<string, import("./catalog.js").Kind>} [styles] Of the kinds that are languages.
 * @property {number[]} depth
 * @property {number[]} function An index into `functions`.
 * @property {number[]} own The weight of the stacks that end here.
 * @property {number[]} inlined
 * @property {number[]} [baseOwn] In a difference: the baseline's `own`, scaled to compare.
 * @property {number[]} [significant] In a difference: 1 if the totals differ by more than sampling noise.
 */

let treesMade = 0;

export class Tree {
  /** @type {Float64Array | undefined} */
  #keys;

  /** @param {Columns} columns */
  constructor(columns) {
    learnKinds(columns.styles ?? {});
    this.id = ++treesMade;
    this.functions = columns.functions;
    this.depth = columns.depth;
    this.function = columns.function;
    this.own = columns.own;
    this.inlined = columns.inlined;
    this.baseOwn = columns.baseOwn;
    this.significant = columns.significant;
    this.size = this.depth.length;

    this.parent = new Int32Array(this.size);
    const path = [-1];
    for (let node = 0; node < this.size; node++) {
      this.parent[node] = path[this.depth[node]];
      path[this.depth[node] + 1] = node;
    }
    this.end = new Int32Array(this.size);
    for (let node = this.size - 1; node >= 0; node--) {
      this.end[node] ||= node + 1;
      if (node) this.end[this.parent[node]] ||= this.end[node];
    }
    this.total = this.#sum(this.own);
    this.baseTotal = this.baseOwn && this.#sum(this.baseOwn);
  }

  /** @param {number[]} own */
  #sum(own) {
    const total = Float64Array.from(own);
    for (let node = this.size - 1; node > 0; node--) total[this.parent[node]] += total[node];
    return total;
  }

  /** @param {number} node */
  name(node) {
    return this.functions[this.function[node]][0];
  }

  /** @param {number} node */
  kind(node) {
    return this.functions[this.function[node]][1];
  }

  /** A difference draws both sides, so that what has gone shows too. @param {number} node */
  width(node) {
    return this.total[node] + (this.baseTotal?.[node] ?? 0);
  }

  /** In a difference: its total over the baseline's. @param {number} node */
  factor(node) {
    return this.total[node] / (this.baseTotal?.[node] ?? NaN);
  }

  /** @param {number} node */
  isSignificant(node) {
    return this.significant?.[node] === 1;
  }

  /** @param {number} node */
  *callees(node) {
    for (let callee = node + 1; callee < this.end[node]; callee = this.end[callee]) yield callee;
  }

  /** A short name for the path to a node, which is the same in every tree. @param {number} node */
  keyOf(node) {
    return node ? this.#allKeys()[node].toString(36) : "";
  }

  /** The node of a key, or -1. @param {string} key */
  find(key) {
    return key ? this.#allKeys().indexOf(parseInt(key, 36)) : 0;
  }

  /** Two hashes of each path, which together fill the 53 bits of a number. */
  #allKeys() {
    if (this.#keys) return this.#keys;
    const [high, low] = [0x9e3779b1, 0x85ebca6b].map((factor) => {
      const ofFunction = this.functions.map(([name, kind]) => hash(`${kind} ${name}`, factor));
      const ofPath = new Uint32Array(this.size);
      for (let node = 1; node < this.size; node++) {
        ofPath[node] = mix(ofPath[this.parent[node]], ofFunction[this.function[node]], factor);
      }
      return ofPath;
    });
    return (this.#keys = new Float64Array(this.size).map(
      (_, node) => high[node] * 2 ** 21 + (low[node] >>> 11),
    ));
  }
}

/** @param {number} state @param {number} input @param {number} factor */
function mix(state, input, factor) {
  const product = Math.imul(state ^ input, factor);
  return (product ^ (product >>> 15)) >>> 0;
}

/** @param {string} text */
export function hash(text, factor = 0x9e3779b1) {
  let state = 1;
  for (let at = 0; at < text.length; at++) state = mix(state, text.charCodeAt(at), factor);
  return state;
}
