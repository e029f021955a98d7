// Keeps the keyboard's focus near where it was, and makes each list one stop for the Tab key.

/** How many rows each key moves by. @type {Record<string, number>} */
const STRIDES = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };

/** @param {Element | null | undefined} element @returns {element is HTMLElement} */
const isShown = (element) => element instanceof HTMLElement && element.getClientRects().length > 0;

/**
 * Runs `draw`. If that removes or hides what had the focus, the nearest panel that is left gets it.
 * @param {() => void} draw
 */
export function keepingFocus(draw) {
  const before = document.activeElement;
  const panel = before?.closest("section, aside");
  draw();
  if (!panel || (document.activeElement !== document.body && isShown(document.activeElement))) return;
  const homes = [...panel.querySelectorAll("[data-home]"), panel];
  homes.find(isShown)?.focus({ preventScroll: true });
}

/** @param {HTMLElement} list @param {HTMLElement | undefined} stop */
function setTabStop(list, stop) {
  for (const button of list.querySelectorAll("button")) button.tabIndex = button === stop ? 0 : -1;
}

/** @param {Element} row */
const buttonsOf = (row) => (row instanceof HTMLButtonElement ? [row] : [...row.querySelectorAll("button")]);

/** Has the arrow keys move among the buttons in a new list's rows. @param {HTMLElement} list */
export function withArrowKeys(list) {
  const rows = [...list.children].map(buttonsOf).filter((buttons) => buttons.length);
  setTabStop(list, rows.flat().find((it) => it.getAttribute("aria-pressed") === "true") ?? rows[0]?.[0]);
  list.addEventListener(
    "focusin",
    ({ target }) => target instanceof HTMLButtonElement && setTabStop(list, target),
  );
  list.addEventListener("keydown", (event) => {
    const button = /** @type {HTMLButtonElement} */ (event.target);
    const at = rows.findIndex((buttons) => buttons.includes(button));
    const sideways = { ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0;
    if (at < 0 || event.altKey || !(sideways || event.key in STRIDES)) return;
    event.preventDefault();
    const row = rows[Math.max(0, Math.min(rows.length - 1, at + (STRIDES[event.key] ?? 0)))];
    row[Math.max(0, Math.min(row.length - 1, rows[at].indexOf(button) + sideways))].focus();
  });
  return list;
}
