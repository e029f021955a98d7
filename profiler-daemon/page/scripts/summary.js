// What stands around the profile: the zoom, how much the search matches, and how complete it is.

import { byId, element, fill, span } from "./dom.js";
import { amount, duration, percent, period } from "./format.js";
import { onChange } from "./latest.js";
import { matchedWeight, matches } from "./search.js";
import { go } from "./view.js";

/** @typedef {import("./profiles.js").Shown} Shown */

/** The share of samples or of time that may be lost or cut before the profile is called incomplete. */
const TOLERATED = 0.01;

/** @param {string} heading @param {string} figures */
const item = (heading, figures) => span("", span("faint", `${heading} `), figures);

/** @param {string} subject @param {import("./profiles.js").Profile} profile */
const warning = (subject, { lacking, span, seconds }) =>
  lacking > TOLERATED || seconds * 1e3 < (1 - TOLERATED) * (span.until - span.from)
    ? [element("b", { className: "bad" }, `${subject} is incomplete`)]
    : [];

const showCompleteness = onChange((/** @type {Shown | undefined} */ shown) => {
  if (!shown) return fill(byId("summary"), []);
  const { profile, base } = shown;
  fill(byId("summary"), [
    ...warning("This profile", profile),
    item("Covers", `${period(profile.span)} (${duration((profile.span.until - profile.span.from) / 1e3)})`),
    ...profile.completeness.map(([heading, figures]) => item(heading, figures)),
    ...(base
      ? [item("Baseline", amount(base.tree.total[0], base.type)), ...warning("The baseline", base)]
      : []),
  ]);
});

const showZoom = onChange((/** @type {Shown | undefined} */ shown, /** @type {number} */ node) => {
  byId("unzoom").hidden = !shown || node === 0;
  const name = node < 0 ? "a frame that is not in this profile" : (shown?.tree.name(node) ?? "");
  fill(byId("unzoom"), [span("faint", "zoom"), element("b", {}, name)]);
});

const showMatched = onChange(
  /** @param {Shown | undefined} shown @param {number} top @param {string} search */
  (shown, top, search) => {
    const matching = shown && matches(shown.tree, search);
    if (!matching) return fill(byId("matched"), []);
    const { tree, profile, measure } = shown;
    const weight = matchedWeight(tree, top, matching);
    const base = tree.baseTotal && matchedWeight(tree, top, matching, tree.baseTotal);
    let text = `${percent(weight, tree.total[0])} match, ${amount(weight, profile.type)}`;
    if (base !== undefined) text = `${measure(base)} → ${measure(weight)} match`;
    fill(byId("matched"), [weight || base ? text : "No match"]);
  },
);

/**
 * @param {import("./view.js").View} view
 * @param {Shown | undefined} shown
 * @param {number} zoomed A node, or -1.
 */
export function showSummary(view, shown, zoomed) {
  const explored = view.tab === "threads" ? undefined : shown;
  showCompleteness(shown);
  showZoom(explored, zoomed);
  showMatched(explored, Math.max(0, zoomed), view.search);
}

byId("unzoom").onclick = () => go({ zoom: "" });
