// Notices that the daemon does not answer, says so, and has the page ask again once it does.

import { byId } from "./dom.js";
import { redraw, refresh } from "./redraw.js";

export const NO_ANSWER = "No answer from the daemon.";

/** In milliseconds. A request that takes this long has the daemon's health checked, which may take as long. */
const PATIENCE = 2000;
/** In milliseconds. The pause grows while requests keep failing although the health check passes. */
const [SHORTEST_PAUSE, LONGEST_PAUSE] = [500, 30_000];

/** A request that did not reach the daemon. */
export class Outage extends Error {
  message = NO_ANSWER;
}

let [isDown, isChecking, hasFailed] = [false, false, false];
let lastRetry = { at: -Infinity, pause: SHORTEST_PAUSE };

export const isDaemonDown = () => isDown;

/** Resolves when the daemon answers again. @returns {Promise<unknown>} */
export const recovery = () => new Promise((resolve) => addEventListener("recovery", resolve, { once: true }));

/** A route's address, relative to the page so that a proxy may serve both under a prefix. @param {string} route */
export function locate(route) {
  const url = new URL(route, location.href);
  // `fetch` refuses a URL with a password. The browser sends the one that it has.
  url.username = url.password = "";
  return url;
}

/** The daemon's errors are plain text. Anything else is a proxy's. @param {Response} reply */
export const isDaemonsError = (reply) => reply.headers.get("content-type")?.startsWith("text/plain") === true;

/** @param {Response} reply */
const isBadGateway = (reply) => reply.status === 502 || (reply.status === 503 && !isDaemonsError(reply));

/** @param {boolean} down */
function setDown(down) {
  if (down === isDown) return;
  isDown = down;
  byId("outage").hidden = !down;
  redraw();
}

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

const isAnswering = () =>
  fetch(locate("healthz"), { signal: AbortSignal.timeout(PATIENCE) }).then(
    (reply) => !isBadGateway(reply),
    () => false,
  );

/** Polls until the daemon answers. Requests that still wait are left to end, and those that failed are repeated. */
async function checkHealth() {
  if (isChecking) return;
  isChecking = true;
  const isRepeated = performance.now() - lastRetry.at < 2 * LONGEST_PAUSE;
  const pause = isRepeated ? Math.min(2 * lastRetry.pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
  if (hasFailed) await sleep(pause);
  while (!(await isAnswering())) {
    setDown(true);
    await sleep(SHORTEST_PAUSE);
  }
  isChecking = false;
  setDown(false);
  if (!hasFailed) return;
  [hasFailed, lastRetry] = [false, { at: performance.now(), pause }];
  dispatchEvent(new Event("recovery"));
  refresh();
}

/**
 * A reply with all of its body. It has no time limit, since a recording may take an hour.
 * @param {string} url @param {RequestInit} options
 */
export async function fetchWhole(url, options) {
  const watchdog = setInterval(checkHealth, PATIENCE);
  try {
    const reply = await fetch(url, options);
    if (isBadGateway(reply)) throw new Outage();
    return { reply, body: await reply.arrayBuffer() };
  } catch (error) {
    if (options.signal?.aborted) throw error;
    hasFailed = true;
    setDown(true);
    void checkHealth();
    throw new Outage();
  } finally {
    clearInterval(watchdog);
  }
}
