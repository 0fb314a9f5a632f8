import { get } from "./api.js";
import { h } from "./dom.js";
import {
  BINDINGS, TIERS, VERSIONS, agentLink, anyOf, badge, code, dialect, empty, field, filtered, growingTable, heading, input, isDown, muted,
} from "./parts.js";

const SIGNATURES = ["verified", "partial", "untrusted-key", "invalid", "unsigned"];
const SCHEMES = ["none", "bearer", "basic", "apiKey", "oauth2", "openIdConnect", "mtls"];

const COLUMNS = {
  Name: (agent) => [agentLink(agent.name), isDown(agent) && [" ", badge("failing", "bad")], agent.pendingChange && [" ", badge("change waiting", "warn")]],
  "It says": (agent) => h("div.claim", agent.title, " ", muted(agent.description)),
  Speaks: (agent) => (agent.kind === "mcp" ? h("span.dialect", "MCP") : dialect(agent.selected)),
  "Skills#": (agent) => agent.skills.length,
  Signature: (agent) => badge(agent.signature.status),
  Tier: (agent) => (agent.tier ? badge(agent.tier) : badge("unread", "bad")),
};

export async function registry({ query }) {
  const fields = [
    h("div.wide", field("Search", input("query", query.query, { type: "search", placeholder: "Names, skills and tags" }))),
    field("Kind", anyOf("kind", [["a2a", "A2A agent"], ["mcp", "MCP server"]], query.kind)),
    field("Tier at least", anyOf("tier", TIERS, query.tier)),
    field("Binding", anyOf("binding", BINDINGS, query.binding)),
    field("Version", anyOf("version", VERSIONS, query.version)),
    field("Signature", anyOf("signature", SIGNATURES, query.signature)),
    field("Auth", anyOf("auth", SCHEMES, query.auth)),
  ];
  const { form, results, apply } = filtered(["agents"], fields, async (filter, signal) => {
    const isFiltered = Object.values(filter).some(Boolean);
    const page = (cursor) => get([isFiltered ? "search" : "agents"], { ...filter, cursor, limit: 50 }, signal);
    const first = await page();
    if (first.items.length) return growingTable(COLUMNS, first, page);
    return isFiltered
      ? empty("No agent matches.", "Try fewer words or filters.")
      : empty("No agents yet.", h("a", { href: "#/add" }, "Add one by its URL"), ", or start with ", code("attache serve --demo"), ".");
  });
  await apply();
  return [heading("Registry", h("a.button.primary", { href: "#/add" }, "Add an agent")), form, results];
}
