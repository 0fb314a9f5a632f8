// What pages are laid out with: headings, panels, lists of facts, tables and plain buttons.

import { h } from "../core/dom.js";

/** @param {Child[]} buttons */
export const actions = (...buttons) => h("div.actions", buttons);

/** The first child of `title` also names the browser's tab. @param {Child} title @param {Child[]} buttons */
export function heading(title, ...buttons) {
  return h("div.heading", h("h1", { tabindex: -1 }, title), actions(buttons));
}

/** @param {Child[]} text */
export const lead = (...text) => h("p.lead", text);

/** @param {Child} title @param {Child[]} content */
export const panel = (title, ...content) => h("section.panel", h("h2", title), content);

/** @param {Child} title @param {Child} buttons @param {Child[]} content */
export function panelWithActions(title, buttons, ...content) {
  return h("section.panel", h("div.heading", h("h2", title), actions(buttons)), content);
}

/** A fact that has no value is left out. @param {Record<string, Child>} pairs */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** On a phone each row becomes a block. @template T @param {Columns<T>} columns @param {T[]} items */
export function table(columns, items) {
  const shown = Object.entries(columns).flatMap(([name, cell]) =>
    cell ? [{ label: name.replace(/#$/, ""), kind: name.endsWith("#") ? ".figure" : "", cell }] : [],
  );
  /** @param {T} item */
  const row = (item) =>
    h(
      "tr",
      shown.map(({ label, kind, cell }) => h(`td${kind}`, { "data-label": label }, h("div", cell(item)))),
    );
  const head = h(
    "tr",
    shown.map(({ label, kind }) => h(`th${kind}`, { scope: "col" }, label)),
  );
  return h("table", h("thead", head), h("tbody", items.map(row)));
}

/**
 * A button that changes nothing by itself, such as one that opens a dialog.
 * @param {`button${string}`} selector
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} [subject] Tells the buttons of several rows apart, for those who do not see the row.
 */
export function button(selector, label, onclick, subject) {
  return h(selector, { type: "button", onclick, "aria-label": subject && `${label} ${subject}` }, label);
}

/**
 * Links of which one leads to the present page.
 * @param {"tabs" | "choices"} look
 * @param {string} label
 * @param {{text: string, href: string, isCurrent: boolean}[]} links
 */
export function switcher(look, label, links) {
  return h(
    `nav.${look}`,
    { "aria-label": label },
    links.map(({ text, href, isCurrent }) => h("a", { href, "aria-current": isCurrent && "page" }, text)),
  );
}
