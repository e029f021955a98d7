// Keeps work from being done twice, and a late answer from replacing a newer one.

import { element } from "./dom.js";

/** Counts refreshes. Nothing that was fetched before the last one is current. */
let generation = 0;

export const redraw = () => void dispatchEvent(new Event("redraw"));

export function refresh() {
  generation += 1;
  redraw();
}

/**
 * `work`, which runs again only when an argument has changed.
 * @template {unknown[]} Inputs, Result
 * @param {(...inputs: Inputs) => Result} work
 * @returns {(...inputs: Inputs) => Result}
 */
export function onChange(work) {
  /** @type {{inputs: Inputs, result: Result} | undefined} */
  let last;
  return (...inputs) => {
    if (!last || last.inputs.some((input, at) => input !== inputs[at]))
      last = { inputs, result: work(...inputs) };
    return last.result;
  };
}

/**
 * The answer to the latest question. The answer before it stays until then.
 * @template Value
 */
export class Latest {
  /** @type {Value | undefined} */
  value;
  error = "";
  busy = false;
  #key = "";
  #running = new AbortController();

  /**
   * Starts `load` unless `question` is the one last asked, and redraws the page when it has ended.
   * @param {unknown} question @param {(signal: AbortSignal) => Promise<Value | undefined>} load
   */
  ask(question, load) {
    const key = JSON.stringify([generation, question]);
    if (key === this.#key) return;
    this.#running.abort();
    const { signal } = (this.#running = new AbortController());
    [this.#key, this.busy, this.error] = [key, true, ""];
    const settle = (/** @type {Value | undefined} */ value, error = "") => {
      if (signal.aborted) return;
      [this.value, this.error, this.busy] = [value, error, false];
      redraw();
    };
    load(signal).then(settle, (error) => settle(undefined, error.message));
  }
}

/**
 * Shows in a panel's notice, in place of its content, that it is loading, has failed or is `empty`.
 * @param {HTMLElement} panel @param {{value?: unknown, error: string, busy: boolean}} state
 */
export function showState(panel, { value, error, busy }, empty = "") {
  const notice = /** @type {HTMLElement} */ (panel.querySelector(".notice"));
  const text = error || (busy && (empty || !value) ? "Loading…" : empty);
  panel.ariaBusy = String(busy);
  notice.hidden = !text;
  if ((notice.firstChild?.textContent ?? "") === text) return;
  const retry = error ? [element("button", { onclick: refresh }, "Try again")] : [];
  notice.replaceChildren(element("p", { className: error ? "bad" : "" }, text), ...retry);
}
