// When "now" is. It is read from the daemon's clock, and stands still until a refresh, so that all panels
// cover the same time. For a daemon that only reads stored history, it is where that ends.

import { MissingTime, get } from "./api.js";
import { generation, onChange } from "./redraw.js";

/** @typedef {import("./api.js").Parameters} Parameters */

async function fetchPresent() {
  const { read_only: isReadOnly, until } = (await get("history", {})).body;
  if (isReadOnly) return Date.parse(until) + 1;
  // History's own end lags until a query collects the latest samples.
  try {
    return (await get("series", { since: "10s" })).span.until;
  } catch (error) {
    if (error instanceof MissingTime) return Date.now();
    throw error;
  }
}

const presentOf = onChange((/** @type {number} */ _generation) => fetchPresent());

/** In Unix milliseconds. */
export const present = () => presentOf(generation());

/**
 * As `get`, but a `since`, in seconds, ends at the page's present.
 * @param {string} route @param {Parameters} parameters @param {AbortSignal} signal
 */
export async function query(route, { since, ...parameters }, signal) {
  if (!since) return get(route, parameters, signal);
  const until = await present();
  return get(
    route,
    { ...parameters, from: String(until - Number(since) * 1e3), until: String(until) },
    signal,
  );
}
