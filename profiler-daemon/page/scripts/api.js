// Requests to the daemon.

import { fetchWhole, isDaemonsError, locate } from "./connection.js";

/** @typedef {import("./view.js").Span} Span */
/** @typedef {Record<string, string>} Parameters */

/** The daemon has no data for any of the time that was asked for. */
export class MissingTime extends Error {}

/**
 * Parameters that are empty are left out, except a baseline's, which would inherit a value.
 * @param {Parameters} parameters
 */
export const queryOf = (parameters) =>
  new URLSearchParams(
    Object.entries(parameters).filter(([name, value]) => value || name.startsWith("base.")),
  ).toString();

/** @param {string} route @param {Parameters} parameters */
export function address(route, parameters = {}) {
  const url = locate(route);
  url.search = queryOf(parameters);
  return url.href;
}

/** @param {string} words */
export const asSentence = (words) => `${words.charAt(0).toUpperCase()}${words.slice(1)}.`;

/** @param {ArrayBuffer} body */
export const textOf = (body) => new TextDecoder().decode(body);

/** Fails with a sentence for the user. @param {string} url @param {RequestInit} options */
export async function request(url, options = {}) {
  const { reply, body } = await fetchWhole(url, options);
  if (reply.ok) return { headers: reply.headers, body };
  const words = isDaemonsError(reply) ? textOf(body).trim() : `the reply was HTTP ${reply.status}`;
  throw new (reply.headers.has("x-profile-missing-ns") ? MissingTime : Error)(asSentence(words));
}

/**
 * A reply in JSON, and the time that it covers.
 * @param {string} route @param {Parameters} parameters @param {AbortSignal} [signal]
 * @returns {Promise<{body: any, span: Span, headers: Headers}>}
 */
export async function get(route, parameters, signal) {
  const { headers, body } = await request(address(route, parameters), { signal });
  // The daemon converts between two clocks, so a whole second may come as 59.999.
  const instant = (/** @type {string} */ name) => 10 * Math.round(Date.parse(headers.get(name) ?? "") / 10);
  const [from, until] = ["x-profile-from", "x-profile-until"].map(instant);
  return { body: JSON.parse(textOf(body)), span: { from, until }, headers };
}
