// Links to the view's profile in every format.

import { address } from "./api.js";
import { FILTERS, FORMATS } from "./catalog.js";
import { byId, element, field, span } from "./dom.js";
import { subjectOf } from "./profiles.js";
import { TYPES } from "./types.js";
import { fromSpan, spanOf } from "./view.js";

const links = FORMATS.map(({ title, use }) =>
  element(
    "a",
    { onclick: () => byId("downloads").hidePopover() },
    element("b", {}, title),
    span("faint", use),
  ),
);
byId("downloads").append(...links);

/**
 * @param {import("./view.js").View} view
 * @param {import("./view.js").Span | undefined} covered By its profile.
 */
export function showDownloads(view, covered) {
  field("download-open").disabled = !covered;
  if (!covered) return;
  const { recordOnly, timeless } = TYPES[view.type];
  const range = spanOf(view) ?? covered;
  let times = timeless && !view.from ? {} : fromSpan(range);
  if (recordOnly) times = { seconds: String(Math.max(1, Math.round((range.until - range.from) / 1e3))) };
  const start = new Date(range.from).toISOString().replace(/[-:]|\.\d+/g, "");
  const name = [...FILTERS.map((it) => view[it]).filter(Boolean), view.type, start]
    .join("-")
    .replace(/[^\w.-]+/g, "_");
  FORMATS.forEach(({ name: format, extension }, at) => {
    links[at].href = address("profile", { ...subjectOf(view), ...times, format });
    links[at].download = name + extension;
  });
}
