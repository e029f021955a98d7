// Hostile names, the policy, the token, and the ways in which the page is reached.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";

import { FOLDED, download } from "./support/actions.js";
import { assertNear, pageTest } from "./support/browser.js";
import { eventually, serve, sh, start } from "./support/daemon.js";
import { HOSTILE, daemon, first, odd, second, shop } from "./support/scene.js";

pageTest("hostile names stay text in every panel", async (tab) => {
  const shows = async (selector, name) => {
    assert.ok((await tab.page.textContent(selector)).includes(name), `${name} in ${selector}`);
    assert.equal(await tab.page.locator("body script, img:not(h1 img)").count(), 0);
    assert.equal(await tab.page.evaluate(() => window.ran), undefined);
  };
  await tab.open(daemon.url, { from: first.from - 60_000, until: second.until });
  await shows("#choices", HOSTILE.service);
  await tab.page.locator("#choices button", { hasText: HOSTILE.service }).click();
  await tab.select("by", "pid");
  assert.equal((await tab.view()).service, HOSTILE.service);
  await shows("#chips", HOSTILE.service);
  await shows(`#choices [name="${odd.pid}"]`, HOSTILE.process);
  await shows("#frames", HOSTILE.process);
  await shows("#frames", HOSTILE.function);

  const frame = tab.page.locator("#frames g g", { hasText: HOSTILE.function }).locator("rect");
  await frame.hover();
  await shows("#tooltip", HOSTILE.function);
  await frame.click();
  await tab.settled();
  await shows("#unzoom", HOSTILE.function);
  await tab.press("2");
  await shows("#functions", HOSTILE.function);
  await tab.page.locator("#functions td button", { hasText: HOSTILE.function }).click();
  await tab.settled();
  await shows("#subject", HOSTILE.function);
  await tab.click('#callee-rows [name="spin"]');
  await shows("#caller-rows", HOSTILE.function);
  await tab.press("5");
  await shows("#threads", HOSTILE.process);
  await tab.click("#threads td button");
  await tab.page.locator("#thread").waitFor();
  await shows("#thread", HOSTILE.process);
  await tab.open(daemon.url, { pid: HOSTILE.process });
  await shows("#flame", HOSTILE.process);
});

pageTest("the policy stops inline script and framing, and other clients get text", async (tab) => {
  await tab.open(daemon.url);
  await tab.page.evaluate(() =>
    document.body.append(Object.assign(document.createElement("script"), { text: "ran=1" })),
  );
  assert.equal(await tab.page.evaluate(() => window.ran), undefined);
  await eventually(() => assert.equal(tab.faults.length, 1));
  tab.faults.pop();

  const { headers } = await fetch(daemon.url, { headers: { accept: "text/html" } });
  assert.match(headers.get("content-security-policy"), /frame-ancestors 'none'/);
  assert.match(await (await fetch(daemon.url)).text(), /^profiler-daemon\n/);
});

pageTest(
  "the page works through another port and under a prefix, and outlasts a break in that",
  async (tab) => {
    const proxy = createServer((incoming, outgoing) => {
      const { method, headers, url } = incoming;
      const forward = (reply) => reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers));
      incoming.pipe(request(daemon.url + url.replace("/tools/profiler/", ""), { method, headers }, forward));
    }).unref();
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    const { port } = proxy.address();
    await tab.open(`http://127.0.0.1:${port}/tools/profiler/`, { pid: shop.pid, ...first });
    assertNear((await tab.frame("heavy")).share, 0.7);

    proxy.close();
    proxy.closeAllConnections();
    const file = download(tab, FOLDED);
    await tab.page.locator("#outage").waitFor();
    assert.match(await tab.text("#downloading"), /^Waiting for the download/);
    await tab.press("r");
    assert.equal(await tab.text("#flame .notice"), "No answer from the daemon.");
    await once(proxy.listen(port, "127.0.0.1"), "listening");
    await tab.page.locator("#frames").waitFor();
    await tab.settled();
    assertNear((await tab.frame("heavy")).share, 0.7);
    assert.equal(await tab.page.locator("#outage:visible, .notice:visible").count(), 0);
    assert.match(`${(await file).bytes}`, /;heavy/);
    proxy.close();
  },
);

pageTest("with a token, the page needs it as the password", async (tab) => {
  const token = "a-token-that-is-long-enough-for-the-daemon";
  sh(`umask 077; echo ${token} >token`);
  const target = start("./shop");
  await target.ask("0 0 0");
  const guarded = await serve([target], "--token-file", "token");
  await target.ask("0.2 0 0");
  for (const route of ["", "page/scripts/main.js", "page/tree", "page/drawing", "series"]) {
    assert.equal((await fetch(guarded.url + route, { headers: { accept: "text/html" } })).status, 401, route);
  }

  await tab.open(guarded.url.replace("//", `//anyone:${token}@`));
  await tab.click("#choices button");
  assertNear((await tab.frame("heavy")).share, 1, 0.15);
  assert.ok(!(await tab.page.content()).includes(token));
  await guarded.stop();
});
