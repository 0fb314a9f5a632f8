// Starts, extends and stops the capture of an agent's calls.

import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { openForm } from "../../ui/dialogs.js";
import { choiceField } from "../../ui/fields.js";
import { button, panelWithActions } from "../../ui/layout.js";
import { time } from "../../ui/marks.js";
import { isCapturing } from "./status.js";

/** @type {[string, string][]} */
const LENGTHS = [
  ["15m", "15 minutes"],
  ["1h", "an hour"],
  ["24h", "a day"],
  ["7d", "a week"],
];

/** @param {Page} page @param {Api.Contract} contract */
export function capturePanel(page, contract) {
  const { name, captureUntil } = contract;
  if (!isCapturing(contract)) {
    return panelWithActions(
      "Capture",
      button("button", "Capture its calls", () => start(page, name)),
      h("p.muted", "Receipts hold no content. To find a fault, capture both sides of its calls for a while."),
    );
  }
  const buttons = [
    button("button", "Set a new end", () => start(page, name)),
    button("button.bad", "Stop capturing", () => stop(page, name)),
  ];
  return panelWithActions(
    "Capture",
    buttons,
    h(
      "p",
      "The receipts of its calls show their content until ",
      time(captureUntil),
      ". It is then deleted.",
    ),
  );
}

/** @param {Page} page @param {string} name */
function start(page, name) {
  openForm(page, {
    title: `Capture the calls to ${name}`,
    intro: "What is said in them is stored for that time, and admins can read it on each receipt.",
    fields: [choiceField("capture", "From now, for", LENGTHS, "1h")],
    submit: "Capture",
    work: async (body) => {
      await api("PATCH", ["agents", name], { body });
      return `Calls to ${name} are captured.`;
    },
  });
}

/** @param {Page} page @param {string} name */
function stop(page, name) {
  openForm(page, {
    title: `Stop capturing the calls to ${name}?`,
    intro: "What has been captured is deleted, so read it first.",
    submit: "Stop and delete",
    isDangerous: true,
    work: async () => {
      await api("PATCH", ["agents", name], { body: { capture: null } });
      return "Capturing has stopped.";
    },
  });
}
