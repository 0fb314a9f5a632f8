// Makes elements. Strings become text nodes and nothing is parsed, so no text can turn into markup.

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "polyline", "circle", "text", "title"]);

/** `h("a.button", {href}, "text", child)`. Nested lists are flattened; null and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** The address of a page of the console. */
export function place(steps, query = {}) {
  const search = searchOf(query);
  return `#/${steps.map(encodeURIComponent).join("/")}${search}`;
}

export function searchOf(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** A link to another site if the address is http or https, and otherwise plain text. */
export function outsideLink(address) {
  const isWeb = /^https?:\/\//i.test(address) && URL.canParse(address);
  return isWeb ? h("a", { href: address, rel: "noreferrer noopener", target: "_blank" }, address) : address;
}

/** Calls `work` every `millis` while the tab is in view, until `signal` ends it. */
export async function every(millis, signal, work) {
  while (true) {
    await new Promise((wake) => setTimeout(wake, millis));
    if (signal.aborted) return;
    if (!document.hidden) await work();
  }
}
