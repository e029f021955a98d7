// The real daemon, sampling only programs that are started here.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const WORKLOADS = fileURLToPath(new URL("../../../tests/workloads", import.meta.url));
const children = [];

export const scratch = mkdtempSync(join(tmpdir(), "page-"));

/** Runs a script in the scratch folder, where `$W` is the folder of workloads. */
export const sh = (script, env = {}) =>
  execFileSync("sh", ["-ec", script], { cwd: scratch, env: { ...process.env, W: WORKLOADS, ...env } });

/** Starts a program. `line()` is its next line of output, and `ask(text)` the one that answers `text`. */
export function start(program, args = [], env = {}) {
  const options = { cwd: scratch, env: { ...process.env, ...env }, stdio: ["pipe", "pipe", "inherit"] };
  const child = spawn(program, args, options);
  children.push(child);
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const line = async () => (await lines.next()).value ?? assert.fail(`${program} has ended`);
  const ask = (text) => (child.stdin.write(`${text}\n`), line());
  return { pid: child.pid, line, ask, stop: () => stop(child) };
}

async function stop(child) {
  if (child.kill("SIGKILL")) await once(child, "exit");
}

export const stopAll = () => Promise.all(children.map(stop));

/** Starts a daemon for `targets`, and waits until it samples. */
export async function serve(targets, ...flags) {
  const program =
    process.env.PROFILER ?? assert.fail("set PROFILER to the daemon, or run `cargo xtask test`");
  const scope = targets.flatMap(({ pid }) => ["--pid", String(pid)]);
  const daemon = start(program, ["serve", ...scope, ...flags], {
    PROFILER_LISTEN: "127.0.0.1:0",
    PROFILER_LOG: "warn",
  });
  const url = `${(await daemon.line()).replace("Listening on ", "")}/`;
  await eventually(async () => assert.ok((await fetch(`${url}readyz`)).ok));
  return { ...daemon, url };
}

/** Repeats `check` until it does not throw. The limit is only there to end a test that has failed. */
export async function eventually(check) {
  for (const limit = Date.now() + 30_000; ; await new Promise((wake) => setTimeout(wake, 50))) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > limit) throw error;
    }
  }
}

/** The whole seconds in which `work` runs. History's buckets are those, so two phases share none. */
export async function phase(work) {
  const from = Math.floor(Date.now() / 1e3) * 1e3;
  await work();
  const until = Math.ceil(Date.now() / 1e3) * 1e3;
  await eventually(() => assert.ok(Date.now() > until + 20));
  return { from, until };
}

process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(scratch, { recursive: true });
});
