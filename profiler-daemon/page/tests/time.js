// The timeline, differences, recording and downloads.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";

import { assertNear, pageTest, shares } from "./support/browser.js";
import { eventually, serve, sh, start } from "./support/daemon.js";
import { daemon, deep, first, idle, odd, second, shop } from "./support/scene.js";

/** Opens the page for `shop`, and returns a function that drags over a range of its timeline. */
async function openTimeline(tab) {
  const reply = tab.page.waitForResponse(/series.*step=1000ms/);
  await tab.open(daemon.url, { pid: shop.pid });
  const headers = (await reply).headers();
  const [start, end] = ["from", "until"].map((it) => Date.parse(headers[`x-profile-${it}`]));
  return async ({ from, until }) => {
    const { x, y, width } = await tab.page.locator("#plot").boundingBox();
    const moveTo = (time) => tab.page.mouse.move(x + (width * (time - start)) / (end - start), y + 40);
    await moveTo(Math.max(from, start) + 20);
    await tab.page.mouse.down();
    await moveTo(until - 50);
    await tab.page.mouse.up();
    await tab.settled();
  };
}

pageTest("dragging on the timeline chooses that range, and with Shift the baseline", async (tab) => {
  const drag = await openTimeline(tab);
  assertNear((await tab.frame("heavy")).share, 0.45);
  await drag(second);
  assert.deepEqual(await tab.view(), {
    pid: `${shop.pid}`,
    from: `${second.from}`,
    until: `${second.until}`,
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

pageTest("a difference states both sides, and is restored by the address", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, ...first, tab: "functions", search: '"heavy"' });
  await tab.click("#compare");
  await tab.open(daemon.url, { ...(await tab.view()), ...second });
  const [[, , change, total]] = await tab.rows();
  assert.match(change, /^−/);
  [0.5, 0.7, 0.2].forEach((expected, at) => assertNear(shares(change + total)[at], expected, 0.1));

  await tab.select("scale", "rate");
  const rates = (await tab.rows())[0][3].split("→").map(parseFloat);
  assertNear((rates[0] * (first.until - first.from)) / 1e3, 0.7, 0.15);
  assertNear((rates[1] * (second.until - second.from)) / 1e3, 0.2, 0.1);
});

pageTest("a baseline keeps its own filters, and what has gone is still drawn", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, by: "pid" });
  await tab.click("#compare");
  await tab.click(`#choices [name="${deep.pid}"]`);
  const [gone, come] = [await tab.frame("shop"), await tab.frame("deep")];
  assert.ok(gone.blue > gone.red && come.red > come.blue);
  assertNear(gone.share, 0.5, 0.001);
});

pageTest("a copied link has its times fixed", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid });
  await tab.click("#link");
  await tab.page.getByText("Copied").waitFor();
  const copied = await tab.page.evaluate(() => navigator.clipboard.readText());
  const { from, until } = await tab.view();
  assert.ok(copied === tab.page.url() && from < first.until && until >= second.until);
});

pageTest("a recording shows the time to come, and a refusal says why", async (tab) => {
  await tab.open(daemon.url, { pid: odd.pid });
  const record = async (frequency) => {
    await tab.page.click("#record-open");
    await tab.page.fill("#seconds", "1");
    await tab.page.fill("#frequency", frequency);
    await tab.page.keyboard.press("Enter");
  };
  await record("999999");
  await eventually(async () => assert.match(await tab.text("#recording"), /frequency/));

  // Until now, this process has spent all its time in the other function.
  let isRecording = true;
  const work = (async () => {
    while (isRecording) await odd.ask("0 0.05 0");
  })();
  await record("199");
  await tab.page
    .locator("#chips .chosen")
    .waitFor()
    .finally(() => (isRecording = false));
  await Promise.all([work, tab.settled()]);
  assertNear((await tab.frame("light")).share, 1);
});

pageTest("wall-clock and off-CPU profiles need a recording, and show where a process waits", async (tab) => {
  for (const type of ["wall", "offcpu"]) {
    await tab.open(daemon.url, { pid: idle.pid });
    await tab.select("type", type);
    assert.match(await tab.text("#flame"), /record one/);
    await tab.page.click("#record-open");
    await tab.page.fill("#seconds", "1");
    await tab.page.keyboard.press("Enter");
    await eventually(async () => {
      assert.match(await tab.text("#summary"), /[\d.]+ s blocked/);
      for (const name of ["main", "[blocked]"]) assertNear((await tab.frame(name)).share, 1);
    });
    assert.match(await tab.page.getAttribute("#downloads a", "href"), new RegExp(`type=${type}&seconds=`));
  }
});

pageTest("the running part of a wall-clock profile leaves waits out", async (tab) => {
  await tab.open(daemon.url, { pid: idle.pid });
  await tab.select("type", "running");
  await tab.page.click("#record-open");
  await tab.page.fill("#seconds", "1");
  await tab.page.keyboard.press("Enter");
  await eventually(async () => assert.match(await tab.text("#flame"), /^No samples.* no chosen thread was in such a state/));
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
    await tab.page.click("#record-open");
    await tab.page.fill("#seconds", "2");
    await tab.page.fill("#frequency", "4999");
    await tab.page.keyboard.press("Enter");
    const words = type.replace("-", " ");
    await eventually(async () => {
      assert.match(await tab.text("#summary"), new RegExp(`Events \\d+ ${words}`));
      const [heavy, light] = [await tab.frame("heavy"), await tab.frame("light")];
      assertNear(heavy.share / (heavy.share + light.share), 0.7);
    });
    assert.match(await tab.page.getAttribute("#downloads a", "href"), new RegExp(`type=${type}&seconds=`));
    await tab.page.goto("about:blank");
    await Promise.all([target.stop(), own.stop()]);
  }
});

pageTest("every format downloads, for the range in view", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, ...first });
  const files = {};
  for (let at = 0; at < 5; at++) {
    await tab.page.click("#download-open");
    const [download] = await Promise.all([
      tab.page.waitForEvent("download"),
      tab.page.click(`#downloads a >> nth=${at}`),
    ]);
    files[download.suggestedFilename().replace(/^[^.]*/, "")] = readFileSync(await download.path());
  }
  assert.ok(gunzipSync(files[".pb.gz"]).includes("heavy"));
  assert.match(`${files[".svg"]}`, /<svg[^]*heavy/);
  assert.match(`${files[".txt"]}`, /^CPU profile[^]*heavy/);
  assert.ok(JSON.parse(files[".json"]).shared.frames.some((it) => it.name === "heavy"));
  const lines = `${files[".folded"]}`.trim().split("\n");
  const sum = (some) => some.reduce((total, line) => total + Number(line.split(" ").at(-1)), 0);
  assertNear(sum(lines.filter((line) => line.includes(";heavy"))) / sum(lines), 0.7);
});

pageTest("lost time is hatched on the timeline with its reason, and so is not taken for a lull", async (tab) => {
  const target = start("./shop");
  await target.ask("0 0 0");
  const stalled = await serve([target], "--frequency", "9973");
  process.kill(stalled.pid, "SIGSTOP");
  await target.ask("3 0 800");
  process.kill(stalled.pid, "SIGCONT");
  await eventually(async () => {
    await tab.open(stalled.url);
    assert.match(await tab.text("#gaps"), /^[12]\.\d+ s lost$/);
  });
  const [mark, plot] = await Promise.all([".missing", "#plot"].map((it) => tab.page.locator(it).boundingBox()));
  assert.ok(mark.width > plot.width / 20 && mark.x >= plot.x, JSON.stringify([mark, plot]));
  assert.match(await tab.text("#earlier"), /^No data for 29\d\.\d s before history \(not running\)$/);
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
