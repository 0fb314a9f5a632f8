// Operators' tokens, and the dialogs that make and revoke one.

import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { hasNoTeam, isAdmin, session } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { choiceField, textField } from "../../ui/fields.js";
import { button, heading, lead } from "../../ui/layout.js";
import { asTable, pagedList } from "../../ui/list.js";
import { badge, code, expiry, muted, time } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";
import { expiryField } from "./key-fields.js";
import { teamField, teamNames } from "./team-field.js";

/** @type {[string, string][]} */
const ROLES = [
  ["read-only", "read-only: changes nothing"],
  ["approver", "approver: only decides requests"],
  ["admin", "admin: does everything"],
  ["metrics", "metrics: only reads /metrics"],
];

/** @param {Page} page */
export async function operatorsPage(page) {
  /** @type {Columns<Api.Operator>} */
  const columns = {
    Operator: ({ name }) => h("strong", name),
    Role: ({ role }) => badge(role, role === "admin" ? "info" : "plain"),
    Team: ({ team }) => team ?? muted("the whole gateway"),
    Created: ({ created }) => time(created),
    Expires: ({ expires }) => expiry(expires),
    "Actions#":
      isAdmin() && (({ name }) => button("button.small.bad", "Revoke", () => revoke(page, name), name)),
  };
  const [{ elements }, teams] = await Promise.all([
    pagedList(page, {
      source: () => ({ steps: ["operators"] }),
      draw: asTable(columns),
      ifEmpty: () => empty("No other operators yet.", "Give each person a token, so that changes name them."),
    }),
    teamNames(page.signal),
  ]);
  return [
    heading(
      "Operators",
      isAdmin() && button("button.primary", "Create an operator", () => create(page, teams)),
    ),
    lead("Those who have a token beside the one in ", code("admin.token"), ". A company account needs none."),
    elements,
  ];
}

/** @param {Page} page @param {string[]} teams */
function create(page, teams) {
  // The metrics are those of all teams.
  const roles = ROLES.filter(([role]) => role !== "metrics" || hasNoTeam());
  openForm(page, {
    title: "Create an operator",
    fields: [
      textField("name", "Name", null, { required: true }),
      teamField(teams),
      choiceField("role", "Role", roles, null, { isWide: true }),
      expiryField(),
    ],
    submit: "Create",
    work: async (body) => {
      const { name, key } = await api("POST", ["operators"], { body });
      const advice = "It signs in to this console, and works with the admin API.";
      return { title: `The token of ${name}`, secret: key, advice };
    },
  });
}

/** @param {Page} page @param {string} name */
function revoke(page, name) {
  const whose =
    name === session()?.name ? "This is your own token, so you are signed out" : "Its sessions end";
  openForm(page, {
    title: `Revoke the token of ${name}?`,
    intro: `${whose} at once. This cannot be undone.`,
    submit: "Revoke",
    isDangerous: true,
    work: async () => {
      await api("DELETE", ["operators", name]);
      return `The token of ${name} is revoked.`;
    },
  });
}
