// Requests to the daemon.

import { queryOf } from "./view.js";

/** @typedef {import("./view.js").Span} Span */

/**
 * The address of a route, relative to the page so that a proxy may serve both under a prefix.
 * @param {string} route @param {Record<string, string>} parameters
 */
export function address(route, parameters = {}) {
  const url = new URL(route, location.href);
  // `fetch` refuses a URL with a password. The browser sends the one that it has.
  url.username = url.password = "";
  url.search = queryOf(parameters);
  return url.href;
}

/** Fails with a sentence for the user. @param {string} url @param {RequestInit} options */
export async function request(url, options) {
  const reply = await fetch(url, options).catch(() => {
    throw new Error("The daemon does not answer. Check that it runs, and any tunnel to it.");
  });
  if (reply.ok) return reply;
  // The daemon's errors are plain text. Anything else is a proxy's.
  const isOurs = reply.headers.get("content-type")?.startsWith("text/plain");
  const sentence = isOurs ? (await reply.text()).trim() : `the reply was HTTP ${reply.status}`;
  throw new Error(`${sentence.charAt(0).toUpperCase()}${sentence.slice(1)}.`);
}

/**
 * A reply in JSON, and the time that it covers.
 * @param {string} route @param {Record<string, string>} parameters @param {AbortSignal} signal
 * @returns {Promise<{body: any, span: Span}>}
 */
export async function get(route, parameters, signal) {
  const reply = await request(address(route, parameters), { signal });
  // The daemon converts between two clocks, so a whole second may come as 59.999.
  const instant = (/** @type {string} */ header) =>
    10 * Math.round(Date.parse(reply.headers.get(header) ?? "") / 10);
  const [from, until] = ["x-profile-from", "x-profile-until"].map(instant);
  return { body: await reply.json(), span: { from, until } };
}
