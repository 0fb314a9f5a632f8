// The rules in force, each with its recent matches.

import { get, getFirst } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { isAdmin } from "../../core/session.js";
import { button, facts, heading, lead, panelWithActions } from "../../ui/layout.js";
import { badge, callerOf, code, joined, link, muted, time } from "../../ui/marks.js";
import { empty, notice } from "../../ui/notices.js";
import { outcome } from "../receipts/marks.js";
import { editRule, removeRule } from "./rule-editor.js";
import { tryRules } from "./rule-trial.js";

/** @typedef {{items: Api.Receipt[], hasMore: boolean, since: string}} Matches */

const DAY_MS = 86_400_000;
const MAX_MATCHES = 1000;
const SHOWN_OF_EACH = 3;

/** @param {Page} page */
export async function rulesPage(page) {
  const since = new Date(Date.now() - DAY_MS).toISOString();
  /** @param {AbortSignal} signal @returns {Promise<Api.Rules & {matches: Matches | null}>} */
  const load = async (signal) => {
    /** @type {Api.Rules} */
    const inForce = await get(["rules"], signal);
    const query = { rule: "any", since };
    const matches = inForce.rules.length ? await getFirst(MAX_MATCHES, ["receipts"], signal, query) : null;
    return { ...inForce, matches: matches && { ...matches, since } };
  };
  const view = await page.view(load, ({ rules, declared, temporary, matches }) => [
    declared &&
      notice("info", "These rules come from the settings file, which can undo a change that is made here."),
    matches
      ? rules.map((rule) => rulePanel(page, rule, matches, temporary.includes(rule.name)))
      : empty("No rules yet.", "A rule can deny a call, hold it for approval, redact it or flag it."),
  ]);
  const buttons = isAdmin() && [
    button("button", "Try all rules", () => tryRules(page, null)),
    button("button.primary", "Add a rule", () => editRule(page, null)),
  ];
  return [
    heading("Rules", buttons),
    lead("What callers may ask, and what agents may answer. Every rule that matches applies."),
    view.element,
  ];
}

/** @param {Page} page @param {Api.Rule} rule @param {Matches} matches @param {boolean} isTemporary */
function rulePanel(page, rule, matches, isTemporary) {
  const { name, action, on, when, detect, pattern, guard, message, expires } = rule;
  const buttons = isAdmin() && [
    button("button.small", "Try", () => tryRules(page, rule), name),
    button("button.small", "Edit", () => editRule(page, rule), name),
    !isTemporary && button("button.small.bad", "Remove", () => removeRule(page, name), name),
  ];
  const title = joined([
    name,
    badge(action),
    muted(`on ${on}s`, isTemporary && ", until this gateway stops"),
  ]);
  return panelWithActions(
    title,
    buttons,
    facts({
      When: when && code(when),
      Finds: (detect || pattern) && joined([...(detect ?? []), pattern && code(pattern)], ", "),
      Asks: guard && code(guard),
      Says: message,
      "Waits for": expires,
      "Last 24 hours": recentMatches(name, matches),
    }),
  );
}

/** @param {string} name @param {Matches} matches */
function recentMatches(name, { items, hasMore, since }) {
  const own = items.filter((receipt) => receipt.rules?.some((rule) => rule.name === name));
  const extent = hasMore ? `, of the latest ${MAX_MATCHES} that matched any rule` : "";
  const count = `${counted(own.length, "call")} matched${extent}`;
  return [
    h("div", link(count, ["receipts"], { rule: name, since })),
    own
      .slice(0, SHOWN_OF_EACH)
      .map((it) =>
        h("div", link(time(it.time), ["receipts", it.id]), " ", callerOf(it), ` → ${it.agent} `, outcome(it)),
      ),
  ];
}
