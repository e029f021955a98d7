// From a profile to an answer: callers and callees, lines, the inverted graph, languages and the next match.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { assertNear, frameNamed, pageTest, shares } from "./support/browser.js";
import { daemon, deep, first, jvm, shop } from "./support/scene.js";

const seventyThirty = { pid: shop.pid, ...first };

/** The number of the line of a workload that has `code`. */
const lineOf = (file, code) =>
  1 +
  readFileSync(new URL(`../../tests/workloads/${file}`, import.meta.url), "utf8")
    .split("\n")
    .findIndex((line) => line.includes(code));

/** Asserts the first names of a table of calls, and their shares. */
async function assertCalls(tab, table, expected) {
  const rows = (await tab.rows(table)).slice(0, Object.keys(expected).length);
  assert.deepEqual(
    rows.map((row) => row.at(-1)),
    Object.keys(expected),
  );
  Object.values(expected).forEach((share, at) => assertNear(shares(rows[at][0])[0], share));
}

pageTest("one view has a function's callers, callees and lines, and each leads on", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  await tab.page.click(frameNamed("spin"), { button: "right" });
  await tab.settled();
  assert.equal(await tab.text("#subject h2"), "spin");
  await assertCalls(tab, "#caller-rows", { helper: 0.7, light: 0.3 });
  assert.equal((await tab.rows("#own-lines"))[0][2], `spin.h:${lineOf("spin.h", "volatile int turn")}`);

  await tab.click('#caller-rows [name="light"]');
  await tab.click('#caller-rows [name="ping"]');
  await assertCalls(tab, "#callee-rows", { heavy: 0.7, light: 0.3 });
  await tab.open(tab.page.url());
  await assertCalls(tab, "#caller-rows", { main: 1 });

  // It is 400 calls down, below the graph's last row.
  await tab.open(daemon.url, { pid: deep.pid, search: "spi" });
  await tab.press("3");
  assert.deepEqual((await tab.rows("#caller-rows")).map((row) => row[1]).sort(), ["heavy", "light"]);
});

pageTest("a kernel function has callers too", async (tab) => {
  await tab.open(daemon.url, { pid: jvm.pid, tab: "functions", search: '"do_syscall_64"' });
  await tab.click("#function-rows td button");
  assert.equal(await tab.text("#subject h2"), "do_syscall_64");
  assert.match((await tab.rows("#caller-rows"))[0][1], /^entry_SYSCALL_64/);
});

pageTest("time is listed by line", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  await tab.press("4");
  assert.deepEqual((await tab.rows())[0].slice(2), [
    `spin.h:${lineOf("spin.h", "volatile int turn")}`,
    "spin",
  ]);
  await tab.page.fill("#search", `page.c:${lineOf("page.c", "light(in_light)")}`);
  const [[, total, , name]] = await tab.rows();
  assert.equal(name, "ping");
  assertNear(shares(total)[0], 0.3);
});

pageTest("the inverted graph starts from the function that ran", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  await tab.click("#invert");
  const [spin, helper, light] = await Promise.all(["spin", "helper", "light"].map((it) => tab.frame(it)));
  // Some of its time is spent in reading the clock.
  assertNear(spin.share, 1, 0.25);
  assertNear(helper.share / spin.share, 0.7);
  assert.ok(spin.top < helper.top && helper.top === light.top);
  await tab.press("i");
  assert.ok((await tab.frame("spin")).top > (await tab.frame("light")).top);
});

pageTest("a filter by language leaves only its frames, in the graph and the tables", async (tab) => {
  await tab.open(daemon.url, { pid: jvm.pid, type: "threadcreate" });
  const choose = async (label) => {
    await tab.page.selectOption("#language", { label });
    await tab.settled();
    return (await tab.frames()).map((it) => it.name);
  };
  const java = await choose("Only Java");
  assert.ok(java.includes("Starter.main") && !java.includes("JVM_StartThread"));
  const native = await choose("Only Native");
  assert.ok(!native.includes("Starter.main") && native.includes("JVM_StartThread"));
  await tab.press("2");
  const kinds = new Set((await tab.rows()).map((row) => row[3]));
  assert.ok(kinds.has("Native") && !kinds.has("Java"));
});

pageTest("the next match scrolls into view, however deep, and wherever the zoom is", async (tab) => {
  const assertInView = async (name, position) => {
    assert.equal(await tab.page.textContent("#frames .cursor"), name);
    assert.equal(await tab.text("#position"), position);
    const [frame, area] = await Promise.all(
      ["#frames .cursor rect", "#frames"].map((it) => tab.page.locator(it).boundingBox()),
    );
    assert.ok(frame.y >= area.y && frame.y + frame.height <= area.y + area.height + 1);
  };
  await tab.open(daemon.url, { pid: deep.pid, search: '"heavy"' });
  await tab.press("/", "Enter");
  await assertInView("heavy", "1 of 1");

  await tab.open(daemon.url, { ...seventyThirty, search: "/^(heavy|light)$/" });
  await tab.click(frameNamed("light"));
  await tab.click("#next");
  await assertInView("heavy", "1 of 2");
  await tab.press("n");
  await assertInView("light", "2 of 2");
  await tab.press("N");
  await assertInView("heavy", "1 of 2");
});

pageTest("a search says where its matches are, and what is wrong with a pattern", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  await tab.click(frameNamed("light"));
  const found = async (search) => (await tab.page.fill("#search", search), tab.text("#matched"));
  assert.match(await found("heavy"), /match, .* · all outside the zoom$/);
  const [whole, inZoom] = shares(await found('"main"'));
  assertNear(whole, 1);
  assertNear(inZoom, 0.3);
  assert.equal(await found("nowhere"), "No match");
  assert.equal(await found("/(heavy/"), "Bad pattern: unterminated group");
  await tab.click('#tabs [name="functions"]');
  assert.equal(await tab.text("#functions .notice"), "Bad pattern: unterminated group.");
});
