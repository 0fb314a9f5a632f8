// The fields for all that a key may do.

import { TIERS } from "../../core/format.js";
import {
  checkField,
  checksField,
  choiceField,
  foldedFields,
  listField,
  numberField,
  textField,
  variantField,
} from "../../ui/fields.js";
import { teamField } from "./team-field.js";

/**
 * `agents` is null where there are too many to offer.
 * @typedef {{teams: string[], agents: string[] | null}} Choices
 */

/** @param {string | null} [expires] */
export function expiryField(expires) {
  const hint = "A length such as 90d, or a time such as 2030-01-31T00:00:00Z.";
  return textField("expires", "Expires", expires, { placeholder: "never", hint });
}

/** @param {Choices} choices @param {Api.Key} [key] @returns {Fields} */
export function keyFields({ teams, agents }, key) {
  /** @type {Partial<Api.Rights>} */
  const rights = key?.rights ?? {};
  const unlimited = { placeholder: "no limit" };
  const quota = {
    ...unlimited,
    pattern: "\\d+/(hour|day|month)",
    hint: "Such as 1000/day; or an hour or a month.",
  };
  const someAgents = agents
    ? checksField("agents", "It may use", agents, rights.agents ?? [])
    : listField("agents", "It may use", rights.agents, { required: true, isWide: true });
  const someTools = listField("tools", "It may call", rights.tools, {
    required: true,
    placeholder: "files__read*",
  });
  const isUnusual =
    rights.tools ||
    rights.forAgent ||
    rights.disclose === "extended" ||
    (rights.minTier ?? "listed") !== "listed";
  return [
    teamField(teams, key?.team),
    expiryField(key?.expires),
    allOrSome("Agents", "agents", someAgents, Boolean(rights.agents)),
    numberField("rate", "Calls a minute", rights.rate, unlimited),
    numberField("concurrency", "Calls at once", rights.concurrency, unlimited),
    textField("quota", "Quota", rights.quota, quota),
    foldedFields(
      "Tools, tiers and delegation",
      [
        allOrSome("Tools", "tools", someTools, Boolean(rights.tools)),
        choiceField("minTier", "Lowest tier", TIERS, rights.minTier),
        choiceField("disclose", "Skills that it sees", ["public", "extended"], rights.disclose),
        textField("forAgent", "Key of the agent", rights.forAgent, {
          hint: "It can then act for that agent's callers.",
        }),
        checkField("requireDelegation", "Refuse a call that acts for nobody", rights.requireDelegation),
      ],
      Boolean(isUnusual),
    ),
  ];
}

/**
 * Null stands for all, also those added later.
 * @param {string} label
 * @param {string} name
 * @param {Field} some
 * @param {boolean} isLimited
 */
function allOrSome(label, name, some, isLimited) {
  const variants = { [`All ${name}`]: { values: { [name]: null } }, "Only some": { fields: [some] } };
  return variantField(label, variants, isLimited ? "Only some" : undefined);
}
