// What a panel says in place of its content: that it is loading, has failed or is empty.

import { NO_ANSWER, Outage, isDaemonDown } from "./connection.js";
import { element } from "./dom.js";
import { refresh } from "./redraw.js";

/** @typedef {{title: string, run: () => void}} Action */
/** @typedef {{value?: unknown, error?: Error, busy: boolean, remedy?: Action}} State */

/** @type {Action} */
const RETRY = { title: "Try again", run: refresh };

/** @param {Action} action */
export const actionButton = ({ title, run }) => element("button", { onclick: run }, title);

/** @param {State} state @param {string} empty @returns {{text: string, isBad?: boolean, action?: Action}} */
function noticeOf({ value, error, busy, remedy }, empty) {
  // The page's banner explains an outage, and the page retries by itself.
  if (error instanceof Outage || (busy && isDaemonDown())) return { text: NO_ANSWER };
  if (error) return { text: error.message, isBad: true, action: remedy ?? RETRY };
  if (busy && (empty || !value)) return { text: "Loading…" };
  return { text: empty, action: remedy };
}

/** @param {HTMLElement} panel @param {State} state @param {string} empty Why there is nothing to show, if so. */
export function showState(panel, state, empty = "") {
  const notice = /** @type {HTMLElement} */ (panel.querySelector(".notice"));
  const { text, isBad, action } = noticeOf(state, empty);
  panel.setAttribute("aria-busy", String(state.busy && !isDaemonDown()));
  notice.hidden = !text;
  if (notice.textContent === text + (action?.title ?? "")) return;
  notice.replaceChildren(
    element("p", { className: isBad ? "bad" : "" }, text),
    action ? actionButton(action) : "",
  );
}
