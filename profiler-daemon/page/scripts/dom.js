// Builds elements. Strings become text nodes and never markup, since targets choose most of them.

/** @typedef {Node | string} Child */

export const SVG = "http://www.w3.org/2000/svg";

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** An input, a select or a button. @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {Child[]} children
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** @param {string} className @param {Child[]} children */
export const span = (className, ...children) => element("span", { className }, ...children);

/**
 * The page's policy forbids style attributes, but not this.
 * @template {HTMLElement | SVGElement} Styled
 * @param {Styled} target @param {Partial<CSSStyleDeclaration>} style
 */
export function styled(target, style) {
  Object.assign(target.style, style);
  return target;
}

/** @param {string} background */
export const swatch = (background) => styled(span("swatch"), { background });

/**
 * Replaces the children. If a button among them had the focus, the new one of its `name` gets it, or else the one
 * in its place.
 * @param {HTMLElement} parent @param {Child[]} children
 */
export function fill(parent, children) {
  const before = [...parent.querySelectorAll("button")];
  const at = before.findIndex((it) => it === document.activeElement);
  parent.replaceChildren(...children);
  if (at < 0) return;
  const after = [...parent.querySelectorAll("button")];
  const namesake = after.find((it) => it.name && it.name === before[at].name);
  (namesake ?? after[at] ?? after.at(-1))?.focus({ preventScroll: true });
}
