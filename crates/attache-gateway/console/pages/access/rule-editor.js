// The dialogs that add, change and remove a rule.

import { api } from "../../core/api.js";
import { openForm } from "../../ui/dialogs.js";
import {
  areaField,
  checksField,
  choiceField,
  foldedFields,
  textField,
  valuesOf,
  watchChanges,
  withoutNulls,
} from "../../ui/fields.js";
import { button } from "../../ui/layout.js";
import { tryRules } from "./rule-trial.js";

const DETECTORS = ["secret", "card-number", "email", "iban"];
const ACTIONS = ["flag", "deny", "approve", "redact"];

/**
 * The API replaces all rules at once. They are read just before, so that another operator's change stays.
 * @param {(stored: Api.Rule[]) => object[]} change
 */
async function changeRules(change) {
  /** @type {Api.Rules} */
  const { rules, temporary } = await api("GET", ["rules"]);
  const stored = rules.filter(({ name }) => !temporary.includes(name));
  await api("PUT", ["rules"], { body: { rules: change(stored) } });
}

/** @param {Page} page @param {Api.Rule | null} rule Null for a new one. */
export function editRule(page, rule) {
  const fields = ruleFields(rule ?? {});
  const changed = watchChanges(fields);
  /** What was not edited comes from `base`, where another operator may have changed it. */
  const draft = (base = rule) =>
    /** @type {Api.Rule} */ (withoutNulls(base ? { ...base, ...changed() } : valuesOf(fields)));
  openForm(page, {
    title: rule ? `Edit the rule ${rule.name}` : "Add a rule",
    fields,
    submit: "Save",
    otherButton: button("button", "Try it first", () =>
      tryRules(page, { ...draft(), name: draft().name ?? "draft" }),
    ),
    work: async ({ name: savedAs }) => {
      await changeRules((stored) => {
        const index = stored.findIndex(({ name }) => name === rule?.name);
        return index < 0 ? [...stored, draft()] : stored.with(index, draft(stored[index]));
      });
      return `The rule ${savedAs} is in force.`;
    },
  });
}

/** @param {Partial<Api.Rule>} rule */
function ruleFields(rule) {
  const condition = {
    class: "code",
    placeholder: 'agent.name == "billing" && data.exists(d, has(d.amount) && d.amount > 1000)',
    hint: "In CEL, over caller, onBehalfOf, agent, depth, operation, tool, arguments, text, data and files.",
  };
  return [
    textField("name", "Name", rule.name, { required: true }),
    choiceField(
      "on",
      "Applies to",
      [
        ["request", "requests"],
        ["response", "responses"],
      ],
      rule.on,
    ),
    choiceField("action", "Action", ACTIONS, rule.action, { hint: "Flag only notes a match." }),
    areaField("when", "Condition", rule.when, condition),
    checksField("detect", "Look for", DETECTORS, rule.detect ?? []),
    patternField(rule.pattern),
    textField("message", "Message", rule.message, {
      hint: "The caller and the approver are told this.",
      isWide: true,
    }),
    foldedFields(
      "Guard and expiry",
      [
        textField("guard", "URL of a guard", rule.guard),
        textField("timeout", "The guard's time-out", rule.timeout, { placeholder: "2s" }),
        textField("expires", "A held request expires after", rule.expires, { placeholder: "24h" }),
      ],
      Boolean(rule.guard ?? rule.expires),
    ),
  ];
}

/** White space is part of an expression, and an input would drop its line breaks. @param {string} [text] */
function patternField(text) {
  const make = text?.includes("\n") ? areaField : textField;
  const { element, control } = make("pattern", "Or this regular expression", text, {
    class: "code",
    isWide: true,
  });
  return { element, read: () => ({ pattern: control.value || null }) };
}

/** @param {Page} page @param {string} name */
export function removeRule(page, name) {
  openForm(page, {
    title: `Remove the rule ${name}?`,
    intro: "It stops applying at once. The record of changes keeps its text.",
    submit: "Remove",
    isDangerous: true,
    work: async () => {
      await changeRules((stored) => stored.filter((rule) => rule.name !== name));
      return `The rule ${name} is removed.`;
    },
  });
}
