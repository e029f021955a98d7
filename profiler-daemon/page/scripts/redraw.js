// Asks for the page to be drawn again, and keeps a drawing from being done twice.

let refreshes = 0;

/** Counts refreshes. Nothing that was fetched before the last one is current. */
export const generation = () => refreshes;

export const redraw = () => void dispatchEvent(new Event("redraw"));

export function refresh() {
  refreshes += 1;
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
