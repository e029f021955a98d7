// The timeline, links and downloads.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";

import { FOLDED, download, foldedCount, openTimeline } from "./support/actions.js";
import { assertNear, pageTest } from "./support/browser.js";
import { eventually, phase, serve, start } from "./support/daemon.js";
import { daemon, first, second, shop, spare } from "./support/scene.js";

pageTest("dragging on the timeline chooses that range, and with Shift the baseline", async (tab) => {
  const drag = await openTimeline(tab, daemon.url, { pid: shop.pid, scale: "share" });
  assertNear((await tab.frame("heavy")).share, 0.45);
  await drag(second);
  assert.deepEqual(await tab.view(), {
    pid: `${shop.pid}`,
    from: `${second.from}`,
    until: `${second.until}`,
    scale: "share",
  });
  assertNear((await tab.frame("heavy")).share, 0.2);
  assert.ok((await tab.text("#summary")).includes(await tab.text("#chips .chosen b")));

  await tab.page.keyboard.down("Shift");
  await drag(first);
  await tab.page.keyboard.up("Shift");
  const [heavy, light] = [await tab.frame("heavy"), await tab.frame("light")];
  assert.ok(heavy.blue > heavy.red + 50 && light.red > light.blue + 50);
  assert.ok(await tab.page.isVisible("#base-range"));

  await tab.press("ArrowLeft");
  const moved = await tab.view();
  assert.ok(moved.from < second.from && moved.until - moved.from === second.until - second.from);
});

test("the series add up to the CPU time that was spent", async () => {
  const series = await (await fetch(`${daemon.url}series?pid=${shop.pid}&by=comm&step=1s`)).json();
  assert.deepEqual(
    series.map((it) => it.labels),
    [{ comm: "shop" }],
  );
  const points = series[0].points.filter((it) => Date.parse(it.from) >= second.from);
  assertNear(
    points.reduce((sum, it) => sum + it.cpu_seconds, 0),
    1,
    0.2,
  );
});

pageTest("until a refresh, the profile and the list cover the timeline that is drawn", async (tab) => {
  const drag = await openTimeline(tab, daemon.url, { service: "spare" });
  await drag(second);
  // The work must fall in a later second of history than the timeline's last.
  await phase(() => {});
  await spare.ask("0.2 0 0");
  await tab.click('#chips [name="range"]');
  assert.match(await tab.text("#flame"), /^No samples/);
  assert.equal(await tab.text('#choices [name="spare"] .number'), "0");
  await tab.press("r");
  assertNear((await tab.frame("heavy")).share, 1, 0.15);
});

pageTest("a copied link has its times fixed", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid });
  await tab.click("#link");
  await tab.page.getByText("Copied").waitFor();
  const copied = await tab.page.evaluate(() => navigator.clipboard.readText());
  const { from, until } = await tab.view();
  assert.ok(copied === tab.page.url() && from < first.until && until >= second.until);
});

pageTest("every format downloads, for the range in view", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, ...first });
  const files = {};
  for (let at = 0; at < 5; at++) {
    const { name, bytes } = await download(tab, at);
    files[/(\.pb)?\.\w+$/.exec(name)[0]] = bytes;
  }
  assert.ok(gunzipSync(files[".pb.gz"]).includes("heavy"));
  assert.match(`${files[".svg"]}`, /<svg[^]*heavy/);
  assert.match(`${files[".txt"]}`, /^CPU profile[^]*heavy/);
  assert.ok(JSON.parse(files[".json"]).shared.frames.some((it) => it.name === "heavy"));
  assertNear(foldedCount(files[".folded"], ";heavy") / foldedCount(files[".folded"]), 0.7);
});

pageTest("downloads of other samples have other names", async (tab) => {
  const names = [];
  for (const view of [{ service: "storefront", ...first }, { service: "storefront", ...second }, first]) {
    await tab.open(daemon.url, view);
    names.push((await download(tab, FOLDED)).name);
  }
  assert.equal(new Set(names).size, 3, `${names}`);
  assert.match(names[0], /storefront/);
});

pageTest("lost time is hatched on the timeline with its reason, not taken for a lull", async (tab) => {
  const target = start("./shop");
  await target.ask("0 0 0");
  const stalled = await serve([target], "--frequency", "9973");
  process.kill(stalled.pid, "SIGSTOP");
  await target.ask("3 0 800");
  process.kill(stalled.pid, "SIGCONT");
  await eventually(async () => {
    await tab.open(stalled.url, { window: "5m" });
    assert.match(await tab.text("#gaps"), /\d s lost/);
  });
  const [mark, plot] = await Promise.all(
    ['.missing:has-text(" s lost")', "#plot"].map((it) => tab.page.locator(it).first().boundingBox()),
  );
  assert.ok(mark.width > plot.width / 20 && mark.x >= plot.x, JSON.stringify([mark, plot]));
  assert.match(await tab.text("#earlier"), /^No data for [\d.]+ s before history \(not running\)$/);
  assert.match(await tab.text("#summary"), /This profile is incomplete[^]*Missing[^]* s lost/);
  await stalled.stop();
});

pageTest("an idle parent points to its descendants, and one click adds them", async (tab) => {
  const parent = start("sh", ["-c", "./shop; true"]);
  await parent.ask("0 0 0");
  const watching = await serve([parent], "--frequency", "499");
  await parent.ask("0.3 0 0");
  await tab.open(watching.url, { pid: parent.pid });
  assert.match(await tab.text("#flame"), /^No samples\. Descendants: .* have \d+/);
  await tab.click('#chips button:text("Add its descendants")');
  assertNear((await tab.frame("heavy")).share, 1, 0.15);
  await watching.stop();
});
