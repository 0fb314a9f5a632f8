// What an agent or an MCP server offers: interfaces, skills, tools, prompts and resources.

import { h } from "../../core/dom.js";
import { panel, table } from "../../ui/layout.js";
import { badge, code, dialect, joined, jsonBlock, muted } from "../../ui/marks.js";

/** @param {Partial<Api.Interface>} a @param {Partial<Api.Interface> | null} b */
const isSame = (a, b) => a.url === b?.url && a.binding === b?.binding && a.version === b?.version;

/** @param {Api.Contract} contract */
export function interfacesPanel({ kind, interfaces, selected, evidence }) {
  if (kind === "mcp") return null;
  /** @type {Columns<Api.Interface>} */
  const columns = {
    Dialect: (one) => joined([dialect(one), isSame(one, selected) && badge("in use", "info")]),
    Address: (one) => code(one.url),
    Health: (one) => {
      const probe = evidence.find((found) => found.kind === "probe" && isSame(one, found));
      if (!probe) return muted("not probed");
      return probe.result === "pass" ? badge("up") : [badge("failing"), " ", muted(probe.detail)];
    },
  };
  const ifNone = h("p.muted", "None is known until its card has been read.");
  return panel("Interfaces", interfaces.length ? table(columns, interfaces) : ifNone);
}

/** @param {Api.Contract} contract */
export function offerPanels(contract) {
  const { prompts = [], resources = [], resourceTemplates = [] } = contract;
  return [
    skillsPanel(contract),
    otherPanel("Prompts", prompts),
    otherPanel("Resources", resources),
    otherPanel("Resource templates", resourceTemplates),
  ];
}

/** @param {Api.Contract} contract */
function skillsPanel({ kind, skills, extendedSkills, tools }) {
  /** @type {Columns<Api.Skill>} */
  const columns = {
    Name: ({ id, name }) =>
      joined([h("strong", name ?? id), extendedSkills.includes(id) && badge("extended")]),
    Description: (skill) => skill.description,
    Tags: kind === "a2a" && (({ tags = [] }) => joined(tags.map((tag) => badge(tag, "plain")))),
    // A model reads a tool's schemas too, so whoever approves it has to see them.
    Definition:
      kind === "mcp" &&
      (({ id }) =>
        h(
          "details",
          h("summary", { "aria-label": `Show the definition of ${id}` }, "Show"),
          jsonBlock(JSON.stringify(tools?.find((tool) => tool.name === id) ?? null)),
        )),
  };
  const title = [kind === "mcp" ? "Tools " : "Skills ", muted("in its own words")];
  return panel(title, skills.length ? table(columns, skills) : h("p.muted", "It names none."));
}

/** @param {unknown} value */
const textOf = (value) => (typeof value === "string" ? value : "");

/** @param {string} title @param {Api.Offer[]} offers */
function otherPanel(title, offers) {
  /** @param {Api.Offer} offer */
  const addressOf = (offer) => textOf(offer.uri ?? offer.uriTemplate);
  /** @type {Columns<Api.Offer>} */
  const columns = {
    Name: (it) => h("strong", textOf(it.name)),
    Address: offers.some(addressOf) && ((it) => code(addressOf(it))),
    Description: (it) => textOf(it.description),
  };
  return offers.length > 0 && panel(title, table(columns, offers));
}
