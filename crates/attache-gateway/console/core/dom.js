// Makes elements. Strings become text nodes and nothing is parsed, so no text can turn into markup.

const SVG_TAGS = new Set(["svg", "g", "defs", "marker", "path", "rect", "line", "title", "svg-a"]);

/**
 * `h("a.button", {href}, "text", child)`. The tag `svg-a` is a link within a drawing.
 * @template {string} S
 * @param {S} selector
 * @param {Attributes | Child} [first]
 * @param {Child[]} rest
 * @returns {ElementOf<S>}
 */
export function h(selector, first, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg-", ""))
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  if (first?.constructor === Object) setAttributes(element, /** @type {Attributes} */ (first));
  else rest.unshift(/** @type {Child} */ (first));
  return /** @type {ElementOf<S>} */ (fill(element, rest));
}

/** @param {HTMLElement | SVGElement} element @param {Attributes} attributes */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), /** @type {EventListener} */ (value));
    } else if (name === "style") {
      // The content security policy refuses the attribute, and allows this.
      for (const [property, text] of Object.entries(value)) element.style.setProperty(property, text);
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
}

/** Replaces what an element holds. @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
  return element;
}

/** @param {Element} element @param {Child} child */
export function append(element, child) {
  if (Array.isArray(child)) child.forEach((one) => append(element, one));
  else if (child instanceof Node) element.append(child);
  else if (child || child === 0) element.append(String(child));
}

let lastId = 0;

/** An id by which one element can name another. */
export const newId = () => `element-${++lastId}`;
