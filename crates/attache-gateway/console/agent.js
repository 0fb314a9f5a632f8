// One entry of the registry: its contract, and the evidence for it.

import { api, get } from "./api.js";
import { conformance } from "./conformance.js";
import { h, outsideLink, place } from "./dom.js";
import { TIERS, action, adminButton, badge, code, dialect, facts, heading, isDown, json, muted, notice, panel, prose, table, time } from "./parts.js";

const SIGNATURES = {
  unsigned: "The card has no signature, so all of it is the agent's own claim.",
  verified: "A pinned key signed this card.",
  partial: "A pinned key signed this card, but not the contents of its security schemes.",
  "untrusted-key": "The card is signed, but not by a pinned key.",
  invalid: "The signature does not match the card.",
};

export async function agent({ item: name, signal, reload }) {
  const contract = await get(["agents", name], {}, signal);
  const outlet = h("div");
  const post = (step, query) => ({ onclick: action(outlet, () => api("POST", ["agents", name, step], { query }).then(reload)) });
  const isAgent = contract.kind !== "mcp";
  return [
    heading([name, " ", contract.tier && badge(contract.tier)],
      h("a.button", { href: place(["receipts"], { agent: name }) }, "Receipts"),
      adminButton("button", "Refresh", post("refresh")),
      isAgent && h("a.button.primary", { href: place(["try"], { agent: name }) }, "Try it"),
    ),
    contract.title && h("p.lead", h("strong", contract.title), " ", contract.description),
    outlet,
    isDown(contract) && notice("bad", "It fails its probe, so calls to it will probably fail. The evidence below says why."),
    contract.warnings.map((warning) => notice("warn", prose(warning))),
    contract.pendingChange && change(contract.pendingChange, post),
    h("div.pair", h("div.stack", tier(contract, post), isAgent && signature(contract.signature)), terms(contract)),
    isAgent && interfaces(contract),
    isAgent && (await conformance(contract, signal, reload)),
    skills(contract),
    evidence(contract.evidence),
  ];
}

function change({ reason, changes, cardHash, fetchedAt }, post) {
  const side = (tone, value) => value != null && h(`pre.${tone}`, typeof value === "string" ? value : JSON.stringify(value, null, 2));
  const difference = ({ area, pointer, before, after }) =>
    h("div.difference", h("div", badge(area), " ", code(pointer)), side("removed", before), side("added", after));
  return h("section.panel.attention",
    h("div.heading", h("h2", "A change waits for approval"), adminButton("button.primary", "Approve the change", post("approve", { cardHash }))),
    h("p", prose(reason), ". The approved contract stays in use until then. Seen ", time(fetchedAt), "."),
    changes.map(difference),
  );
}

function tier({ kind, tier, tierReasons, nextStep, cardHash, pendingChange }, post) {
  // An operator's approval does not make an agent verified.
  const isReached = (name, index) => (name === "verified" ? name === tier : index <= TIERS.indexOf(tier));
  const step = (name, index) => h(isReached(name, index) ? "li.reached" : "li", { "aria-current": name === tier && "step" }, name);
  const canApprove = ["probed", "verified"].includes(tier) && !pendingChange;
  return panel("Tier",
    h("ol.ladder", TIERS.map((name, index) => (kind !== "mcp" || name !== "verified") && step(name, index))),
    h("ul", tierReasons.map((reason) => h("li", prose(reason)))),
    nextStep && notice("info", h("strong", "Next step. "), prose(nextStep)),
    canApprove && adminButton("button", kind === "mcp" ? "Approve these tools" : "Approve this card", post("approve", { cardHash })),
  );
}

function terms(contract) {
  const { auth, capabilities, extensions } = contract;
  const provided = (label, by) => h("div", `${label} `, badge(by));
  return panel("Contract", facts({
    "Call it at": code(contract.gatewayUrl),
    Source: outsideLink(contract.cardUrl),
    Read: [time(contract.fetchedAt), contract.generation && muted(`, a ${contract.generation} card`)],
    Hash: contract.cardHash && code(contract.cardHash),
    "Asks for": auth.schemes.join(", ") || "no credential",
    "Is given": auth.configured ?? "no credential",
    Speaks: contract.protocolVersion && `MCP ${contract.protocolVersion}, over ${contract.transport}`,
    "Time-out": contract.timeout,
    Extensions: extensions.length > 0 && extensions.map(({ uri, required }) => h("div", outsideLink(uri), required && [" ", badge("required")])),
    Capabilities: contract.kind !== "mcp" &&
      [provided("Streaming", capabilities.streaming), provided("Push", capabilities.push), provided("Task lists", capabilities.listTasks)],
  }));
}

function interfaces({ interfaces, selected, evidence }) {
  const isSame = (a, b) => ["url", "binding", "version"].every((key) => a[key] === b?.[key]);
  const health = (one) => {
    const probe = evidence.find((found) => found.kind === "probe" && isSame(one, found));
    if (!probe) return muted("not probed");
    return probe.result === "pass" ? badge("up", "good") : [badge("failing", "bad"), " ", muted(probe.detail)];
  };
  const columns = {
    Dialect: (one) => [dialect(one), isSame(one, selected) && [" ", badge("in use", "info")]],
    Address: (one) => code(one.url),
    Health: health,
  };
  return panel("Interfaces", interfaces.length ? table(columns, interfaces) : h("p.muted", "None is known until its card has been read."));
}

function signature({ status, form, kid, uncovered }) {
  const gaps = uncovered.length ? ["Every field but ", uncovered.map((pointer) => [code(pointer), " "])] : "Every field";
  return panel(["Signature ", badge(status)], h("p", SIGNATURES[status]), facts({ Key: kid, Form: form, Covers: form && gaps }));
}

function skills({ kind, skills, extendedSkills, tools }) {
  // A model reads a tool's schemas too, so whoever approves it has to see them.
  const definition = (skill) => h("details", h("summary", "Show"), json(tools?.find((tool) => tool.name === skill.id)));
  const tags = (skill) => skill.tags?.map((tag) => [badge(tag, "plain"), " "]);
  const columns = {
    Name: (skill) => [h("strong", skill.name ?? skill.id), extendedSkills.includes(skill.id) && [" ", badge("extended")]],
    Description: (skill) => skill.description,
    ...(kind === "mcp" ? { Definition: definition } : { Tags: tags }),
  };
  const title = [kind === "mcp" ? "Tools " : "Skills ", muted("in its own words")];
  return panel(title, skills.length ? table(columns, skills) : h("p.muted", "It names none."));
}

function evidence(all) {
  const columns = {
    Kind: (one) => one.kind,
    Result: (one) => badge(one.result),
    About: (one) => [one.binding && [dialect(one), " "], one.detail && prose(one.detail)],
    Time: (one) => time(one.time),
  };
  return panel("Evidence", all.length ? table(columns, all) : h("p.muted", "There is none yet."));
}
