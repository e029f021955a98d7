// What stands around the profile: the zoom, the verdict of a comparison, and how complete the profile is.

import { byId, element, fill, span } from "./dom.js";
import { change, duration, fromTo, period } from "./format.js";
import { onChange } from "./redraw.js";
import { go } from "./view.js";

/** @typedef {import("./profiles.js").Profile} Profile */

/** Of the baseline's figures, those that say how far it can be trusted. */
const BASELINE_HEADINGS = ["Samples", "Events", "Missing", "Lived"];

/** @param {string} heading @param {string} figures */
const item = (heading, figures) => span("", span("faint", `${heading} `), figures);

/** @param {string} subject @param {boolean | undefined} isIncomplete */
const warning = (subject, isIncomplete) =>
  isIncomplete ? element("b", { className: "bad" }, `${subject} is incomplete`) : "";

const showCompleteness = onChange((/** @type {Profile | undefined} */ profile) => {
  if (!profile) return fill(byId("summary"), []);
  const { span: covered, base } = profile;
  const ofBase = base?.completeness.filter(([heading]) => BASELINE_HEADINGS.includes(heading)) ?? [];
  fill(byId("summary"), [
    warning("This profile", profile.isIncomplete),
    warning("The baseline", base?.isIncomplete),
    item("Covers", `${period(covered)} (${duration((covered.until - covered.from) / 1e3)})`),
    ...profile.completeness.map(([heading, figures]) => item(heading, figures)),
    ...ofBase.map(([heading, figures]) => item(`Baseline ${heading.toLowerCase()}`, figures)),
  ]);
});

const showZoom = onChange((/** @type {Profile | undefined} */ profile, /** @type {number} */ node) => {
  byId("unzoom").hidden = !profile || node === 0;
  const name = node < 0 ? "a frame that is not in this profile" : (profile?.tree.name(node) ?? "");
  fill(byId("unzoom"), [span("faint", "zoom"), element("b", {}, name)]);
});

/** @param {Profile} profile @param {string} tab @returns {import("./dom.js").Child[]} */
function verdict({ tree, base, measure }, tab) {
  if (!base || !tree.baseTotal) return [];
  if (tab !== "flame" && tab !== "functions") return [span("faint", "This view leaves the baseline out.")];
  // Shares add up to the same on both sides.
  if (base.by === "share") return [];
  const [factor, isSignificant] = [tree.factor(0), tree.isSignificant(0)];
  const className = !isSignificant ? "" : factor > 1 ? "more" : "less";
  return [
    span("faint", "Overall "),
    `${fromTo(measure(tree.baseTotal[0]), measure(tree.total[0]))}, `,
    element("b", { className }, change(factor, isSignificant)),
  ];
}

const showVerdict = onChange((/** @type {Profile | undefined} */ profile, /** @type {string} */ tab) => {
  const parts = profile ? verdict(profile, tab) : [];
  fill(byId("verdict"), parts);
  byId("verdict").hidden = !parts.length;
});

/**
 * @param {import("./view.js").View} view
 * @param {Profile | undefined} profile
 * @param {number} zoomed A node, or -1.
 */
export function showSummary(view, profile, zoomed) {
  showCompleteness(profile);
  showVerdict(profile, view.tab);
  showZoom(view.tab === "flame" ? profile : undefined, zoomed);
}

byId("unzoom").onclick = () => go({ zoom: "" });
