// A part of a page that shows what it loads. This is the only place where answers are put on a page.
//
// Only the latest load of a view is drawn, and none once its page has closed. A view holds no form, so
// drawing it again loses nothing that was typed.

import { failure, messageOf, notice } from "../ui/notices.js";
import { ApiError } from "./api.js";
import { fill, h } from "./dom.js";
import { rememberFocus, rememberOpenDetails } from "./focus.js";

export const SLOW_MS = 10_000;
/** A view waits this many times as long as its load took, so that a costly one leaves the gateway idle. */
const REST_FACTOR = 4;
const GIVE_UP_MS = 60_000;

/** The views that are on the screen. @type {Set<View<any>>} */
const shown = new Set();

/** Brings all that is on the screen up to date, as is needed after any change. */
export const refreshViews = () => Promise.all([...shown].map((view) => view.refresh()));

/** @template T */
export class View {
  #status = h("div");
  #content = h("div.stack");
  element = h("div.view.stack", this.#status, this.#content);
  #signal;
  #load;
  #draw;
  /** The load that is under way. @type {AbortController | null} */
  #loading = null;
  /** When the latest load began, and how long the last one took that ended. */
  #began = 0;
  #tookMs = 0;
  /** The data on the screen, as JSON. Null if there is none, or if it answers an earlier question. */
  #drawn = /** @type {string | null} */ (null);
  #statusText = "";

  /**
   * @param {AbortSignal} signal Ends the view.
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {(data: T) => Child} draw
   */
  constructor(signal, load, draw) {
    this.#signal = signal;
    this.#load = load;
    this.#draw = draw;
  }

  /** Has `refreshViews` include this one. */
  followChanges() {
    if (this.#signal.aborted) return;
    shown.add(this);
    this.#signal.addEventListener("abort", () => shown.delete(this));
  }

  /** The first load, for a page that is of no use without it. It throws what the load throws. */
  async open() {
    this.#show(await this.#load(this.#signal));
  }

  /** Loads the answer to a new question, such as another filter. If that fails, the old answer goes. */
  restart() {
    this.#drawn = null;
    return this.refresh();
  }

  /** Loads again. It never throws: a failure is shown in the view. */
  async refresh() {
    if (this.#signal.aborted) return;
    this.#loading?.abort();
    const loading = (this.#loading = new AbortController());
    this.#began = performance.now();
    const signal = AbortSignal.any([this.#signal, loading.signal]);
    const slow = setTimeout(() => signal.aborted || this.#sayItIsSlow(), SLOW_MS);
    this.element.ariaBusy = String(this.#drawn === null);
    try {
      const data = await this.#load(signal);
      if (!signal.aborted) this.#show(data);
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    } finally {
      clearTimeout(slow);
      if (this.#loading === loading) {
        this.#loading = null;
        this.#tookMs = performance.now() - this.#began;
        this.element.ariaBusy = "false";
      }
    }
  }

  /** Refreshes while the tab is in view. @param {number} everyMs @param {() => boolean} [isWanted] */
  async keepFresh(everyMs, isWanted = () => true) {
    while (!this.#signal.aborted) {
      await sleep(Math.max(everyMs, Math.min(this.#tookMs * REST_FACTOR, GIVE_UP_MS)));
      // A connection can stay open and silent for good, so after a while the next load replaces this one.
      const isIdle = !this.#loading || performance.now() - this.#began > GIVE_UP_MS;
      if (isIdle && !document.hidden && isWanted()) this.refresh();
    }
  }

  /** @param {T} data */
  #show(data) {
    this.#setStatus("", null);
    const text = JSON.stringify(data ?? null);
    if (text !== this.#drawn) this.#replace(this.#content, this.#draw(data));
    this.#drawn = text;
  }

  #sayItIsSlow() {
    const text = `Still waiting for the gateway.${this.#drawn ? " What is shown may be out of date." : ""}`;
    this.#setStatus(text, notice("warn", text));
  }

  /** @param {unknown} error */
  #fail(error) {
    const retry = h("button.small", { type: "button", onclick: () => this.refresh() }, "Try again");
    const isOutage = error instanceof ApiError && (error.status === 0 || error.status >= 500);
    if (isOutage && this.#drawn !== null) {
      this.#setStatus(`stale ${messageOf(error)}`, failure(error, "This is no longer up to date. ", retry));
      return;
    }
    this.#drawn = null;
    this.#replace(this.#content, this.#content.querySelector("h1"));
    this.#setStatus(messageOf(error), failure(error, "", retry));
  }

  /** A screen reader would read the same words out again. @param {string} text @param {Child} content */
  #setStatus(text, content) {
    if (text !== this.#statusText) this.#replace(this.#status, content);
    this.#statusText = text;
  }

  /** @param {HTMLElement} element @param {Child} content */
  #replace(element, content) {
    const [reopen, refocus] = [rememberOpenDetails(element), rememberFocus(element)];
    fill(element, content);
    reopen();
    refocus();
  }
}

/** @param {number} millis */
const sleep = (millis) => new Promise((wake) => setTimeout(wake, millis));
