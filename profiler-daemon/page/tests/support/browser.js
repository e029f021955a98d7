// Headless Chromium, and ways to read the page as a user does.

import assert from "node:assert/strict";
import { test } from "node:test";

import { chromium } from "playwright-core";

import { sh } from "./daemon.js";

export const browser = await chromium.launch({
  executablePath: sh("command -v chromium").toString().trim(),
  // Chromium refuses to start as root with its sandbox.
  chromiumSandbox: process.getuid() !== 0,
  args: ["--disable-gpu", "--disable-quic"],
});

/** The scene must stay in view however slowly the tests run, which the default of five minutes does not ensure. */
const WINDOW = "1h";

/** Matches once no panel in view is loading. */
export const SETTLED = 'body:not(:has([aria-busy="true"]:not([hidden])))';

/** The labelled frames, each with its share of the graph's width, its place and its colour. Runs in the browser. */
export function readFrames(rects) {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  return rects.flatMap((rect) => {
    const name = rect.nextElementSibling.textContent;
    if (!name) return [];
    pen.fillStyle = getComputedStyle(rect).fill;
    pen.fillRect(0, 0, 1, 1);
    const [red, green, blue] = pen.getImageData(0, 0, 1, 1).data;
    const { width, top } = rect.getBoundingClientRect();
    return [{ name, share: width / rect.ownerSVGElement.clientWidth, top, red, green, blue }];
  });
}

/** A tab that notes whatever the page must never do. */
export class Tab {
  faults = [];

  constructor(page) {
    this.page = page;
    page.on("pageerror", (error) => this.faults.push(error.stack));
    page.on(
      "console",
      (message) => /Content.Security.Policy/i.test(message.text()) && this.faults.push(message.text()),
    );
    page.on("request", (request) => {
      const url = request.url().replace(/\/\/[^/]*@/, "//");
      if (!url.startsWith(this.home)) this.faults.push(`a request for ${url}`);
    });
  }

  /** Loads the page anew, at a view. */
  async open(url, view = {}) {
    await this.page.goto("about:blank");
    this.home = url.replace(/\/\/[^/]*@/, "//").replace(/#.*/, "");
    await this.page.goto(
      url.includes("#") ? url : `${url}#${new URLSearchParams({ window: WINDOW, ...view })}`,
    );
    await this.settled();
  }

  settled() {
    return this.page.locator(SETTLED).waitFor();
  }

  async click(selector) {
    await this.page.click(selector);
    await this.settled();
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key).then(() => this.settled());
  }

  async select(id, value) {
    await this.page.selectOption(`#${id}`, value);
    await this.settled();
  }

  text(selector) {
    return this.page.innerText(selector);
  }

  /** The view, as the address has it. */
  async view() {
    const view = new URLSearchParams(await this.page.evaluate(() => location.hash.slice(1)));
    if (view.get("window") === WINDOW) view.delete("window");
    return Object.fromEntries(view);
  }

  frames() {
    return this.page.$$eval("#frames rect", readFrames);
  }

  async frame(name) {
    const frames = await this.frames();
    return (
      frames.find((it) => it.name === name) ?? assert.fail(`no ${name} in ${frames.map((it) => it.name)}`)
    );
  }

  /** The text of each cell of a table, by default the one in view. */
  rows(table = ".view:not([hidden])") {
    return this.page.$$eval(`${table} tbody tr`, (rows) =>
      rows.map((row) => [...row.cells].map((it) => it.innerText)),
    );
  }
}

/** Selects the first frame whose label begins so. Playwright's `:has` is too slow for a large graph. */
export const frameNamed = (start) =>
  `xpath=(//*[@id="frames"]//*[local-name()="text"][starts-with(., "${start}")])[1]/../*[1]`;

// A new tab costs more than most tests. The page keeps nothing from one load to the next.
const permissions = ["clipboard-read", "clipboard-write"];
const viewport = { width: 1400, height: 900 };
const tab = new Tab(await browser.newPage({ viewport, permissions }));

/** A test that also fails on a script error, a breach of the policy or an outside request. */
export function pageTest(name, body) {
  test(name, async () => {
    try {
      await body(tab);
    } finally {
      await tab.page.unrouteAll({ behavior: "ignoreErrors" });
      await tab.page.emulateMedia({ colorScheme: "light" });
      await tab.page.setViewportSize(viewport);
      assert.deepEqual(tab.faults.splice(0), []);
    }
  });
}

export function assertNear(actual, expected, tolerance = 0.08) {
  assert.ok(Math.abs(actual - expected) <= tolerance, `${actual} is not within ${tolerance} of ${expected}`);
}

/** The percentages in a text, as shares. */
export const shares = (text) => [...text.matchAll(/([\d.]+)%/g)].map(([, number]) => number / 100);
