// An agent's last conformance run, as a matrix of areas and interfaces.

import { api, get } from "./api.js";
import { h } from "./dom.js";
import { action, adminButton, badge, code, muted, notice, prose, table, time } from "./parts.js";

export async function conformance({ name, evidence }, signal, reload) {
  const hasRun = evidence.some((one) => one.kind === "conformance");
  const report = hasRun && (await get(["agents", name, "check"], {}, signal).catch(() => null));
  const outlet = h("div");
  const onclick = action(outlet, async () => {
    outlet.append(notice("info", "Checking every interface. No message is sent, so the agent does no work."));
    await api("POST", ["agents", name, "check"], { body: {} }).then(reload);
  });
  return h("section.panel",
    h("div.heading", h("h2", "Conformance ", report && summary(report)), adminButton("button", "Run the checks", { onclick })),
    outlet,
    report ? [matrix(report), failures(report)] : h("p.muted", "This card has not been checked."),
    report && !report.prompted && h("p.muted", "Checks that need a task were skipped. ", code(`attache agent check ${name} --prompt TEXT`), " makes them too."),
  );
}

const summary = ({ summary: { passed, failed, skipped }, time: when }) => muted(`${passed} passed, ${failed} failed, ${skipped} skipped, `, time(when));

function placeName(report, index) {
  if (index == null) return "Card";
  const names = report.interfaces.map((one) => `${one.binding} ${one.version}`);
  return names.indexOf(names[index]) === index ? names[index] : `${names[index]} (${index + 1})`;
}

function cell(checks) {
  const [passed, failed] = ["pass", "fail"].map((result) => checks.filter((check) => check.result === result));
  const count = `${passed.length}/${passed.length + failed.length}`;
  if (failed.some((check) => check.level === "MUST")) return badge(`✗ ${count}`, "bad");
  if (failed.length) return badge(`! ${count}`, "warn");
  return passed.length ? badge(`✓ ${count}`, "good") : h("span.muted", { title: checks[0]?.detail }, checks.length ? "skipped" : "–");
}

function matrix(report) {
  const column = (index) => [
    placeName(report, index),
    (area) => cell(report.checks.filter((check) => check.area === area && check.interface === index)),
  ];
  const columns = { Area: (area) => area, ...Object.fromEntries([null, ...report.interfaces.keys()].map(column)) };
  return h("div.matrix", { tabindex: 0 }, table(columns, [...new Set(report.checks.map((check) => check.area))]));
}

function failures(report) {
  const failure = (check) =>
    h("details",
      h("summary", badge(check.level, check.level === "MUST" ? "bad" : "warn"), " ", code(check.id), ` on ${placeName(report, check.interface)}: ${check.detail}`),
      check.fix && notice("info", h("strong", `Fix (§${check.section}). `), prose(check.fix)),
      [check.request, check.answer].map((text) => text && h("pre", { tabindex: 0 }, text)),
    );
  return report.checks.filter((check) => check.result === "fail").map(failure);
}
