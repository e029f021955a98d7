// The flame graph: widths, colours, zoom, search, keys, and the address that restores them.

import assert from "node:assert/strict";

import { assertNear, frameNamed, pageTest, shares } from "./support/browser.js";
import { eventually } from "./support/daemon.js";
import { daemon, deep, first, jvm, shop } from "./support/scene.js";

const seventyThirty = { pid: shop.pid, ...first };

pageTest("frames are as wide as their shares, and the page says how complete they are", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  assertNear((await tab.frame("heavy")).share, 0.7);
  assertNear((await tab.frame("light")).share, 0.3);
  await tab.page.hover(frameNamed("helper"));
  assert.match(await tab.text("#tooltip"), /^helper[^]*Native, inlined/);
  assertNear(shares(await tab.text("#tooltip"))[0], 0.7);

  const { headers } = await fetch(`${daemon.url}profile?${new URLSearchParams(seventyThirty)}`);
  assert.match(
    await tab.text("#summary"),
    new RegExp(`Samples ${headers.get("x-profile-samples")} taken, \\d+ lost`),
  );
  assert.match(await tab.text("#summary"), /Stacks \d+ cut[^]*unnamed[^]*by the kernel's count/);
});

pageTest("each kind of frame has its colour, in light and in dark", async (tab) => {
  await tab.open(daemon.url, { pid: jvm.pid, type: "threadcreate", group: "thread" });
  const [java, native, marker] = await Promise.all(
    ["Starter.main", "JVM_StartThread", "main"].map((it) => tab.frame(it)),
  );
  assert.ok(java.green > java.red && java.green > java.blue);
  assert.ok(native.red > native.green && native.green > native.blue);
  assert.ok(marker.red === marker.green && marker.green === marker.blue);
  assert.match(await tab.text("#legend"), /Java[^]*Marker[^]*Native/);

  await tab.page.emulateMedia({ colorScheme: "dark" });
  assert.ok((await tab.frame("Starter.main")).green < 128 && java.green > 128);
  await tab.open(daemon.url, { pid: jvm.pid });
  assert.match(await tab.text("#legend"), /Kernel/);
});

pageTest("zoom and search are restored by the address, and undone by the back button", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  await tab.page.locator("#search").pressSequentially("SPI");
  assertNear(shares(await tab.text("#matched"))[0], 1);
  await tab.click(frameNamed("light"));
  const isZoomedAndSearched = async () => {
    assertNear((await tab.frame("light")).share, 1, 0.001);
    assert.ok(!(await tab.frames()).some((it) => it.name === "heavy"));
    const marked = await tab.page.locator("#frames .match").allTextContents();
    assert.ok(marked.includes("spin") && !marked.includes("light"));
    assertNear(shares(await tab.text("#matched"))[1], 0.3);
  };
  await isZoomedAndSearched();
  const address = tab.page.url();

  await tab.page.goBack();
  await eventually(async () => assertNear((await tab.frame("light")).share, 0.3));
  await tab.page.goBack();
  await eventually(async () => assert.equal(await tab.page.inputValue("#search"), ""));
  await tab.open(address);
  await isZoomedAndSearched();

  await tab.page.fill("#search", "/^(heavy|helper)$/");
  await tab.click("#unzoom");
  assertNear(shares(await tab.text("#matched"))[0], 0.7);
});

pageTest("the keys move, zoom and step back out", async (tab) => {
  await tab.open(daemon.url, seventyThirty);
  await tab.press("/", "l", "i", "g", "Tab", "Tab", "Tab");
  assert.equal((await tab.view()).search, "lig");
  for (let rows = 0; !(await tab.text("#tooltip")).startsWith("heavy"); rows++) {
    assert.ok(rows < 20);
    await tab.press("ArrowDown");
  }
  await tab.press("ArrowRight", "Enter");
  assert.match(await tab.text("#unzoom"), /light/);
  await tab.press("Backspace");
  assert.match(await tab.text("#unzoom"), /ping/);
  await tab.press("Escape", "Escape", "2", "Escape");
  assert.deepEqual(await tab.view(), { pid: String(shop.pid), tab: "functions" });
});

pageTest("the end of a stack deeper than the graph is reached by zooming", async (tab) => {
  await tab.open(daemon.url, { pid: deep.pid });
  assert.match(await tab.text("#legend"), /Stacks go deeper/);
  await tab.click(frameNamed("▾"));
  assertNear((await tab.frame("heavy")).share, 0.5, 0.15);
  assert.ok(tab.page.url().length < 100);
});
