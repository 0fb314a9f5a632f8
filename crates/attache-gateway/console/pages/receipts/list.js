// The receipts, newest first and as they arrive.

import { h } from "../../core/dom.js";
import { duration } from "../../core/format.js";
import { checkField } from "../../ui/fields.js";
import { button, heading } from "../../ui/layout.js";
import { asTable, pagedList } from "../../ui/list.js";
import { badge, callerOf, code, joined, link, muted, time } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";
import { openExport } from "./export.js";
import { receiptFilters, receiptQuery } from "./filters.js";
import { dialects, outcome } from "./marks.js";

/** @type {Columns<Api.Receipt>} */
const COLUMNS = {
  Time: (it) => link(time(it.time), ["receipts", it.id]),
  Caller: callerOf,
  Agent: (it) => it.agent,
  Operation: (it) => joined([it.operation ?? muted("none"), it.tool && code(it.tool)]),
  Dialects: dialects,
  Outcome: (it) =>
    joined([
      outcome(it),
      it.losses.length > 0 && badge("losses", "warn"),
      it.repairs && badge("repaired", "warn"),
      ...(it.rules ?? []).map((rule) => badge(rule.name, "plain")),
    ]),
  "Took#": (it) => duration(it.durationMs),
};

/** @param {Page} page */
export async function receiptsPage(page) {
  const live = checkField("live", "Live", true);
  const { view, filter, elements } = await pagedList(page, {
    filters: receiptFilters(page.query),
    source: (values) => ({ steps: ["receipts"], query: receiptQuery(values) }),
    draw: asTable(COLUMNS),
    ifEmpty: (isFiltered) =>
      isFiltered
        ? empty(
            "No receipt matches.",
            "Names must be given whole. ",
            h("a", { href: "#/receipts" }, "Show all"),
            ".",
          )
        : empty(
            "No calls yet.",
            "Every call leaves a receipt here. Make one with ",
            code("attache send"),
            ".",
          ),
    // New rows would push those that someone is reading down the page.
    onMore: () => (live.control.checked = false),
  });
  view.keepFresh(1500, () => live.control.checked);
  const exporter = button("button", "Export", () => openExport(page, receiptQuery(filter())));
  return [heading("Receipts", live.element, exporter), elements];
}
