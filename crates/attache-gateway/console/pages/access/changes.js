// The record of who changed what, newest first.

import { h } from "../../core/dom.js";
import { counted } from "../../core/format.js";
import { facts, heading, lead } from "../../ui/layout.js";
import { asTable, pagedList } from "../../ui/list.js";
import { code, joined, muted, time } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";

/** @type {Columns<Api.Change>} */
const COLUMNS = {
  Time: (change) => time(change.time),
  Operator: (change) => change.operator,
  Action: (change) => h("span.dialect", change.action),
  Subject: ({ subject, team }) => joined([h("strong", subject), team && muted(team)]),
  Details: details,
};

/** @param {Page} page */
export async function changesPage(page) {
  const { elements } = await pagedList(page, {
    source: () => ({ steps: ["changes"] }),
    draw: asTable(COLUMNS),
    ifEmpty: () =>
      empty("Nothing has been changed yet.", "Each change of an agent, a key or a rule is listed here."),
  });
  return [
    heading("Changes"),
    lead("Who changed what, whether in the console, on the command line or by the settings file."),
    elements,
  ];
}

/** @param {Api.Change} change */
function details({ detail, fields = [] }) {
  if (!fields.length) return detail && code(detail);
  /** @param {unknown} value */
  const shown = (value) =>
    value == null ? muted("not set") : code(typeof value === "string" ? value : JSON.stringify(value));
  const names =
    fields.length > 3 ? counted(fields.length, "field") : fields.map(({ name }) => name).join(", ");
  const pairs = fields.map(({ name, from, to }) => [name, [shown(from), " → ", shown(to)]]);
  return h("details", h("summary", names), facts(Object.fromEntries(pairs)));
}
