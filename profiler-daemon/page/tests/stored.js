// Days of stored history, from a daemon that only reads them.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

import { pageTest } from "./support/browser.js";
import { serve } from "./support/daemon.js";

const FOLDER = fileURLToPath(new URL("../../tests/fixtures/history-v1/folder", import.meta.url));

pageTest("a drag reaches the day before, across the time in which no daemon ran", async (tab) => {
  const daemon = await serve([], "--read-only", "--data-dir", FOLDER);
  await tab.open(daemon.url, { window: "5m" });
  const windows = await tab.page.locator("#window option").allInnerTexts();
  assert.deepEqual(windows.slice(-4), ["3 days", "7 days", "2 weeks", "30 days"]);
  // The last run took 2,020 samples, the one before it 18,020, and that of the day before 12,020.
  assert.match(await tab.text("#summary"), /Samples 2020 taken/);

  await tab.select("window", "30d");
  assert.match(await tab.text("#summary"), /Samples 32060 taken/);
  assert.match(await tab.text("#gaps"), / h not running/);

  const { x, y, width } = await tab.page.locator("#plot").boundingBox();
  await tab.page.mouse.move(x + 1, y + 40);
  await tab.page.mouse.down();
  await tab.page.mouse.move(x + width / 2, y + 40);
  await tab.page.mouse.up();
  await tab.settled();
  assert.match(await tab.text("#summary"), /Samples 12020 taken/);
  await tab.frame("f0");
  await daemon.stop();
});
