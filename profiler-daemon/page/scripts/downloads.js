// Saves the view's profile, or its comparison with the baseline, in any format.

import { address, request } from "./api.js";
import { Banner } from "./banner.js";
import { DIFF_FORMATS, FORMATS } from "./catalog.js";
import { Outage, recovery } from "./connection.js";
import { byId, element, field, span } from "./dom.js";
import { comparisonOf, samplesOf, shapeOf } from "./parameters.js";
import { onChange } from "./redraw.js";
import { currentView, fromSpan } from "./view.js";

/** @typedef {import("./view.js").Span} Span */

/** In milliseconds: how long the browser has to read a file that it was handed. */
const HANDOVER = 60_000;

const [menu, banner] = [byId("downloads"), new Banner("downloading")];

/** @param {string} url @param {AbortSignal} signal */
async function fetchFile(url, signal) {
  for (;;) {
    try {
      return await request(url, { signal });
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
      await recovery();
    }
  }
}

/** The page fetches the file itself, since a plain link fails without a word. @param {string} url */
async function download(url) {
  const controller = new AbortController();
  banner.show(["Waiting for the download…"], [{ title: "Cancel", run: () => controller.abort() }]);
  try {
    const { headers, body } = await fetchFile(url, controller.signal);
    const name = /filename="?([^";]+)/.exec(headers.get("content-disposition") ?? "")?.[1] ?? "profile";
    const href = URL.createObjectURL(new Blob([body], { type: "application/octet-stream" }));
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), HANDOVER);
    banner.hide();
  } catch (error) {
    if (!controller.signal.aborted)
      banner.fail(`The download failed. ${/** @type {Error} */ (error).message}`);
  }
}

/** @param {string} route @param {import("./api.js").Parameters} parameters @param {typeof FORMATS} formats */
const links = (route, parameters, formats) =>
  formats.map(({ name: format, title, use }) => {
    const href = address(route, { ...parameters, format });
    const onclick = (/** @type {Event} */ event) => {
      event.preventDefault();
      menu.hidePopover();
      void download(href);
    };
    return element("a", { href, onclick }, element("b", {}, title), span("faint", use));
  });

const fillMenu = onChange((/** @type {string} */ _address, /** @type {Span} */ covered) => {
  const view = currentView();
  const { since, ...samples } = samplesOf(view);
  const parameters = { ...samples, ...shapeOf(view), ...(since ? fromSpan(covered) : {}) };
  menu.replaceChildren(...links("profile", parameters, FORMATS));
  if (!view.base) return;
  const comparisons = links("diff", { ...parameters, ...comparisonOf(view) }, DIFF_FORMATS);
  menu.prepend(
    element("h2", {}, "The comparison"),
    ...comparisons,
    element("h2", {}, "Without the baseline"),
  );
});

/** @param {Span | undefined} covered By the view's profile. */
export function showDownloads(covered) {
  field("download-open").disabled = !covered;
  if (covered) fillMenu(location.hash, covered);
}
