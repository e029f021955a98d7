// The colours of the timeline's layers and the list's rows. A service keeps its colour when it is chosen.

/** As many as `theme.css` has. */
export const COLOURS = 7;
export const REST = "var(--series-rest)";

/** For each dimension, the value that has each colour. @type {Map<string, (string | undefined)[]>} */
const owners = new Map();

/**
 * Gives free colours to the busiest values that have none.
 * @param {string} by @param {string[]} values Busiest first.
 * @param {boolean} areAll They are not narrowed to a chosen one, so they may take the colours of others.
 */
export function assignColours(by, values, areAll) {
  const slots = owners.get(by) ?? Array.from({ length: COLOURS }, () => undefined);
  owners.set(by, slots);
  const busiest = values.slice(0, COLOURS);
  for (const value of busiest.filter((it) => !slots.includes(it))) {
    let free = slots.indexOf(undefined);
    if (free < 0 && areAll) free = slots.findIndex((owner) => !busiest.includes(owner ?? ""));
    if (free >= 0) slots[free] = value;
  }
}

/** @param {string} by @param {string} value */
export function colourOf(by, value) {
  const slot = owners.get(by)?.indexOf(value) ?? -1;
  return slot < 0 ? REST : `var(--series-${slot})`;
}
