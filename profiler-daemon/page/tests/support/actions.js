// What a user does in several steps.

import { readFileSync } from "node:fs";

/**
 * Opens the page, and returns a function that drags over a range of its timeline as that is then drawn.
 * @param {import("./browser.js").Tab} tab @param {string} url @param {object} view
 */
export async function openTimeline(tab, url, view) {
  const reply = tab.page.waitForResponse(/page\/series.*step=1000ms/);
  await tab.open(url, view);
  const headers = (await reply).headers();
  const [start, end] = ["from", "until"].map((it) => Date.parse(headers[`x-profile-${it}`]));
  return async ({ from, until }) => {
    const { x, y, width } = await tab.page.locator("#plot").boundingBox();
    const moveTo = (time) => tab.page.mouse.move(x + (width * (time - start)) / (end - start), y + 40);
    await moveTo(Math.max(from, start) + (Math.min(from + 1e3, end) - Math.max(from, start)) / 4 + 10);
    await tab.page.mouse.down();
    await moveTo(Math.min(until, end) - 250);
    await tab.page.mouse.up();
    await tab.settled();
  };
}

/** Starts a recording. @param {import("./browser.js").Tab} tab */
export async function startRecording(tab, { seconds = 1, frequency = "" } = {}) {
  await tab.page.click("#record-open");
  await tab.page.fill("#seconds", String(seconds));
  if (frequency) await tab.page.fill("#frequency", frequency);
  await tab.page.keyboard.press("Enter");
}

/** Records, and waits until the page shows the recording. @param {import("./browser.js").Tab} tab */
export async function record(tab, how) {
  await startRecording(tab, how);
  await tab.page.locator('#chips [name="recording"]').waitFor();
  await tab.settled();
}

/** Clicks the link at that place in the menu. @param {import("./browser.js").Tab} tab @param {number} at */
export async function download(tab, at) {
  await tab.page.click("#download-open");
  const [file] = await Promise.all([
    tab.page.waitForEvent("download", { timeout: 60_000 }),
    tab.page.click(`#downloads a >> nth=${at}`),
  ]);
  return { name: file.suggestedFilename(), bytes: readFileSync(await file.path()) };
}

/** The place of folded stacks in that menu. */
export const FOLDED = 3;

/** The counts of the folded stacks that have `part`, summed. @param {Buffer} bytes */
export const foldedCount = (bytes, part = "") =>
  `${bytes}`
    .trim()
    .split("\n")
    .reduce((sum, line) => sum + (line.includes(part) ? Number(line.split(" ").at(-1)) : 0), 0);
