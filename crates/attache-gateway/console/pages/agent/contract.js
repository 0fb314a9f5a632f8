// The first tab of an agent: its tier, its terms, its repairs, and any change that waits for approval.

import { actionButton } from "../../core/actions.js";
import { api, get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { TIERS, number } from "../../core/format.js";
import { isOwn, mayChange } from "../../core/session.js";
import { actions, facts, panel, panelWithActions, table } from "../../ui/layout.js";
import { badge, code, joined, muted, outsideLink, time } from "../../ui/marks.js";
import { notice, prose } from "../../ui/notices.js";
import { interfacesPanel, offerPanels } from "./offers.js";
import { replicasPanel } from "./replicas.js";

/** @type {Record<string, string>} */
const SIGNATURES = {
  unsigned: "The card has no signature, so all of it is the agent's own claim.",
  verified: "A pinned key signed this card.",
  partial: "A pinned key signed this card, but not the contents of its security schemes.",
  "untrusted-key": "The card is signed, but not by a pinned key.",
  invalid: "The signature does not match the card.",
};

/** @param {Page} page */
export async function contractTab(page) {
  let watchesReplicas = false;
  /** @param {Api.Contract} contract */
  const draw = (contract) => {
    // A change that someone is reviewing must not be replaced under the button that approves it.
    watchesReplicas = contract.replicas.length > 0 && !contract.pendingChange;
    const isAgent = contract.kind === "a2a";
    return [
      pendingChange(contract),
      h("div.pair", h("div.stack", tier(contract), isAgent && signature(contract)), terms(contract)),
      isOwn(contract) && isAgent && [interfacesPanel(contract), replicasPanel(page, contract)],
      repairs(contract),
      offerPanels(contract),
    ];
  };
  const view = await page.view((signal) => get(["agents", page.item], signal), draw);
  view.keepFresh(3000, () => watchesReplicas);
  return view.element;
}

/**
 * It names the card that is on the screen, so the gateway refuses if that has been replaced meanwhile.
 * @param {`button${string}`} selector
 * @param {string} label
 * @param {string} name
 * @param {string | null} cardHash
 */
function approveButton(selector, label, name, cardHash) {
  return actionButton(selector, label, async () => {
    await api("POST", ["agents", name, "approve"], { query: { cardHash } });
    return `${name} is approved.`;
  });
}

/** @param {Api.Contract} contract */
function pendingChange(contract) {
  if (!contract.pendingChange) return null;
  const { reason, changes, cardHash, fetchedAt } = contract.pendingChange;
  /** @param {"removed" | "added"} kind @param {unknown} value */
  const side = (kind, value) =>
    value != null &&
    h(`pre.${kind}`, { tabindex: 0 }, typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const element = panelWithActions(
    "A change waits for approval",
    mayChange(contract) && approveButton("button.primary", "Approve the change", contract.name, cardHash),
    h("p", prose(reason), ". The approved contract stays in use until then. Seen ", time(fetchedAt), "."),
    changes.map(({ area, pointer, before, after }) =>
      h(
        "div.difference",
        h("div", badge(area), " ", code(pointer)),
        side("removed", before),
        side("added", after),
      ),
    ),
  );
  element.classList.add("attention");
  return element;
}

/** @param {Api.Contract} contract */
function tier(contract) {
  const { name, kind, tierReasons, nextStep, cardHash } = contract;
  const present = contract.tier ?? "";
  const steps = TIERS.filter((it) => kind === "a2a" || it !== "verified").map((it) => {
    // An operator's approval does not make an agent verified.
    const isReached = it === "verified" ? it === present : TIERS.indexOf(it) <= TIERS.indexOf(present);
    return h(isReached ? "li.reached" : "li", { "aria-current": it === present && "step" }, it);
  });
  const canApprove =
    ["probed", "verified"].includes(present) && !contract.pendingChange && mayChange(contract);
  const label = kind === "mcp" ? "Approve these tools" : "Approve this card";
  return panel(
    "Tier",
    h("ol.ladder", steps),
    tierReasons.length > 0 &&
      h(
        "ul",
        tierReasons.map((reason) => h("li", prose(reason))),
      ),
    nextStep && notice("info", h("strong", "Next step. "), prose(nextStep)),
    canApprove && actions(approveButton("button", label, name, cardHash)),
  );
}

/** @param {Api.Contract} contract */
function terms(contract) {
  const { auth, capabilities, extensions, sharedWith } = contract;
  /** @param {string} label @param {string} by */
  const provided = (label, by) => h("div", `${label} `, badge(by));
  return panel(
    "Terms",
    facts({
      "Call it at": code(contract.gatewayUrl),
      Source: outsideLink(contract.cardUrl),
      Read: [time(contract.fetchedAt), contract.generation && muted(`, a ${contract.generation} card`)],
      Hash: contract.cardHash && code(contract.cardHash),
      Team: contract.team && [
        contract.team,
        sharedWith.length > 0 && muted(`, shared with ${sharedWith.join(", ")}`),
      ],
      "Asks for": auth.schemes.join(", ") || "no credential",
      "Is given": isOwn(contract) && (auth.configured ?? "no credential"),
      Speaks: contract.protocolVersion && `MCP ${contract.protocolVersion}, over ${contract.transport}`,
      "Time-out": contract.timeout,
      Extensions:
        extensions.length > 0 &&
        extensions.map(({ uri, required }) =>
          h("div", joined([outsideLink(uri), required && badge("required")])),
        ),
      Capabilities: contract.kind === "a2a" && [
        provided("Streaming", capabilities.streaming),
        provided("Push", capabilities.push),
        provided("Task lists", capabilities.listTasks),
      ],
    }),
  );
}

/** @param {Api.Contract} contract */
function signature({ signature: { status, form, kid, uncovered } }) {
  const covered = uncovered.length ? ["Every field but ", joined(uncovered.map(code))] : "Every field";
  return panel(
    ["Signature ", badge(status)],
    h("p", SIGNATURES[status]),
    facts({ Key: kid, Form: form, Covers: form && covered }),
  );
}

/** @param {Api.Contract} contract */
function repairs({ repairs: counts = {}, evidence }) {
  /** @param {string} name */
  const evidenceOf = (name) => evidence.find((one) => one.detail?.startsWith(`repaired as ${name}`));
  /** @type {Columns<[string, number]>} */
  const columns = {
    Repair: ([name]) => code(name),
    Why: ([name]) => prose(evidenceOf(name)?.detail?.replace(/^[^:]*:? ?/, "") ?? ""),
    "Calls#": ([, count]) => number(count),
    "Latest#": ([name]) => time(evidenceOf(name)?.time),
  };
  const all = Object.entries(counts);
  return (
    all.length > 0 && panel(["Repairs ", muted("that the gateway made to its answers")], table(columns, all))
  );
}
