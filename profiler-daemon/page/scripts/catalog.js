// What the daemon offers, as tables. A new format is one row here.

/** @typedef {{title: string, hue: number, saturation: number, dotted?: boolean}} Kind */

/**
 * By name. Each profile brings the kinds of its languages. A `dotted` name may lose its package where it does not fit.
 * @type {Map<string, Kind>}
 */
const KINDS = new Map([
  ["root", { title: "All", hue: 220, saturation: 10 }],
  ["process", { title: "Process", hue: 42, saturation: 32 }],
  ["native", { title: "Native", hue: 24, saturation: 88 }],
  ["kernel", { title: "Kernel", hue: 213, saturation: 80 }],
  ["marker", { title: "Marker", hue: 0, saturation: 0 }],
]);

/** @param {Record<string, Kind>} styles */
export function learnKinds(styles) {
  for (const [name, kind] of Object.entries(styles)) KINDS.set(name, kind);
}

/** @param {string} name @returns {Kind} */
export const kindOf = (name) => KINDS.get(name) ?? { title: name, hue: 270, saturation: 45 };

/** Tables and patterns tell the kernel's functions by this ending. A graph has colours for that. */
const KERNEL_SUFFIX = "_[k]";

/** @param {string} name As a graph has it. @param {string} kind */
export const tableName = (name, kind) => (kind === "kernel" ? name + KERNEL_SUFFIX : name);

/** @param {string} name As a table has it. @param {string} kind */
export const graphName = (name, kind) =>
  kind === "kernel" && name.endsWith(KERNEL_SUFFIX) ? name.slice(0, -KERNEL_SUFFIX.length) : name;

export const GROUPS = {
  "": "Program",
  pid: "Process",
  thread: "Thread",
  role: "Thread's role",
  creator: "Thread's creator",
  "label:service": "Service",
  "label:version": "Version",
  kernel: "Kokkos kernel",
  none: "First frame",
};

/** What processes can be listed and chosen by. Each lies within those before it. */
export const DIMENSIONS = {
  node: "Node",
  namespace: "Namespace",
  service: "Service",
  version: "Version",
  unit: "Unit",
  pod: "Pod",
  container: "Container",
  comm: "Program",
  pid: "Process",
};

/** The parameters that say whose samples are wanted, from wide to narrow. */
export const FILTERS = [...Object.keys(DIMENSIONS), "tree", "thread", "tid"];

/** @type {Record<string, {title: string, seconds: number}>} */
export const WINDOWS = {
  "1m": { title: "minute", seconds: 60 },
  "5m": { title: "5 minutes", seconds: 300 },
  "15m": { title: "15 minutes", seconds: 900 },
  "1h": { title: "hour", seconds: 3600 },
  "6h": { title: "6 hours", seconds: 21600 },
  "24h": { title: "24 hours", seconds: 86400 },
  "3d": { title: "3 days", seconds: 259200 },
  "7d": { title: "7 days", seconds: 604800 },
  "2w": { title: "2 weeks", seconds: 1209600 },
  "30d": { title: "30 days", seconds: 2592000 },
};

export const TABS = {
  flame: "Flame graph",
  functions: "Functions",
  callers: "Callers",
  lines: "Lines",
  threads: "Threads",
};

/** The values of `/diff`'s `by`. */
export const SCALES = { cores: "Compare per second", seconds: "Compare totals", share: "Compare shares" };

export const FORMATS = [
  { name: "pprof", title: "pprof", use: "For go tool pprof, with files and lines" },
  { name: "svg", title: "Flame graph", use: "One interactive SVG file" },
  { name: "speedscope", title: "speedscope", use: "A profile for each thread" },
  { name: "folded", title: "Folded stacks", use: "A line for each stack" },
  { name: "text", title: "Text", use: "A report of a screen or two" },
];

export const DIFF_FORMATS = [
  { name: "text", title: "Text", use: "What changed, and by what factor" },
  { name: "svg", title: "Flame graph", use: "In red and blue" },
  { name: "pprof", title: "pprof", use: "Both sides, for go tool pprof" },
];
