// Small pieces of text: badges, links, times, dialects and JSON.

import { addressOf } from "../core/address.js";
import { h } from "../core/dom.js";
import { indented } from "../core/json.js";

const TONES = {
  good: "pass verified trusted completed ok native up allow",
  bad: "fail invalid error failed rejected failing down deny expired",
  warn: "warning partial untrusted-key input-required auth-required approve disabled draining",
  info: "probed working submitted open gateway redact",
};

/** @param {string} word @param {Tone} [tone] By default, the one that the word has everywhere. */
export function badge(word, tone) {
  const usual = Object.entries(TONES).find(([, words]) => words.split(" ").includes(word));
  return h(`span.badge.${tone ?? usual?.[0] ?? "plain"}`, word);
}

/** @param {Child[]} text */
export const muted = (...text) => h("span.muted", text);

/** @param {string} text */
export const code = (text) => h("code", text);

/** Text that may be long. It can take the focus, so that it scrolls by keyboard. @param {string} text */
export const block = (text) => h("pre", { tabindex: 0 }, text);

/** @param {string} text */
export const jsonBlock = (text) => block(indented(text));

/** @param {Child[]} items @param {string} [between] */
export const joined = (items, between = " ") =>
  items.filter(Boolean).map((it, at) => [at > 0 && between, it]);

/** @param {Child} text @param {string[]} steps @param {Query} [query] */
export const link = (text, steps, query) => h("a", { href: addressOf(steps, query) }, text);

/** @param {string} name */
export const agentLink = (name) => link(name, ["agents", name]);

/** A link to another site if the address is http or https, and otherwise text. @param {string} address */
export function outsideLink(address) {
  const isWeb = /^https?:\/\//i.test(address) && URL.canParse(address);
  return isWeb ? h("a", { href: address, rel: "noreferrer noopener", target: "_blank" }, address) : address;
}

/** @param {Partial<Api.Dialect> | null} spoken */
export function dialect(spoken) {
  if (!spoken) return muted("none");
  const { binding, version } = spoken;
  return h("span.dialect", binding, " ", h(version === "0.3" ? "b.old" : "span", version));
}

/** In the operator's own time zone. @param {string | null | undefined} text */
export function time(text) {
  if (!text) return muted("never");
  const moment = new Date(text);
  const shown =
    moment.toDateString() === new Date().toDateString()
      ? moment.toLocaleString(undefined, { timeStyle: "medium" })
      : moment.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: text, title: text }, shown);
}

/** @param {string | null} text */
export const expiry = (text) =>
  joined([time(text), text && new Date(text) <= new Date() && badge("expired")]);

/** Who made a call, and for whom. @param {{caller: string | null, onBehalfOf?: string | null}} call */
export function callerOf({ caller, onBehalfOf }) {
  return [caller ?? muted("refused"), onBehalfOf && muted(` for ${onBehalfOf}`)];
}
