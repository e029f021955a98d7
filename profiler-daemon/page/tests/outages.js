// A daemon that hangs, ends or restarts under an open page.

import assert from "node:assert/strict";

import { FOLDED, download, foldedCount, openTimeline } from "./support/actions.js";
import { assertNear, pageTest } from "./support/browser.js";
import { eventually, phase, serve, start } from "./support/daemon.js";
import { daemon, first, shop } from "./support/scene.js";

pageTest("a stopped daemon gets a message, and the page and a download go on once it does", async (tab) => {
  await tab.open(daemon.url, { pid: shop.pid, ...first });
  process.kill(daemon.pid, "SIGSTOP");
  let file;
  try {
    file = download(tab, FOLDED);
    await tab.page.locator("#downloading").waitFor();
    await tab.page.click('#tabs [name="functions"]');
    await tab.page.locator("#outage").waitFor();
    await tab.settled();
    assert.equal(await tab.text("#functions .notice"), "No answer from the daemon.");
  } finally {
    process.kill(daemon.pid, "SIGCONT");
  }
  await tab.page.locator("#outage").waitFor({ state: "hidden" });
  await eventually(async () => assert.equal((await tab.rows())[0][2], "spin"));
  const { bytes } = await file;
  assertNear(foldedCount(bytes, ";heavy") / foldedCount(bytes), 0.7);
});

pageTest("after a restart, earlier time is shown as missing, also from an old link", async (tab) => {
  const target = start("./shop");
  await target.ask("0 0 0");
  const before = await serve([target]);
  const spike = await phase(() => target.ask("0.3 0 0"));
  const drag = await openTimeline(tab, before.url, {});
  await before.stop();
  // The next daemon's history must not begin in the last second that is drawn.
  await phase(() => {});
  const after = await serve([target], "--listen", new URL(before.url).host);

  await drag(spike);
  const isShownAsMissing = async () => {
    assert.match(await tab.text("#flame"), /^There is no data for that time.*not running/);
    assert.match(await tab.text("#gaps"), /before history \(not running\)/);
    const [gap, range] = await Promise.all(
      [".missing", "#chosen-range"].map((it) => tab.page.locator(it).boundingBox()),
    );
    assert.ok(gap.x <= range.x + 1 && gap.x + gap.width >= range.x + range.width);
    assert.equal(await tab.page.locator('#bars path:not([d=""])').count(), 0);
  };
  await eventually(isShownAsMissing);
  await tab.open(tab.page.url());
  await eventually(isShownAsMissing);
  await after.stop();
});
