// Recordings of the time to come.

import assert from "node:assert/strict";

import { FOLDED, download, foldedCount, record, startRecording } from "./support/actions.js";
import { assertNear, pageTest } from "./support/browser.js";
import { eventually, serve, sh, start } from "./support/daemon.js";
import { daemon, first, idle, jvm, shop, spare } from "./support/scene.js";

/** Keeps `spare` in `light` while `action` runs. */
async function whileBusy(action) {
  let isBusy = true;
  const work = (async () => {
    while (isBusy) await spare.ask("0 0.05 0");
  })();
  await action().finally(() => (isBusy = false));
  await work;
}

pageTest("a refused recording says why", async (tab) => {
  await tab.open(daemon.url, { pid: spare.pid });
  await startRecording(tab, { frequency: "999999" });
  await eventually(async () => assert.match(await tab.text("#recording"), /failed.*frequency/));
});

pageTest("a recording at another rate is what a download, a reload and its link show", async (tab) => {
  await tab.open(daemon.url, { pid: spare.pid });
  await whileBusy(() => record(tab, { frequency: "1999" }));
  assertNear((await tab.frame("light")).share, 1, 0.15);
  const summary = await tab.text("#summary");
  const samples = Number(/Samples (\d+) taken/.exec(summary)[1]);
  // At history's rate, the count would be a quarter.
  assert.ok(foldedCount((await download(tab, FOLDED)).bytes) > 0.7 * samples);

  await tab.page.reload();
  await tab.settled();
  assert.equal(await tab.text("#summary"), summary);
  await tab.click("#link");
  await tab.page.getByText("Copied").waitFor();
  await tab.open(await tab.page.evaluate(() => navigator.clipboard.readText()));
  assert.equal(await tab.text("#summary"), summary);
});

pageTest("a wall-clock recording is regrouped, filtered, tabulated, reloaded and downloaded", async (tab) => {
  await tab.open(daemon.url, { service: "batch", by: "pid", type: "wall" });
  assert.match(await tab.text("#flame"), /record one/);
  await record(tab);
  const { id } = await tab.view();
  assertNear((await tab.frame("idle")).share, 0.5);

  await tab.click(`#choices [name="${idle.pid}"]`);
  assertNear((await tab.frame("idle")).share, 1, 0.001);
  await tab.select("group", "none");
  assert.ok(!(await tab.frames()).some((it) => it.name === "idle"));
  await tab.select("type", "running");
  assert.match(await tab.text("#flame"), /^No samples/);
  await tab.select("type", "cpu");
  await tab.select("type", "wall");
  await tab.page.reload();
  await tab.settled();
  for (const name of ["main", "[blocked]"]) assertNear((await tab.frame(name)).share, 1);
  const { bytes } = await download(tab, FOLDED);
  assert.equal(foldedCount(bytes, "[blocked]") / foldedCount(bytes), 1);
  await tab.press("2");
  assert.ok((await tab.rows()).some((row) => row[2] === "main"));
  assert.equal((await tab.view()).id, id);

  await tab.click('#chips [name="service"]');
  assert.match(await tab.text('#chips [name="recording"]'), /only of service batch/);
});

pageTest("an off-CPU recording shows where a process waits, and an expired one says so", async (tab) => {
  await tab.open(daemon.url, { pid: idle.pid, type: "offcpu" });
  await record(tab);
  assert.match(await tab.text("#summary"), /[\d.]+ s blocked/);
  for (const name of ["main", "[blocked]"]) assertNear((await tab.frame(name)).share, 1);
  const view = await tab.view();
  await tab.open(daemon.url, { ...view, id: view.id.replace(/^./, (it) => (it === "1" ? "2" : "1")) });
  assert.match(await tab.text("#flame .bad"), /15 minutes|expired/);
});

pageTest("two recordings are compared", async (tab) => {
  await tab.open(daemon.url, { pid: idle.pid, type: "wall" });
  await record(tab);
  await tab.click("#compare");
  await tab.click('#chips [name="recording"]');
  await record(tab);
  // Its one thread waits throughout both.
  const threads = /([\d.]+) → ([\d.]+) threads/.exec(await tab.text("#verdict")).slice(1);
  for (const side of threads) assertNear(Number(side), 1, 0.2);
});

pageTest("the view stays if it was changed during a recording, which is then offered", async (tab) => {
  await tab.open(daemon.url, { pid: jvm.pid, type: "wall" });
  const held = new Promise((resolve) => void tab.page.route(/seconds=/, resolve));
  await startRecording(tab);
  await tab.page.evaluate(
    (hash) => (location.hash = hash),
    `${new URLSearchParams({ pid: shop.pid, ...first })}`,
  );
  await eventually(() => tab.frame("heavy"));
  const view = await tab.view();
  await (await held).continue();
  await tab.page.locator('#recording button:text("Show it")').waitFor();
  assert.deepEqual(await tab.view(), view);
  await tab.click('#recording button:text("Show it")');
  assert.match(await tab.text("#summary"), /s blocked/);
});

pageTest("a recording that the daemon could not keep is still drawn, with a warning", async (tab) => {
  await tab.open(daemon.url, { pid: idle.pid, type: "wall", group: "thread" });
  await tab.page.route(/seconds=/, async (route) => {
    const response = await route.fetch();
    const headers = Object.entries(response.headers()).filter(([name]) => name !== "x-profile-id");
    await route.fulfill({ response, headers: Object.fromEntries(headers) });
  });
  await record(tab);
  assertNear((await tab.frame("[blocked]")).share, 1);
  assert.match(await tab.text("#recording"), /no memory to keep/);
});

pageTest("page faults and context switches need a recording, and are shown as counts", async (tab) => {
  sh('gcc -O2 -pthread -o events "$W/events.c"');
  for (const type of ["page-faults", "context-switches"]) {
    const target = start("./events");
    await target.ask(`${type} 0.001`);
    const own = await serve([target]);
    target.ask(`${type} 1000`).catch(() => {});
    await tab.open(own.url, { pid: target.pid });
    await tab.select("type", type);
    assert.match(await tab.text("#flame"), /record one/);
    await record(tab, { seconds: 2, frequency: "4999" });
    assert.match(await tab.text("#summary"), new RegExp(`Events \\d+ ${type.replace("-", " ")}`));
    const [heavy, light] = [await tab.frame("heavy"), await tab.frame("light")];
    assertNear(heavy.share / (heavy.share + light.share), 0.7);
    await tab.page.goto("about:blank");
    await Promise.all([target.stop(), own.stop()]);
  }
});
