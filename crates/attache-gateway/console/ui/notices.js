// Sentences that stand out: notices, failures, and what is said in place of an empty list.

import { h } from "../core/dom.js";

/**
 * The gateway's own messages begin in lower case, and put commands between backticks.
 * @param {string} text
 */
export function prose(text) {
  const sentence = text.replace(/^[a-z](?=[a-z]*[ ,])/, (first) => first.toUpperCase());
  return sentence.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));
}

/** @param {Tone} tone @param {Child[]} text */
export function notice(tone, ...text) {
  return h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, text);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error @param {string} [lead] @param {Child} [remedy] */
export function failure(error, lead, remedy) {
  return notice("bad", lead && h("strong", lead), prose(messageOf(error)), remedy && [" ", remedy]);
}

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
