// The sums behind the page, on trees whose answers are exact.

import assert from "node:assert/strict";
import { test } from "node:test";

import { outline, zoomThatShows } from "../scripts/outline.js";
import { Tree } from "../scripts/tree.js";
import { frameNamed, pageTest } from "./support/browser.js";
import { largeTree } from "./support/large.js";
import { daemon } from "./support/scene.js";

/** From each node's depth, name and own weight. */
function columnsOf(...nodes) {
  const names = [...new Set(nodes.map(([, name]) => name))].sort((a, b) =>
    Buffer.from(a).compare(Buffer.from(b)),
  );
  return {
    functions: names.map((name) => [name, "native"]),
    depth: nodes.map(([depth]) => depth),
    function: nodes.map(([, name]) => names.indexOf(name)),
    own: nodes.map(([, , own]) => own ?? 0),
    inlined: nodes.map(() => 0),
  };
}

const treeOf = (...nodes) => new Tree(columnsOf(...nodes));

test("a path has the same key in every tree", () => {
  const one = treeOf([0, "all"], [1, "a", 1], [2, "c", 2], [1, "c", 3]);
  const other = treeOf([0, "all"], [1, "a"], [2, "b", 5], [2, "c", 6]);
  assert.deepEqual([other.find(one.keyOf(2)), other.find(one.keyOf(3))], [3, -1]);
});

test("the zoom changes only for a frame that it does not show well", () => {
  const tree = treeOf([0, "all"], [1, "a", 90], [1, "b", 9], [2, "c", 1]);
  const zooms = [
    [2, 0],
    [3, 0],
    [3, 3],
    [1, 2],
  ].map(([node, top]) => zoomThatShows(tree, node, top));
  assert.deepEqual(zooms, [0, 2, 3, 0]);
});

test("callees are in the order of their names, or widest first", () => {
  const tree = treeOf([0, "all"], [1, "a", 1], [1, "b", 3], [1, "c", 2]);
  const names = (options) =>
    outline(tree, 0, options)
      .map((it) => tree.name(it.node))
      .join(" ");
  assert.deepEqual([names({}), names({ widestFirst: true })], ["all a b c", "all b c a"]);
});

test("direct recursion is one frame, until it narrows", () => {
  const calls = Array.from({ length: 3000 }, (_, at) => [at + 1, "f", at === 1999 ? 1 : 0]);
  const frames = outline(treeOf([0, "all"], ...calls, [3001, "leaf", 1]), 0);
  assert.deepEqual(
    frames.map((it) => [it.calls, it.uncovered]),
    [
      [1, 0],
      [2000, 0.5],
      [1000, 0],
      [1, 0.5],
    ],
  );
});

/** Has the page get `columns` in place of the daemon's tree. */
async function standIn(tab, columns) {
  await tab.page.route(/page\/tree/, async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, json: { ...(await response.json()), ...columns } });
  });
}

pageTest("a large profile draws few frames, and its search counts them all", async (tab) => {
  const large = largeTree();
  await standIn(tab, large);
  const tree = new Tree(large);
  const rare = new Set(large.function.flatMap((id, node) => (id === 2001 ? [tree.end[node]] : []))).size;
  await tab.open(daemon.url, { zoom: tree.keyOf(3000), search: '"function_02000"' });
  assert.equal(await tab.page.locator("#frames rect").count(), 6 + 10 + 100 + 1000);
  assert.match(await tab.text("#matched"), new RegExp(`match, ${rare * 10} ms$`));
  await tab.click(frameNamed("function_00012"));
  assert.equal(await tab.page.locator("#frames rect").count(), 6 + 10 + 100 + 1000);
  assert.match(await tab.text("#unzoom"), /function_00012/);
});

pageTest("the densest graph is within the daemon's limits", async (tab) => {
  const callers = Array.from({ length: 240 }, (_, at) => [at, `caller ${at}`]);
  const branch = (_, at) =>
    [0, 1, 2, 3].map((level) => [240 + level, `f${1000 + at}.${level}`, level === 3 ? 1 : 0]);
  await standIn(tab, columnsOf(...callers, ...Array.from({ length: 1440 }, branch).flat()));
  await tab.open(daemon.url);
  assert.equal(await tab.page.locator("#frames rect").count(), 6000);
});
