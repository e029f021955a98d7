// Comparisons with a baseline.

import assert from "node:assert/strict";

import { download, record } from "./support/actions.js";
import { assertNear, frameNamed, pageTest, shares } from "./support/browser.js";
import { daemon, first, idle, second, shop } from "./support/scene.js";

const isRed = ({ red, blue }) => red > blue + 40;
const isBlue = ({ red, blue }) => blue > red + 40;
const isGrey = ({ red, blue }) => Math.abs(red - blue) < 10;
/** The view's `base`. */
const baseline = (view) => `${new URLSearchParams(view)}`;

/** Compares version 2 of `api` with version 1, as a user would. */
async function compareVersions(tab) {
  await tab.open(daemon.url, { service: "api", by: "version" });
  await tab.click('#choices [name="1"]');
  await tab.click("#compare");
  await tab.click('#choices [name="2"]');
}

pageTest("after a rollout, each version's time is divided by how long it ran", async (tab) => {
  await compareVersions(tab);
  // Time in which samples were lost does not count, so each side may state less than its process's life.
  const summary = await tab.text("#summary");
  const lived = [/Baseline lived ([\d.]+) s/, /Lived ([\d.]+) s/].map((it) => Number(it.exec(summary)[1]));
  for (const [at, seconds] of lived.entries()) {
    const [api] = await (await fetch(`${daemon.url}processes?service=api&version=${at + 1}`)).json();
    assert.ok(seconds * 1e3 <= Date.parse(api.ended_at) - Date.parse(api.started_at) + 10, summary);
  }
  assert.ok(isRed(await tab.frame("heavy")));
  await tab.press("2");
  const rows = (await tab.rows()).filter((row) => ["heavy", "light"].includes(row[3]));
  assert.equal(rows[0][3], "heavy");
  assertNear(parseFloat(rows[0][0]) / ((3 * lived[0]) / lived[1]), 1, 0.25);
});

pageTest(
  "programs of other names are one tree, with factors, and grey where nothing changed",
  async (tab) => {
    await compareVersions(tab);
    await tab.select("scale", "seconds");
    const frames = await tab.frames();
    assert.equal(frames.filter((it) => it.name === "main").length, 1);
    assert.ok(isRed(await tab.frame("heavy")) && isGrey(await tab.frame("light")));
    assertNear(parseFloat(await tab.text("#verdict b")), 2, 0.4);
    await tab.page.hover(frameNamed("heavy"));
    assertNear(Number(/Change\s+(\d\.\d) times/.exec(await tab.text("#tooltip"))[1]), 3, 0.7);

    await tab.press("2");
    const rows = await tab.rows();
    assert.match(rows[0][0], /^\d\.\d times$/);
    assert.equal(rows.find((row) => row[3] === "light")[0], "within noise");
    await tab.select("scale", "cores");
    assert.doesNotMatch((await tab.rows()).flatMap((row) => row.slice(0, 3)).join(), /\.\d{4}|\de-/);
    assert.match(`${(await download(tab, 0)).bytes}`, /heavy/);
  },
);

pageTest("a difference states both sides, and is restored by the address", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, ...first, tab: "functions", search: '"heavy"' });
  await tab.click("#compare");
  await tab.open(daemon.url, { ...(await tab.view()), ...second, scale: "share" });
  const [[change, , total]] = await tab.rows();
  assertNear(parseFloat(change), 0.2 / 0.7, 0.12);
  [0.7, 0.2].forEach((expected, at) => assertNear(shares(total)[at], expected, 0.1));

  await tab.select("scale", "cores");
  const rates = (await tab.rows())[0][2].split("→").map(parseFloat);
  assertNear((rates[0] * (first.until - first.from)) / 1e3, 0.7, 0.15);
  assertNear((rates[1] * (second.until - second.from)) / 1e3, 0.2, 0.1);
});

pageTest("a baseline keeps its own filters, and what has gone is still drawn", async (tab) => {
  await tab.open(daemon.url, { service: "before", scale: "share" });
  await tab.click("#compare");
  await tab.click('#choices [name="storefront"]');
  assert.ok(isBlue(await tab.frame("burn (worker.py)")) && isRed(await tab.frame("heavy")));
  await tab.page.hover(frameNamed("burn"));
  assert.match(await tab.text("#tooltip"), /Change\s+gone/);
});

pageTest("a baseline that is empty, expired or of another type gets a message", async (tab) => {
  const hourAgo = { from: first.from - 3600e3, until: first.until - 3600e3 };
  for (const base of [{ pid: idle.pid, ...second }, hourAgo, { id: "0".repeat(32), ...first }]) {
    await tab.open(daemon.url, { pid: shop.pid, ...second, base: baseline({ pid: shop.pid, ...base }) });
    assert.match(await tab.text("#flame .notice p"), /baseline/i, baseline(base));
    assert.ok(!(await tab.page.isVisible("#frames")));
  }
  await tab.click('#flame button:text("Remove the baseline")');
  assertNear((await tab.frame("heavy")).share, 0.2);

  await tab.click("#compare");
  await tab.select("type", "wall");
  await record(tab);
  assert.match(await tab.text("#flame"), /^The baseline is of the type “CPU”, and this is “Wall/);
});
