// A list from the admin API, with a button for more, and filters that apply as they are typed.

import { getFirst } from "../core/api.js";
import { h } from "../core/dom.js";
import { View } from "../core/view.js";
import { elementsOf, valuesOf, withoutNulls } from "./fields.js";
import { button, table } from "./layout.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/**
 * @template T
 * @param {Page} page
 * @param {object} list
 * @param {(filter: Values) => {steps: string[], query?: Query}} list.source
 * @param {Fields} [list.filters] Their values are kept in the page's address.
 * @param {(items: T[]) => Child} list.draw
 * @param {(isFiltered: boolean) => Child} list.ifEmpty
 * @param {() => void} [list.onMore]
 */
export async function pagedList(page, { source, filters = [], draw, ifEmpty, onMore }) {
  let wanted = PAGE_SIZE;
  const filter = () => withoutNulls(valuesOf(filters));

  /** @param {AbortSignal} signal */
  const load = (signal) => {
    const { steps, query } = source(filter());
    return getFirst(wanted, steps, signal, query);
  };
  const showMore = () => {
    wanted += PAGE_SIZE;
    onMore?.();
    view.refresh();
  };
  const view = new View(page.signal, load, ({ items, hasMore }) =>
    items.length
      ? [draw(items), hasMore && button("button.more", "Show more", showMore)]
      : ifEmpty(Object.keys(filter()).length > 0),
  );
  view.followChanges();

  let pause = 0;
  const oninput = () => {
    page.remember(filter());
    wanted = PAGE_SIZE;
    clearTimeout(pause);
    pause = setTimeout(() => view.restart(), TYPING_PAUSE_MS);
  };
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => event.preventDefault();
  const form = h("form.fields.filters", { role: "search", oninput, onsubmit }, elementsOf(filters));

  // A failure is shown beneath the filters, since one of them may be its cause.
  await view.restart();
  return { view, filter, elements: [filters.length > 0 && form, view.element] };
}

/** @template T @param {Columns<T>} columns @returns {(items: T[]) => Child} */
export const asTable = (columns) => (items) => h("div.panel.flush", table(columns, items));
