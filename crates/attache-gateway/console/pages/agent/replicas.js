// An agent's replicas with their health, and the dialogs that add, weigh and remove one.

import { actionButton } from "../../core/actions.js";
import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { mayChange } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { numberField, textField } from "../../ui/fields.js";
import { actions, button, panelWithActions, table } from "../../ui/layout.js";
import { badge, code, joined, link } from "../../ui/marks.js";
import { credentialsAgain, refuseHidden } from "./credential-fields.js";

/** @param {string} name @param {object} body */
const change = (name, body) => api("PUT", ["agents", name, "replicas"], { body });

/** @param {number} weight */
function weightField(weight) {
  const hint = "Its share of new work. 0 drains it.";
  return numberField("weight", "Weight", weight, { min: 0, max: 10_000, required: true, hint });
}

/** @param {Page} page @param {Api.Contract} contract */
export function replicasPanel(page, contract) {
  const { name, replicas } = contract;
  /** @type {Columns<Api.Replica>} */
  const columns = {
    Address: ({ url }) => code(url),
    Health: ({ up, weight }) => joined([badge(up ? "up" : "down"), weight === 0 && badge("draining")]),
    "Weight#": ({ weight }) => weight,
    "Open tasks#": ({ openTasks }) => (openTasks == null ? "–" : link(openTasks, ["agents", name, "tasks"])),
    "Actions#":
      mayChange(contract) &&
      ((replica) =>
        actions(
          button("button.small", "Set the weight", () => weigh(page, name, replica), `of ${replica.url}`),
          button("button.small.bad", "Remove", () => remove(page, name, replica), replica.url),
        )),
  };
  return panelWithActions(
    "Replicas",
    mayChange(contract) && actionButton("button", "Add a replica", () => add(page, name)),
    replicas.length ? table(columns, replicas) : h("p.muted", "All calls go to its one address."),
  );
}

/** @param {Page} page @param {string} name */
async function add(page, name) {
  const now = await api("GET", ["agents", name, "settings"]);
  if (page.signal.aborted) return;
  openForm(page, {
    title: `Add a replica of ${name}`,
    fields: [
      textField("url", "Address", null, { required: true, placeholder: "http://billing-2:9000" }),
      weightField(1),
      credentialsAgain(now),
    ],
    submit: "Add",
    work: async ({ url, weight, ...settings }) => {
      refuseHidden(settings);
      await change(name, { url, weight, settings });
      return `${url} is a replica of ${name}.`;
    },
  });
}

/** @param {Page} page @param {string} name @param {Api.Replica} replica */
function weigh(page, name, { url, weight: present }) {
  openForm(page, {
    title: `Set the weight of ${url}`,
    fields: [weightField(present)],
    submit: "Save",
    work: async ({ weight }) => {
      await change(name, { url, weight });
      return weight ? `${url} has the weight ${weight}.` : `${url} gets no new work.`;
    },
  });
}

/** @param {Page} page @param {string} name @param {Api.Replica} replica */
function remove(page, name, { url, openTasks }) {
  openForm(page, {
    title: `Remove the replica ${url}?`,
    intro: openTasks
      ? `It has ${counted(openTasks, "open task")}, which would be lost. Drain it first, with weight 0.`
      : "It gets no more calls, also about the tasks that it has made.",
    submit: "Remove",
    isDangerous: true,
    work: async () => {
      await change(name, { url, remove: true });
      return `${url} is no longer a replica.`;
    },
  });
}
