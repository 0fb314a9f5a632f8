// What holds for the whole gateway: its policy, its backups and its signing key.

import { actionButton } from "../../core/actions.js";
import { api, get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { BINDINGS, TIERS, VERSIONS } from "../../core/format.js";
import { isAdmin } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { checkField, checksField, choiceField, numberField } from "../../ui/fields.js";
import { button, facts, heading, panelWithActions } from "../../ui/layout.js";
import { badge, code, link } from "../../ui/marks.js";

/** @param {Page} page */
export async function gatewayPage(page) {
  const view = await page.view(
    (signal) => get(["policy"], signal),
    (policy) => policyPanel(page, policy),
  );
  return [heading("Gateway"), view.element, isAdmin() && h("div.pair", backupPanel(), signingPanel(page))];
}

/** @param {Page} page @param {Api.Policy} policy */
function policyPanel(page, policy) {
  return panelWithActions(
    "Policy for all calls",
    isAdmin() && button("button", "Edit the policy", () => editPolicy(page, policy)),
    facts({
      Bindings: policy.bindings.join(", "),
      Versions: policy.versions.join(", "),
      "Lowest tier": badge(policy.minTier),
      "Signed cards": policy.requireSignature ? "required" : "not required",
      "Hops in a chain": policy.maxHops,
      "Calls in a chain": policy.maxCalls ?? "no limit",
    }),
    h(
      "p.muted",
      "Before you turn 0.3 off, see on the ",
      link("overview", [], { period: "30d" }),
      " who needs it.",
    ),
  );
}

/** @param {Page} page @param {Api.Policy} policy */
function editPolicy(page, policy) {
  openForm(page, {
    title: "Edit the policy",
    intro: "It applies at once, to callers and to agents alike.",
    fields: [
      checksField("bindings", "Bindings", BINDINGS, policy.bindings),
      checksField("versions", "Versions", VERSIONS, policy.versions),
      choiceField("minTier", "Lowest tier", TIERS, policy.minTier),
      numberField("maxHops", "Hops in a chain", policy.maxHops, { min: 0, max: 1000, required: true }),
      numberField("maxCalls", "Calls in a chain", policy.maxCalls, { placeholder: "no limit" }),
      checkField(
        "requireSignature",
        "Call only agents whose card a pinned key signed",
        policy.requireSignature,
      ),
    ],
    submit: "Save",
    work: async (_, changed) => {
      // The API replaces the whole policy, so the rest is read anew.
      await api("PUT", ["policy"], { body: { ...(await api("GET", ["policy"])), ...changed } });
      return "The policy is saved.";
    },
  });
}

function backupPanel() {
  const backUp = async () => `The backup is ${(await api("POST", ["backups"])).path}.`;
  return panelWithActions(
    "Backup",
    actionButton("button", "Write a backup", backUp),
    h(
      "p.muted",
      "A copy of an SQLite store goes to ",
      code("backups"),
      " in the data folder. For PostgreSQL, use its own tools.",
    ),
  );
}

/** @param {Page} page */
function signingPanel(page) {
  const rotate = () =>
    openForm(page, {
      title: "Rotate the signing key?",
      intro: "The gateway signs with a new key from now on. The earlier public keys stay published.",
      submit: "Rotate",
      work: async () => {
        await api("POST", ["signing-key", "rotate"]);
        return "The gateway signs with a new key.";
      },
    });
  return panelWithActions(
    "Signing key",
    button("button", "Rotate the key", rotate),
    h(
      "p.muted",
      "It signs the gateway's cards, the export of receipts, and what agents are told of their callers.",
    ),
  );
}
