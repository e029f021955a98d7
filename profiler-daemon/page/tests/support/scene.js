// What most tests look at: one daemon, whose history has programs of known shares.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";

import { eventually, phase, serve, sh, start } from "./daemon.js";

export const HOSTILE = {
  function: `</text><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;`,
  // The kernel keeps 15 bytes of a name.
  process: "<img src=x>&lt;",
  service: `"><img src=x onerror=window.ran=1>&by=pid#`,
};

sh(
  `gcc -O2 -g -o shop "$W/page.c"
   cp shop api-1.0
   cp shop api-2.0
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
/** Idle but in the tests that need new samples. */
export const spare = start("./shop", [], service("spare"));
export const worker = start(
  "/usr/bin/python3",
  [fileURLToPath(new URL("worker.py", import.meta.url))],
  service("before"),
);
const launcher = start("sh", [], service("launcher"));
await Promise.all([
  jvm.line(),
  worker.line(),
  ...[shop, deep, odd, idle, spare].map((it) => it.ask("0 0 0")),
]);

export const daemon = await serve(
  [shop, deep, odd, idle, jvm, spare, worker, launcher],
  "--frequency",
  "499",
);
await eventually(async () => {
  const [{ hooks }] = await (await fetch(`${daemon.url}processes?pid=${jvm.pid}`)).json();
  assert.equal(hooks, "attached");
});

/** Starts a version of the service `api`, which then has the launcher's input until that is no number. */
const deploy = (version) =>
  launcher.ask(
    `echo started; OTEL_SERVICE_NAME=api OTEL_RESOURCE_ATTRIBUTES=service.version=${version} ./api-${version}.0; echo ended`,
  );

// Version 1 of `api` lives through four phases. Version 2 lives briefly, and its `heavy` takes three times as long.
await deploy(1);
await phase(() => Promise.all([jvm.ask(""), deep.ask("0.2 0.2 200"), odd.ask("0.2 0 0")]));
await phase(() => Promise.all([launcher.ask("0.2 0.2 0"), worker.ask("early 0.4")]));

/** `shop` spends 70% in `heavy` in the first, and 20% in the second; 45% of 2 seconds in all. */
export const first = await phase(() => shop.ask("0.7 0.3 0"));
/** In this one, the worker's only busy thread is `late`. */
export const second = await phase(() => Promise.all([shop.ask("0.2 0.8 0"), worker.ask("late 0.2")]));

await launcher.ask("end");
await deploy(2);
await launcher.ask("0.6 0.2 0");
await launcher.ask("end");
// The worker has spent 0.6 s as the service `before`, and spends 0.2 s as `after`.
await worker.ask("after");
await phase(() => worker.ask("0.2 0 0"));
