// Numbers and times as people read them.

/** @param {number} number @param {string} noun */
export const count = (number, noun, plural = `${noun}${noun.endsWith("s") ? "es" : "s"}`) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return `${share.toFixed(share && Math.abs(share) < 1 ? 2 : 1)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 0.9995) return `${(seconds * 1e3).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 600) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  if (seconds < 36000) return `${(seconds / 60).toFixed(1)} min`;
  return seconds < 360000 ? `${(seconds / 3600).toFixed(1)} h` : `${(seconds / 86400).toFixed(1)} days`;
}

/** At most three digits, and none beyond thousandths. @param {number} number */
function rounded(number) {
  if (number === 0) return "0";
  if (number < 0.0005) return "<0.001";
  return number.toFixed(number < 1 ? 3 : number < 10 ? 2 : number < 100 ? 1 : 0);
}

/** @param {number} rate CPU seconds a second. */
export const cores = (rate) =>
  `${rounded(rate).replace(/\.0+$|(?<=\.\d+?)0+$/, "")} ${rate === 1 ? "core" : "cores"}`;

/**
 * A figure of a comparison.
 * @param {number} figure @param {string} by As `/diff` has it. @param {import("./types.js").ProfileType} type
 */
export function measureOf(figure, by, type) {
  if (by === "share") return percent(figure, 1);
  if (by === "seconds") return type.counts ? count(Math.round(figure), ...type.counts) : duration(figure);
  if (type.counts) return `${rounded(figure)}/s`;
  // Seconds a second that include waits are so many threads on average.
  return `${rounded(figure)} ${type.recordOnly ? "threads" : "cores"}`;
}

/** Two figures, with their unit once if they share it. @param {string} before @param {string} after */
export function fromTo(before, after) {
  const unit = after.replace(/^\S*/, "");
  return `${unit && before.endsWith(unit) ? before.slice(0, -unit.length) : before} → ${after}`;
}

/** @param {number} factor From the baseline. @param {boolean} isSignificant It is more than sampling noise. */
export function change(factor, isSignificant) {
  if (!isSignificant) return "within noise";
  if (factor === 0) return "gone";
  if (factor === Infinity) return "new";
  if (factor < 0.01) return "<0.01 times";
  return `${factor.toFixed(factor < 1.2 ? 2 : factor < 100 ? 1 : 0)} times`;
}

/**
 * A weight in a profile of `type`.
 * @param {number} weight
 * @param {import("./types.js").ProfileType} type
 */
export const amount = (weight, type) =>
  type.counts ? count(weight, ...type.counts) : duration(weight / 1e9);

/** The local time, with the date unless that is today's. @param {number} time In Unix milliseconds. */
export function clock(time, { seconds = true } = {}) {
  const date = new Date(time);
  const day = date.toLocaleDateString("en", { month: "short", day: "numeric" });
  const text = date.toTimeString().slice(0, seconds ? 8 : 5);
  return date.toDateString() === new Date().toDateString() ? text : `${day} ${text}`;
}

/** @param {import("./view.js").Span} span */
export const period = ({ from, until }) => `${clock(from)} – ${clock(until)}`;
