// The types of profile, from the table that the daemon puts into the page.

import { byId } from "./dom.js";

/**
 * @typedef {object} ProfileType
 * @property {string} key
 * @property {string} family The key of the type that this is one state of, or else its own.
 * @property {string} title
 * @property {Record<string, string>} parameters
 * @property {[singular: string, plural: string] | null} counts What its weights count, if they are not nanoseconds.
 * @property {boolean} timeless Without a chosen range, it reaches further back than the timeline.
 * @property {boolean} recordOnly History does not have it.
 * @property {boolean} sampled A recording can choose its rate.
 */

/** The states that have entries of their own in the menu, by type. @type {Record<string, Record<string, string>>} */
const STATES = { wall: { running: "running" }, offcpu: { blocked: "blocked", runnable: "waiting for one" } };

/** @type {Record<string, ProfileType>} */
export const TYPES = {};
for (const row of /** @type {Omit<ProfileType, "family">[]} */ (
  JSON.parse(byId("types").textContent ?? "")
)) {
  const type = { ...row, family: row.key };
  TYPES[type.key] = type;
  for (const [state, words] of Object.entries(STATES[type.key] ?? {})) {
    const parameters = { ...type.parameters, state };
    TYPES[state] = { ...type, key: state, title: `${type.title}: ${words}`, parameters };
  }
}
