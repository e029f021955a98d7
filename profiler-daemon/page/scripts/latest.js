// Keeps a question from being asked twice, and a late answer from replacing a newer one.

import { generation, redraw } from "./redraw.js";

/**
 * The answer to the latest question. The answer before it stays until then.
 * @template Value
 */
export class Latest {
  /** @type {Value | undefined} */
  value;
  /** @type {Error | undefined} */
  error;
  busy = false;
  #key = "";
  #running = new AbortController();

  /**
   * Starts `load` unless `question` is the one last asked, and redraws the page when it has ended.
   * @param {unknown} question @param {(signal: AbortSignal) => Promise<Value | undefined>} load
   */
  ask(question, load) {
    const key = JSON.stringify([generation(), question]);
    if (key === this.#key) return;
    this.#running.abort();
    const { signal } = (this.#running = new AbortController());
    [this.#key, this.busy, this.error] = [key, true, undefined];
    const settle = (
      /** @type {Value | undefined} */ value,
      /** @type {Error | undefined} */ error = undefined,
    ) => {
      if (signal.aborted) return;
      [this.value, this.error, this.busy] = [value, error, false];
      redraw();
    };
    load(signal).then(settle, (error) => settle(undefined, error));
  }
}
