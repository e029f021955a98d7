// One tour of the page in Firefox, which Puppeteer drives over WebDriver BiDi.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import puppeteer from "puppeteer-core";

import { FOLDED, foldedCount } from "./support/actions.js";
import { SETTLED, assertNear, frameNamed, readFrames, shares } from "./support/browser.js";
import { eventually, scratch, sh } from "./support/daemon.js";
import { daemon, first, idle, second, shop } from "./support/scene.js";

const downloads = join(scratch, "downloads");

function launch() {
  mkdirSync(downloads);
  return puppeteer.launch({
    browser: "firefox",
    executablePath: sh("command -v firefox-esr").toString().trim(),
    // As root, Firefox refuses the folders of another user's session.
    env: { PATH: process.env.PATH, HOME: scratch },
    defaultViewport: { width: 1400, height: 900 },
    extraPrefsFirefox: { "browser.download.folderList": 2, "browser.download.dir": downloads },
    timeout: 120_000,
  });
}

/** @param {import("puppeteer-core").Page} page */
async function tour(page) {
  const settled = () => page.waitForSelector(SETTLED);
  const click = (selector) => page.click(selector).then(settled);
  const text = (selector) => page.$eval(selector, (it) => it.innerText);
  const frame = async (name) =>
    (await page.$$eval("#frames rect", readFrames)).find((it) => it.name === name);
  const show = (view) => page.evaluate((hash) => (location.hash = hash), `${new URLSearchParams(view)}`);

  await page.goto(`${daemon.url}#${new URLSearchParams({ pid: shop.pid, ...first })}`);
  await settled();
  const heavy = await frame("heavy");
  assertNear(heavy.share, 0.7);
  assert.ok(heavy.red > heavy.green && heavy.green > heavy.blue);
  assert.match(await text("#choices"), /storefront/);

  await page.click("#download-open");
  await page.click(`#downloads a:nth-of-type(${FOLDED + 1})`);
  await eventually(() => {
    const bytes = readFileSync(
      join(
        downloads,
        readdirSync(downloads).find((it) => it.endsWith(".folded")),
      ),
    );
    assertNear(foldedCount(bytes, ";heavy") / foldedCount(bytes), 0.7);
  });

  await click(frameNamed("light").replace("xpath=", "xpath/"));
  assertNear((await frame("light")).share, 1, 0.01);
  await page.type("#search", "heavy\n");
  await settled();
  assert.equal(await page.$eval("#frames .cursor", (it) => it.textContent), "heavy");
  await click('#tabs [name="callers"]');
  assert.match(await text("#caller-rows tbody"), /ping/);
  assertNear(shares(await text("#subject"))[0], 0.7);

  await click("#compare");
  const base = await page.evaluate(() => new URLSearchParams(location.hash.slice(1)).get("base"));
  await show({ pid: shop.pid, ...second, base, scale: "share" });
  await eventually(async () => {
    const [less, more] = [await frame("heavy"), await frame("light")];
    assert.ok(less.blue > less.red + 40 && more.red > more.blue + 40);
  });

  const { x, y, width } = await (await page.$("#plot")).boundingBox();
  await page.mouse.move(x + 2, y + 40);
  await page.mouse.down();
  await page.mouse.move(x + width / 2, y + 40);
  await page.mouse.up();
  const from = await page.evaluate(() => new URLSearchParams(location.hash.slice(1)).get("from"));
  assert.ok(from && from < first.from);

  await show({ pid: idle.pid, type: "wall" });
  await page.click("#record-open");
  await page.$eval("#seconds", (it) => (it.value = "1"));
  await page.click("#record .primary");
  await eventually(async () => assertNear((await frame("[blocked]")).share, 1));
}

test("the page works in Firefox", async () => {
  const browser = await launch();
  try {
    const [page, errors] = [await browser.newPage(), []];
    page.on("pageerror", (error) => errors.push(error.message));
    await tour(page);
    assert.deepEqual(errors, []);
  } finally {
    await browser.close();
  }
});
