// The tab that shows and changes an agent's settings, and that disables and removes it.

import { actionButton } from "../../core/actions.js";
import { api, get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { mayChange } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { button, facts, panelWithActions } from "../../ui/layout.js";
import { notice } from "../../ui/notices.js";
import { teamNames } from "../access/team-field.js";
import { capturePanel } from "./capture.js";
import { refuseHidden } from "./credential-fields.js";
import { GROUPS } from "./setting-groups.js";

/** @typedef {{contract: Api.Contract, settings: Values, teams: string[]}} Loaded */

/** @param {Page} page */
export async function settingsTab(page) {
  /** @param {AbortSignal} signal @returns {Promise<Loaded>} */
  const load = async (signal) => {
    const [contract, settings, teams] = await Promise.all([
      get(["agents", page.item], signal),
      get(["agents", page.item, "settings"], signal),
      teamNames(signal),
    ]);
    return { contract, settings, teams };
  };
  const view = await page.view(load, (loaded) => {
    const { contract, settings } = loaded;
    const canEdit = mayChange(contract) && !settings.command;
    const origin = settings.command
      ? "It is a program on the gateway's machine, so only the settings file can change it."
      : "It comes from the gateway's flags or settings file, which can undo a change that is made here.";
    return [
      contract.declared && notice("info", origin),
      h(
        "div.pair",
        GROUPS.map((group) => groupPanel(page, group, loaded, canEdit)),
      ),
      canEdit && capturePanel(page, contract),
      mayChange(contract) && stopPanel(page, contract),
    ];
  });
  return view.element;
}

/** @param {unknown} value */
function shown(value) {
  if (typeof value === "boolean") return value && "yes";
  if (typeof value !== "object" || value === null) return String(value ?? "");
  return (Array.isArray(value) ? value : Object.keys(value)).join(", ");
}

/**
 * @param {Page} page
 * @param {import("./setting-groups.js").Group} group
 * @param {Loaded} loaded
 * @param {boolean} canEdit
 */
function groupPanel(page, { title, labels, ifUnset, fields }, { contract, settings, teams }, canEdit) {
  const edit = () =>
    openForm(page, {
      title: `${contract.name}: ${title}`,
      fields: fields(settings, { isAgent: contract.kind === "a2a", teams }),
      submit: "Save",
      work: (values, changed) => save(contract.name, values, changed),
    });
  const given = Object.entries(labels).filter(([name]) => name in settings);
  return panelWithActions(
    title,
    canEdit && button("button.small", "Edit", edit, title),
    given.length
      ? facts(Object.fromEntries(given.map(([name, label]) => [label, shown(settings[name])])))
      : h("p.muted", ifUnset),
  );
}

/** @param {string} name @param {Values} values @param {Values} changed */
async function save(name, values, changed) {
  if (!Object.keys(changed).length) return "Nothing was changed.";
  refuseHidden(changed);
  // The gateway ends all sharing with a change of team, unless it is given again.
  const sharing = changed.team && values.sharedWith && { sharedWith: values.sharedWith };
  await api("PATCH", ["agents", name], { body: { ...sharing, ...changed } });
  return `The settings of ${name} are saved.`;
}

/** @param {Page} page @param {Api.Contract} contract */
function stopPanel(page, { name, disabled }) {
  /** @param {"enable" | "disable"} step */
  const turn = async (step) => {
    await api("POST", ["agents", name, step]);
    return `${name} is ${step}d.`;
  };
  const disable = () =>
    openForm(page, {
      title: `Disable ${name}?`,
      intro: "Its open streams end, and every call but a cancellation is refused until it is enabled.",
      submit: "Disable",
      isDangerous: true,
      work: () => turn("disable"),
    });
  const remove = () =>
    openForm(page, {
      title: `Remove ${name}?`,
      intro: "Its settings, credentials and approval are deleted, which cannot be undone. Its receipts stay.",
      submit: "Remove",
      isDangerous: true,
      work: async () => {
        await api("DELETE", ["agents", name]);
        page.go(["agents"]);
        return `${name} is removed.`;
      },
    });
  const buttons = [
    disabled
      ? actionButton("button", "Enable", () => turn("enable"))
      : button("button.bad", "Disable", disable),
    button("button.bad", "Remove", remove),
  ];
  return panelWithActions(
    "Stop its calls",
    buttons,
    h("p.muted", "A disabled agent keeps its settings, its approval and its tasks. A removed one does not."),
  );
}
