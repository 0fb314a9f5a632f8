// The teams, with what belongs to each.

import { api, getFirst } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { isAdmin } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { textField } from "../../ui/fields.js";
import { button, heading, lead } from "../../ui/layout.js";
import { asTable } from "../../ui/list.js";
import { agentLink, joined, link, muted } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";

const MAX_NAMED = 8;

/** @param {Page} page */
export async function teamsPage(page) {
  /** @param {AbortSignal} signal @param {string} list @returns {Promise<{name: string, team?: string}[]>} */
  const names = async (signal, list) =>
    (await getFirst(Infinity, [list], signal)).items.map(({ name, team }) => ({ name, team }));
  /** @param {AbortSignal} signal */
  const load = (signal) =>
    Promise.all(["teams", "agents", "keys", "operators"].map((list) => names(signal, list)));

  const view = await page.view(load, ([teams, agents, keys, operators]) => {
    /** @type {Columns<{name: string}>} */
    const columns = {
      Team: ({ name }) => h("strong", name),
      Agents: ({ name }) => members(agents, name, agentLink),
      Keys: ({ name }) => members(keys, name, String),
      Operators: ({ name }) => members(operators, name, String),
      Calls: ({ name }) => link("Its receipts", ["receipts"], { team: name }),
      "Actions#":
        isAdmin() && (({ name }) => button("button.small.bad", "Remove", () => remove(page, name), name)),
    };
    return teams.length
      ? asTable(columns)(teams)
      : empty("No teams yet.", "Without them, every operator sees every agent, key and receipt.");
  });
  return [
    heading("Teams", isAdmin() && button("button.primary", "Create a team", () => create(page))),
    lead("A team's agents are open to its keys, to keys without a team, and to teams they are shared with."),
    view.element,
  ];
}

/** @param {{name: string, team?: string}[]} all @param {string} team @param {(name: string) => Child} show */
function members(all, team, show) {
  const own = all.filter((it) => it.team === team);
  const named = joined(
    own.slice(0, MAX_NAMED).map(({ name }) => show(name)),
    ", ",
  );
  return own.length
    ? [named, own.length > MAX_NAMED && muted(` and ${own.length - MAX_NAMED} more`)]
    : muted("none");
}

/** @param {Page} page */
function create(page) {
  openForm(page, {
    title: "Create a team",
    fields: [textField("name", "Name", null, { required: true, placeholder: "payments" })],
    submit: "Create",
    work: async (body) => {
      await api("POST", ["teams"], { body });
      return `Agents, keys and operators can now be given to ${body.name}.`;
    },
  });
}

/** @param {Page} page @param {string} name */
function remove(page, name) {
  openForm(page, {
    title: `Remove the team ${name}?`,
    intro: "Only a team without agents, keys and operators can be removed.",
    submit: "Remove",
    isDangerous: true,
    work: async () => {
      await api("DELETE", ["teams", name]);
      return `The team ${name} is removed.`;
    },
  });
}
