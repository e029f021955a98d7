// The lists of processes, functions and threads, and what stands in their place when there are none.

import assert from "node:assert/strict";

import { assertNear, pageTest, shares } from "./support/browser.js";
import { daemon, deep, first, idle, jvm, second, shop, worker } from "./support/scene.js";

const choices = (tab) => tab.page.locator("#choices b").allInnerTexts();
const roots = async (tab) =>
  (await tab.frames()).map((it) => it.name).filter((it) => ["shop", "deep"].includes(it));

pageTest("services are listed by CPU, and choosing one narrows the graph and the processes", async (tab) => {
  await tab.open(daemon.url);
  const services = await choices(tab);
  assert.ok(services.includes("storefront") && services.indexOf("storefront") < services.indexOf("batch"));
  assert.deepEqual(await roots(tab), ["deep", "shop"]);
  await tab.click('#choices [name="batch"]');
  assert.match(await tab.text('#choices [aria-pressed="true"]'), /^batch[^]*2 processes/);
  assert.deepEqual(await roots(tab), ["deep"]);

  await tab.select("by", "pid");
  assert.deepEqual(await choices(tab), ["deep", "idle"]);
  assert.match(await tab.text("#choices small"), new RegExp(`^pid ${deep.pid} · batch`));
  await tab.click('#chips [name="service"]');
  await tab.page.fill("#narrow", "storefront");
  assert.deepEqual(await choices(tab), ["shop"]);
});

pageTest("a service keeps its colour when it is chosen", async (tab) => {
  const colours = (selector, property) =>
    tab.page.$$eval(selector, (all, name) => all.map((it) => getComputedStyle(it)[name]), property);
  await tab.open(daemon.url);
  const meters = await colours("#choices .meter", "backgroundColor");
  await tab.click("#choices button >> nth=2");
  assert.deepEqual(await colours('#bars path:not([d=""])', "fill"), [meters[2]]);
  assert.deepEqual(await colours("#choices .meter", "backgroundColor"), meters);
  assert.notEqual(meters[2], meters[0]);
});

pageTest("the list agrees with the graph about a process that changed its labels", async (tab) => {
  await tab.open(daemon.url, { search: "/./" });
  const milliseconds = (text) => Number(/(\d+) ms/.exec(text)[1]);
  for (const [service, spent] of [
    ["before", 600],
    ["after", 200],
  ]) {
    await tab.click(`#choices [name="${service}"]`);
    const listed = milliseconds(await tab.text(`#choices [name="${service}"] .number`));
    assertNear(listed, milliseconds(await tab.text("#matched")), 2);
    assertNear(listed / spent, 1, 0.3);
  }
});

pageTest("threads are ranked by their CPU time in the range", async (tab) => {
  await tab.open(daemon.url, { pid: worker.pid, tab: "threads" });
  assert.equal((await tab.rows())[0][1], "early");
  await tab.open(daemon.url, { pid: worker.pid, tab: "threads", ...second });
  const rows = await tab.rows();
  assert.deepEqual([rows[0][1], rows.find((row) => row[1] === "early")[0]], ["late", "0"]);
});

pageTest("functions are listed by self time, and sort and lead to the graph", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, ...first, tab: "functions" });
  assert.equal((await tab.rows())[0][2], "spin");
  await tab.click('[name="sort Total"]');
  const rows = (await tab.rows()).filter((row) => ["main", "heavy", "light"].includes(row[2]));
  [1, 0.7, 0.3].forEach((expected, at) => assertNear(shares(rows[at][1])[0], expected));
  await tab.click('td button:text-is("light")');
  await tab.click("#subject button");
  assert.deepEqual(await tab.page.locator("#frames .match").allTextContents(), ["light"]);

  // It is on each stack 201 times.
  await tab.open(daemon.url, { pid: deep.pid, tab: "functions", search: '"ping"' });
  assertNear(shares((await tab.rows())[0][1])[0], 1);
});

pageTest(
  "threads show their names, creators and creating stacks, and are counted by the other types",
  async (tab) => {
    await tab.open(daemon.url, { pid: jvm.pid, tab: "threads", search: "long-name" });
    const rows = await tab.rows();
    assert.equal(rows.length, 100);
    assert.ok(rows.every((row) => row[2] === "java" && /^main \(\d+\)$/.test(row[8])));
    const assertWideStack = async (panel) => {
      const { width } = await tab.page.locator(`${panel} .stack li:text-is("Starter.leak")`).boundingBox();
      assert.ok(width > 900);
    };
    await tab.click("td [aria-expanded] >> nth=0");
    await assertWideStack("#threads");
    await tab.click("td button >> nth=0");
    assert.deepEqual(await tab.view(), { pid: `${jvm.pid}`, tid: rows[0][4] });
    await tab.open(tab.page.url());
    assert.equal(
      await tab.text("#thread summary"),
      `${rows[0][1]} is a thread of process ${jvm.pid}, created by ${rows[0][8]}`,
    );
    assert.ok((await tab.text('#chips [name="tid"]')).includes(rows[0][1]));
    await tab.click("#thread summary");
    await assertWideStack("#thread");

    await tab.open(daemon.url, { pid: jvm.pid, search: "Starter." });
    await tab.select("type", "threadcreate");
    assert.match(await tab.text("#matched"), / 500 threads$/);
    await tab.select("type", "alive");
    assert.match(await tab.text("#matched"), / 100 threads$/);

    await tab.open(daemon.url, { pid: shop.pid });
    await tab.select("group", "creator");
    assertNear((await tab.frame("[no creator seen]")).share, 1, 0.001);
  },
);

pageTest("the page is loading from the first, and while it asks where history ends", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid });
  const held = new Promise((resolve) => void tab.page.route(/\/history$/, resolve));
  await tab.page.reload();
  assert.equal(await tab.page.getAttribute("#flame", "aria-busy"), "true");
  assert.equal((await tab.text("#flame")).trim(), "Loading…");
  await (await held).continue();
  await tab.settled();
  await tab.frame("shop");
});

pageTest("nothing to show, a wait and a refusal each get a sentence", async (tab) => {
  await tab.open(daemon.url, { pid: idle.pid, ...second, by: "pod" });
  assert.match(await tab.text("#flame"), /^No samples/);
  await tab.open(daemon.url, { tab: "threads", type: "constructor", from: "x", zoom: "?", base: "%" });
  assert.match(await tab.text("#threads"), /^Choose a service or a process/);
  await tab.open(daemon.url, { pid: "none" });
  assert.match(await tab.text("#flame"), /^`pid` cannot be "none"/);

  const held = new Promise((resolve) => void tab.page.route(/page\/tree/, resolve));
  await tab.page.click('#chips [name="pid"]');
  assert.equal((await tab.text("#flame")).trim(), "Loading…");
  await (await held).continue();
  await tab.settled();
  await tab.frame("shop");
});
