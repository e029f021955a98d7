// Requests to the daemon.

/** @typedef {import("./view.js").Span} Span */

/** @param {Record<string, string>} parameters Those that are empty are left out. */
export const queryOf = (parameters) =>
  new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();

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
  throw new Error(asSentence(sentence));
}

/** @param {string} words */
export const asSentence = (words) => `${words.charAt(0).toUpperCase()}${words.slice(1)}.`;

/**
 * A reply in JSON, the time that it covers, and how many seconds of that have no data.
 * @param {string} route @param {Record<string, string>} parameters @param {AbortSignal} signal
 * @returns {Promise<{body: any, span: Span, missing: number}>}
 */
export async function get(route, parameters, signal) {
  const reply = await request(address(route, parameters), { signal });
  // The daemon converts between two clocks, so a whole second may come as 59.999.
  const instant = (/** @type {string} */ header) =>
    10 * Math.round(Date.parse(reply.headers.get(header) ?? "") / 10);
  const [from, until] = ["x-profile-from", "x-profile-until"].map(instant);
  // What is before history lies outside the time that it covers.
  const causes = reply.headers.get("x-profile-missing")?.split(", ") ?? [];
  const missing = causes.reduce((sum, it) => sum + (it.includes("before history") ? 0 : parseFloat(it)), 0);
  return { body: await reply.json(), span: { from, until }, missing };
}
