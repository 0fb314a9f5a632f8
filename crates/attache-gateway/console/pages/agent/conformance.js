// An agent's last conformance run as a matrix of areas and interfaces, and the dialog that starts another.

import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { mayChange } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { textField } from "../../ui/fields.js";
import { button, panelWithActions, table } from "../../ui/layout.js";
import { badge, block, code, muted, time } from "../../ui/marks.js";
import { notice, prose } from "../../ui/notices.js";

/** @param {Api.Report} report */
const tally = ({ summary }) =>
  `${summary.passed} passed, ${summary.failed} failed, ${summary.skipped} skipped`;

/** @param {Page} page @param {Api.Contract} contract @param {Api.Report | null} report */
export function conformancePanel(page, contract, report) {
  return panelWithActions(
    ["Conformance ", report && muted(tally(report), ", ", time(report.time))],
    mayChange(contract) && button("button", "Run the checks", () => run(page, contract.name)),
    report ? [matrix(report), failures(report)] : h("p.muted", "This card has not been checked."),
    report &&
      !report.prompted &&
      h("p.muted", "The checks that need a task were skipped, since no message was given."),
  );
}

/** @param {Page} page @param {string} name */
function run(page, name) {
  const hint = "The agent is sent it several times, and may act on it. Without one, it does no work.";
  openForm(page, {
    title: `Check ${name}`,
    fields: [textField("prompt", "Message for the checks that need a task", null, { hint, isWide: true })],
    submit: "Run",
    work: async (body) => `${name}: ${tally(await api("POST", ["agents", name, "check"], { body }))}.`,
  });
}

/** @param {Api.Report} report @param {number | null} index Of an interface. */
function columnName(report, index) {
  if (index == null) return "Card";
  const names = report.interfaces.map((one) => `${one.binding} ${one.version}`);
  return names.indexOf(names[index]) === index ? names[index] : `${names[index]} (${index + 1})`;
}

/** @param {Api.Check[]} checks */
function cell(checks) {
  const [passed, failed] = ["pass", "fail"].map((result) =>
    checks.filter((check) => check.result === result),
  );
  const count = `${passed.length}/${passed.length + failed.length}`;
  if (failed.some((check) => check.level === "MUST")) return badge(`✗ ${count}`, "bad");
  if (failed.length) return badge(`! ${count}`, "warn");
  if (passed.length) return badge(`✓ ${count}`, "good");
  return h("span.muted", { title: checks[0]?.detail }, checks.length ? "skipped" : "–");
}

/** @param {Api.Report} report */
function matrix(report) {
  /** @type {Columns<string>} */
  const columns = { Area: (area) => area };
  for (const index of [null, ...report.interfaces.keys()]) {
    columns[columnName(report, index)] = (area) =>
      cell(report.checks.filter((check) => check.area === area && check.interface === index));
  }
  const areas = [...new Set(report.checks.map((check) => check.area))];
  return h("div.matrix", { tabindex: 0 }, table(columns, areas));
}

/** @param {Api.Report} report */
function failures(report) {
  return report.checks
    .filter((check) => check.result === "fail")
    .map((check) =>
      h(
        "details",
        h(
          "summary",
          badge(check.level, check.level === "MUST" ? "bad" : "warn"),
          " ",
          code(check.id),
          ` on ${columnName(report, check.interface)}: ${check.detail}`,
        ),
        check.fix && notice("info", h("strong", `Fix (§${check.section}). `), prose(check.fix)),
        [check.request, check.answer].map((text) => text && block(text)),
      ),
    );
}
