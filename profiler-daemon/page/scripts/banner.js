// A line above the profile, about work that goes on while the user does something else.

import { byId, span } from "./dom.js";
import { actionButton } from "./notice.js";

/** @typedef {import("./notice.js").Action} Action */

export class Banner {
  #element;

  /** @param {string} id */
  constructor(id) {
    this.#element = byId(id);
  }

  /** @param {import("./dom.js").Child[]} content @param {Action[]} actions Each also closes the banner. */
  show(content, actions) {
    const buttons = actions.map(({ title, run }) => actionButton({ title, run: () => (this.hide(), run()) }));
    this.#element.replaceChildren(span("message", ...content), ...buttons);
    this.#element.hidden = false;
  }

  /** @param {string} sentence */
  fail(sentence) {
    this.show([span("bad", sentence)], [{ title: "Close", run() {} }]);
  }

  hide() {
    if (this.#element.contains(document.activeElement)) byId("profile").focus({ preventScroll: true });
    this.#element.hidden = true;
  }
}
