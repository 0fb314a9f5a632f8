// Adds an agent or an MCP server in two steps: what it offers is shown before anything is stored.

import { actionButton } from "../../core/actions.js";
import { addressOf } from "../../core/address.js";
import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { foldedFields, listField, textField, withoutNulls } from "../../ui/fields.js";
import { heading, panel, panelWithActions, switcher, table } from "../../ui/layout.js";
import { badge, code, muted } from "../../ui/marks.js";
import { messageOf, notice, prose } from "../../ui/notices.js";
import { previewForm } from "../../ui/preview.js";
import { teamField, teamNames } from "../access/team-field.js";
import { credentialField, headersField, tlsFields } from "../agent/credential-fields.js";
import { interfacesPanel, offerPanels } from "../agent/offers.js";
import { tierBadge } from "../agent/status.js";

/** @typedef {{body: Values, findings?: Api.Finding[], contract?: Api.Contract, problem?: string}} Trial */

const WORDS = {
  a2a: { noun: "agent", url: "Host, base URL or card URL", read: "Read the card", path: "" },
  mcp: { noun: "MCP server", url: "URL of the server", read: "See what it offers", path: "/mcp" },
};

/** @type {Columns<Api.Finding>} */
const FINDINGS = {
  Level: (it) => badge(it.level),
  Where: (it) => code(it.pointer || "the card"),
  Finding: (it) => [prose(it.message), " ", muted(`${it.rule}, §${it.section}`)],
  Fix: (it) => prose(it.fix),
};

/** @param {Page} page */
export async function addPage(page) {
  const kind = page.query.kind === "mcp" ? "mcp" : "a2a";
  const words = WORDS[kind];
  const address = { required: true, placeholder: `https://agent.example${words.path}`, isWide: true };
  const { form, answer } = previewForm(page.signal, {
    fields: [
      textField("url", words.url, null, address),
      textField("name", "Name", null, { placeholder: "made from its own" }),
      teamField(await teamNames(page.signal)),
      kind === "mcp" && listField("tools", "Only these tools", null, { placeholder: "all; or read*, stat" }),
      credentialField(null),
      foldedFields("Headers and TLS", [headersField(), ...tlsFields()]),
      kind === "a2a" &&
        foldedFields("Endpoint and pinned keys", [
          textField("endpoint", "Endpoint", null, { hint: "Called in place of the card's." }),
          textField("jwks", "Pinned keys", null, { hint: "The URL of the keys that sign its card." }),
        ]),
    ],
    submit: words.read,
    load: (values, signal) => tryAdding({ kind, ...withoutNulls(values) }, signal),
    draw: (trial) => verdict(page, trial, `Add this ${words.noun}`),
  });
  form.classList.add("panel");
  const kinds = switcher("choices", "Kind", [
    { text: "A2A agent", href: addressOf(["add"]), isCurrent: kind === "a2a" },
    { text: "MCP server", href: addressOf(["add"], { kind: "mcp" }), isCurrent: kind === "mcp" },
  ]);
  const elsewhere =
    kind === "mcp"
      ? "A server that is a program on the gateway's machine can only be declared in the settings file."
      : "For a card in a file, or a login that needs a person, use `attache agent add`.";
  return [heading(`Add an ${words.noun}`, kinds), form, answer, h("p.muted", prose(elsewhere))];
}

/** @param {Values} body @param {AbortSignal} signal @returns {Promise<Trial>} */
async function tryAdding(body, signal) {
  const [added, linted] = await Promise.allSettled([
    api("POST", ["agents"], { query: { dryRun: true }, body, signal }),
    body.kind === "a2a" && api("POST", ["lint"], { body: { url: body.url, bearer: body.bearer }, signal }),
  ]);
  // The linter takes only a bearer token, so it may fail to read a card that can be added.
  const findings = linted.status === "fulfilled" ? linted.value.findings : undefined;
  return added.status === "fulfilled"
    ? { body, findings, contract: added.value }
    : { body, findings, problem: messageOf(added.reason) };
}

/** @param {Page} page @param {Trial} trial @param {string} label */
function verdict(page, { body, findings, contract, problem }, label) {
  const linted =
    findings &&
    panel(
      "Findings",
      findings.length ? table(FINDINGS, findings) : h("p", "Nothing is wrong with this card."),
    );
  if (!contract) return [notice("bad", prose(problem ?? "")), linted];
  const add = async () => {
    const { name } = await api("POST", ["agents"], { body });
    page.go(["agents", name]);
    return `${name} is in the registry.`;
  };
  return [
    panelWithActions(
      [contract.name, " ", tierBadge(contract)],
      actionButton("button.primary", label, add),
      h("p.lead", h("strong", contract.title), " ", contract.description),
      contract.warnings.map((warning) => notice("warn", prose(warning))),
    ),
    linted,
    interfacesPanel(contract),
    offerPanels(contract),
  ];
}
