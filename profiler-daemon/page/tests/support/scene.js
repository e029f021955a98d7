// What most tests look at: one daemon, whose history has programs of known shares.

import assert from "node:assert/strict";

import { eventually, serve, sh, start } from "./daemon.js";

export const HOSTILE = {
  function: `</text><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;`,
  // The kernel keeps 15 bytes of a name.
  process: "<img src=x>&lt;",
  service: `"><img src=x onerror=window.ran=1>&by=pid#`,
};

/** The whole seconds in which `work` runs. History's buckets are those, so two phases share none. */
async function phase(work) {
  const from = Math.floor(Date.now() / 1e3) * 1e3;
  await work();
  const until = Math.ceil(Date.now() / 1e3) * 1e3;
  await eventually(() => assert.ok(Date.now() > until + 20));
  return { from, until };
}

sh(
  `gcc -O2 -g -o shop "$W/page.c"
   gcc -O2 -o deep "$W/page.c"
   objcopy deep odd --redefine-sym "heavy=$NAME"
   javac -d . "$W/hooks/Starter.java"`,
  { NAME: HOSTILE.function },
);
const service = (name) => ({ OTEL_SERVICE_NAME: name });

export const shop = start("./shop", [], service("storefront"));
export const deep = start("./deep", [], service("batch"));
export const odd = start("./odd", [HOSTILE.process], service(HOSTILE.service));
export const idle = start("./deep", ["idle"], service("batch"));
export const jvm = start("java", ["-Xint", "-XX:+UseSerialGC", "Starter"], service("threads"));
await Promise.all([jvm.line(), ...[shop, deep, odd, idle].map((it) => it.ask("0 0 0"))]);

export const daemon = await serve([shop, deep, odd, idle, jvm], "--frequency", "499");
await eventually(async () => {
  const [{ hooks }] = await (await fetch(`${daemon.url}processes?pid=${jvm.pid}`)).json();
  assert.equal(hooks, "attached");
});
await phase(() => Promise.all([jvm.ask(""), deep.ask("0.2 0.2 200"), odd.ask("0.2 0 0")]));

/** `shop` spends 70% in `heavy` in the first, and 20% in the second; 45% of 2 seconds in all. */
export const first = await phase(() => shop.ask("0.7 0.3 0"));
export const second = await phase(() => shop.ask("0.2 0.8 0"));
