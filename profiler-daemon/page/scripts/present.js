// When "now" is. For a daemon that only reads stored history, it is where that ends.

import { address, request } from "./api.js";

/** @returns {Promise<number | undefined>} */
async function fetchEnd() {
  const { read_only: isReadOnly, until } = await (await request(address("history"), {})).json();
  return isReadOnly ? Date.parse(until) + 1 : undefined;
}

// Whatever is wrong, the panels' own requests will say it.
const end = await fetchEnd().catch(() => undefined);

/** In Unix milliseconds. */
export const now = () => end ?? Date.now();

/**
 * The parameters for the last so many `seconds`, which the daemon calls `name`.
 * @param {number} seconds @returns {Record<string, string>}
 */
export const lastOf = (seconds, name = String(seconds)) =>
  end === undefined ? { since: name } : { from: String(end - seconds * 1e3), until: String(end) };
