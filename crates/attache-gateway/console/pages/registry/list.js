// The registry as a list that can be searched.

import { h } from "../../core/dom.js";
import { BINDINGS, TIERS, VERSIONS } from "../../core/format.js";
import { isAdmin } from "../../core/session.js";
import { anyOfField, foldedFields, textField } from "../../ui/fields.js";
import { heading } from "../../ui/layout.js";
import { asTable, pagedList } from "../../ui/list.js";
import { agentLink, badge, code, dialect, joined, link, muted } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";
import { conditionBadges, tierBadge } from "../agent/status.js";

const SIGNATURES = ["verified", "partial", "untrusted-key", "invalid", "unsigned"];
const SCHEMES = ["none", "bearer", "basic", "apiKey", "oauth2", "openIdConnect", "mtls"];

/** @type {Columns<Api.Contract>} */
const COLUMNS = {
  Name: (it) => joined([h("strong", agentLink(it.name)), it.team && muted(it.team), ...conditionBadges(it)]),
  "It says": (it) => h("div.claim", it.title, " ", muted(it.description)),
  Speaks: (it) => (it.kind === "mcp" ? h("span.dialect", "MCP") : it.selected ? dialect(it.selected) : "–"),
  "Skills#": (it) => it.skills.length,
  Signature: (it) => badge(it.signature.status),
  Tier: tierBadge,
};

/** @type {Columns<{server: string, tool: {name: string, description?: unknown}}>} */
const TOOL_COLUMNS = {
  Tool: ({ tool }) => code(tool.name),
  Server: ({ server }) => agentLink(server),
  "It says": ({ tool: { description } }) => typeof description === "string" && h("div.claim", description),
};

/** @param {Values} filter */
function source(filter) {
  if (filter.kind === "tool") return { steps: ["search", "tools"], query: { ...filter, kind: null } };
  return { steps: [Object.keys(filter).length ? "search" : "agents"], query: filter };
}

/** @param {Page} page */
export async function registryPage(page) {
  const { query, kind, tier, binding, version, signature, auth, extension } = page.query;
  const search = { type: "search", placeholder: "Names, skills and tags", isWide: true };
  const { elements } = await pagedList(page, {
    filters: [
      textField("query", "Search", query, search),
      anyOfField(
        "kind",
        "Kind",
        [
          ["a2a", "A2A agent"],
          ["mcp", "MCP server"],
          ["tool", "MCP tool"],
        ],
        kind,
      ),
      anyOfField("tier", "Tier at least", TIERS, tier),
      foldedFields(
        "More filters",
        [
          anyOfField("binding", "Binding", BINDINGS, binding),
          anyOfField("version", "Version", VERSIONS, version),
          anyOfField("signature", "Signature", SIGNATURES, signature),
          anyOfField("auth", "Asks for", SCHEMES, auth),
          textField("extension", "Extension", extension, { placeholder: "its URI" }),
        ],
        Boolean(binding || version || signature || auth || extension),
      ),
    ],
    source,
    draw: (/** @type {any[]} */ items) =>
      ("tool" in items[0] ? asTable(TOOL_COLUMNS) : asTable(COLUMNS))(items),
    ifEmpty: (isFiltered) =>
      isFiltered
        ? empty("No agent matches.", "Try fewer words or filters. A search leaves out disabled agents.")
        : empty(
            "No agents yet.",
            isAdmin() ? link("Add one by its URL", ["add"]) : "An admin can add one",
            ", or start with ",
            code("attache serve --demo"),
            ".",
          ),
  });
  const adders = isAdmin() && [
    h("a.button", { href: "#/add?kind=mcp" }, "Add an MCP server"),
    h("a.button.primary", { href: "#/add" }, "Add an agent"),
  ];
  return [heading("Registry", adders), elements];
}
