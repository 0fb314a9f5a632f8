// How a receipt is put in a few words.

import { h } from "../../core/dom.js";
import { stateWord } from "../../core/format.js";
import { badge, dialect, muted } from "../../ui/marks.js";

/** As the gateway counts failures. @param {Api.Receipt} receipt */
export function hasFailed({ error, state }) {
  return error !== null || ["failed", "rejected"].includes(stateWord(state ?? ""));
}

/** @param {Api.Receipt} receipt */
export function outcome({ error, open, state }) {
  if (error) return badge(error.name, "bad");
  return badge(open ? "open" : stateWord(state ?? "ok"));
}

/** @param {Api.Receipt} receipt */
export const dialects = ({ inbound, upstream }) =>
  h("span", dialect(inbound), muted(" → "), dialect(upstream));

/** @param {Api.Receipt} a @param {Api.Receipt} b */
export const byTime = (a, b) => Date.parse(a.time) - Date.parse(b.time) || a.id.localeCompare(b.id);
