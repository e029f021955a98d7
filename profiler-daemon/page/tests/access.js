// The page with only a keyboard, on a phone, and in the dark.

import assert from "node:assert/strict";

import { pageTest } from "./support/browser.js";
import { HOSTILE, daemon, first, jvm, second, shop } from "./support/scene.js";

const isFocusIn = (tab, selector) =>
  tab.page.evaluate((it) => Boolean(document.activeElement.closest(it)), selector);
const focusedText = (tab) => tab.page.evaluate(() => document.activeElement.innerText);

pageTest("Enter on a function, a thread or a chip leaves the focus nearby", async (tab) => {
  const enter = async (selector, panel) => {
    await tab.page.focus(selector);
    await tab.press("Enter");
    assert.ok(await isFocusIn(tab, panel), `after ${selector}`);
  };
  await tab.open(daemon.url, { pid: shop.pid, ...first, tab: "functions" });
  await enter("#function-rows td button", "#callers");
  await enter("#caller-rows td button", "#callers");
  await enter("#subject button", "#profile");
  await enter("#compare", "#compare");
  await enter('#chips [name="baseline"]', "#chips");
  await enter('#chips [name="range"]', "#chips");
  await enter('#chips [name="pid"]', "#timeline");
  await enter('#choices [name="threads"]', '#choices [name="threads"]');
  await tab.press("5");
  await enter("#thread-rows td button", "#profile");
});

pageTest("a list is one stop for Tab, and the arrows move in it", async (tab) => {
  await tab.open(daemon.url, { pid: jvm.pid, tab: "threads" });
  const names = (await tab.rows()).map((row) => row[1]);
  assert.equal(names.length, 200);
  await tab.page.focus("#thread-rows th:last-child button");
  await tab.press("Tab", "ArrowDown");
  assert.equal(await focusedText(tab), names[1]);
  await tab.press("End");
  assert.equal(await focusedText(tab), names[199]);
  await tab.press("Shift+Tab");
  assert.ok(await isFocusIn(tab, "thead"));

  await tab.page.focus("#narrow");
  await tab.press("Tab", "ArrowDown");
  assert.ok(await isFocusIn(tab, "#choices button:nth-child(2)"));
  await tab.press("Tab");
  assert.ok(await isFocusIn(tab, "#timeline"));
});

pageTest("at 390 pixels, names have most of the width and nothing widens the page", async (tab) => {
  await tab.page.setViewportSize({ width: 390, height: 800 });
  const base = `${new URLSearchParams({ service: HOSTILE.service, from: first.from - 60e3, until: first.until })}`;
  const views = ["flame", "functions", "callers", "lines", "threads"].map((it) => ({ tab: it }));
  for (const view of [...views, { tab: "functions", base }]) {
    await tab.open(daemon.url, { pid: shop.pid, ...second, ...view });
    assert.equal(await tab.page.evaluate(() => document.documentElement.scrollWidth), 390, view.tab);
    if (view.tab === "flame") continue;
    const { x, width } = await tab.page.locator(".view:not([hidden]) td.wide").first().boundingBox();
    assert.ok(
      width >= (view.tab === "functions" ? 220 : 160) && x + width <= 390,
      `${view.tab}: ${x}, ${width}`,
    );
  }
});

/** The contrast of each frame's name with what is behind it, as WCAG defines it. Runs in the browser. */
function contrasts(texts) {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const paint = (colour, opacity) => {
    Object.assign(pen, { fillStyle: colour, globalAlpha: Number(opacity) }).fillRect(0, 0, 1, 1);
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map(
      (it) => ((it / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  return texts.map((text) => {
    paint(getComputedStyle(text.closest(".card")).backgroundColor, 1);
    const [behind, letters] = [text.previousElementSibling, text]
      .map((it) => getComputedStyle(it))
      .map((style) => paint(style.fill, style.fillOpacity));
    return Math.max(behind / letters, letters / behind);
  });
}

pageTest("every frame's name has a contrast of 4.5, in light and in dark", async (tab) => {
  const base = `${new URLSearchParams({ service: "storefront" })}`;
  for (const view of [{}, { search: "burn" }, { service: "before", base }]) {
    await tab.open(daemon.url, view);
    if (!view.base) assert.match(await tab.text("#legend"), /Java[^]*Kernel[^]*inlined[^]*Python/);
    for (const colorScheme of ["light", "dark"]) {
      await tab.page.emulateMedia({ colorScheme });
      const least = (await tab.page.$$eval("#frames text", contrasts)).reduce((one, other) =>
        Math.min(one, other),
      );
      assert.ok(least >= 4.5, `${least} in ${colorScheme} for ${JSON.stringify(view)}`);
    }
  }
});
