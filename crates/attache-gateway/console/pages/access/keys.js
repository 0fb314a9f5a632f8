// Callers' keys with their limits, and the dialogs that make, change, rotate and revoke one.

import { api, getFirst } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { number } from "../../core/format.js";
import { isAdmin } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { choiceField, textField, withoutNulls } from "../../ui/fields.js";
import { actions, button, heading, lead } from "../../ui/layout.js";
import { asTable, pagedList } from "../../ui/list.js";
import { code, expiry, joined, link, muted, time } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";
import { keyFields } from "./key-fields.js";
import { teamNames } from "./team-field.js";

/** @typedef {import("./key-fields.js").Choices} Choices */

/** With more agents than this, their names are typed. */
const MAX_OFFERED = 40;

/** @param {Page} page */
export async function keysPage(page) {
  /** @type {Choices} */
  const choices = { teams: [], agents: null };
  /** @type {Columns<Api.Key>} */
  const columns = {
    Caller: ({ name, team }) => joined([h("strong", name), team && muted(team)]),
    "May use": ({ rights }) => lines(reach(rights)),
    Limits: (key) => lines(limits(key)),
    Expires: (key) => expiry(key.expires),
    "Last used": ({ name, lastUsed }) =>
      lastUsed ? link(time(lastUsed), ["receipts"], { caller: name }) : muted("never"),
    "Actions#":
      isAdmin() &&
      ((key) =>
        actions(
          button("button.small", "Edit", () => edit(page, key, choices), key.name),
          button("button.small", "Rotate", () => rotate(page, key), key.name),
          button("button.small.bad", "Revoke", () => revoke(page, key), key.name),
        )),
  };
  const [{ elements }, teams, agents] = await Promise.all([
    pagedList(page, {
      source: () => ({ steps: ["keys"] }),
      draw: asTable(columns),
      ifEmpty: () => empty("No keys yet.", "Make one for each program or person that calls agents."),
    }),
    teamNames(page.signal),
    getFirst(MAX_OFFERED, ["agents"], page.signal),
  ]);
  Object.assign(choices, { teams, agents: agents.hasMore ? null : agents.items.map(({ name }) => name) });
  return [
    heading("Keys", isAdmin() && button("button.primary", "Create a key", () => create(page, choices))),
    lead("Each key is one caller. Callers cannot see each other's tasks, and receipts name them."),
    elements,
  ];
}

/** @param {Child[]} all */
const lines = (all) => (all.some(Boolean) ? all.map((line) => line && h("div", line)) : muted("none"));

/** @param {Api.Rights} rights */
function reach({ agents, tools, minTier, disclose, forAgent, requireDelegation }) {
  return [
    agents ? agents.join(", ") || "no agent" : "all agents",
    tools && muted("Tools: ", tools.length ? joined(tools.map(code), ", ") : "none"),
    minTier !== "listed" && muted(`Only ${minTier} or higher`),
    disclose === "extended" && muted("Sees extended skills"),
    forAgent && muted(`The key of ${forAgent}${requireDelegation ? ", only for its callers" : ""}`),
  ];
}

/** @param {Api.Key} key */
function limits({ rights: { rate, concurrency, quota }, quotaUsed = 0 }) {
  const [calls, period] = quota?.split("/") ?? [];
  return [
    rate && `${number(rate)} a minute`,
    concurrency && `${number(concurrency)} at once`,
    quota && `${number(quotaUsed)} of ${number(Number(calls))} this ${period}`.replace("this day", "today"),
  ];
}

/** @param {{name: string, key: string}} made */
function secretOf({ name, key }) {
  const advice = ["The caller sends it as ", code("Authorization: Bearer KEY"), "."];
  return { title: `The key of ${name}`, secret: key, advice };
}

/** @param {Page} page @param {Choices} choices */
function create(page, choices) {
  openForm(page, {
    title: "Create a key",
    fields: [textField("name", "Caller", null, { required: true, placeholder: "ci" }), ...keyFields(choices)],
    submit: "Create",
    work: async ({ name, team, expires, ...rights }) =>
      secretOf(await api("POST", ["keys"], { body: { name, team, expires, rights: withoutNulls(rights) } })),
  });
}

/** @param {Page} page @param {Api.Key} key @param {Choices} choices */
function edit(page, key, choices) {
  openForm(page, {
    title: `Edit the key of ${key.name}`,
    fields: keyFields(choices, key),
    submit: "Save",
    work: async (_, body) => {
      await api("PATCH", ["keys", key.name], { body });
      return `The key of ${key.name} is saved. Its secret is the same.`;
    },
  });
}

/** @param {Page} page @param {Api.Key} key */
function rotate(page, { name }) {
  /** @type {[string, string][]} */
  const graces = [
    ["1h", "in an hour"],
    ["24h", "in a day"],
    ["7d", "in a week"],
    ["", "at once"],
  ];
  openForm(page, {
    title: `Rotate the key of ${name}`,
    intro: "The caller gets a new secret, and keeps its rights and its tasks.",
    fields: [choiceField("grace", "The old secret stops working", graces)],
    submit: "Rotate",
    work: async (query) => secretOf(await api("POST", ["keys", name, "rotate"], { query })),
  });
}

/** @param {Page} page @param {Api.Key} key */
function revoke(page, { name }) {
  openForm(page, {
    title: `Revoke the key of ${name}?`,
    intro: "Its calls and streams stop at once, and this cannot be undone.",
    submit: "Revoke",
    isDangerous: true,
    work: async () => {
      await api("DELETE", ["keys", name]);
      return `The key of ${name} is revoked.`;
    },
  });
}
