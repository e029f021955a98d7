// Runs every test in one process, so that they share a browser and a daemon. `PROFILER` names the program.

import { test } from "node:test";

import "./tree.js";
import "./graph.js";
import "./calls.js";
import "./time.js";
import "./comparison.js";
import "./stored.js";
import "./lists.js";
import "./access.js";
import "./recordings.js";
import "./safety.js";
import "./outages.js";
import "./firefox.js";
import { browser } from "./support/browser.js";
import { stopAll } from "./support/daemon.js";

// Tests run in order, and Node.js reports once nothing is left running.
test("the browser and the programs end", async () => {
  await browser.close();
  await stopAll();
});
