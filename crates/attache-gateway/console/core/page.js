// One visit to a page. All that the page loads, polls or opens ends with the visit, and it can then no
// longer change the address.

import { addressOf } from "./address.js";
import { View } from "./view.js";

export class Page {
  #closing = new AbortController();
  signal = this.#closing.signal;
  #steps;

  /**
   * @param {{steps: string[], query: Record<string, string>}} address
   * @param {string} item The step that the route has a * for, such as an agent's name.
   */
  constructor({ steps, query }, item) {
    this.#steps = steps;
    this.query = query;
    this.item = item;
  }

  close() {
    this.#closing.abort();
  }

  /**
   * A view without which the page cannot be shown.
   * @template T
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {(data: T) => Child} draw
   */
  async view(load, draw) {
    const view = new View(this.signal, load, draw);
    view.followChanges();
    await view.open();
    return view;
  }

  /** Goes to another page, unless the operator has left this one. @param {string[]} steps */
  go(steps) {
    if (this.signal.aborted) return;
    this.close();
    location.hash = addressOf(steps);
  }

  /** Keeps choices in the address, so that a reload or a copied link shows the same. @param {Query} query */
  remember(query) {
    if (!this.signal.aborted) history.replaceState(null, "", addressOf(this.#steps, query));
  }
}
