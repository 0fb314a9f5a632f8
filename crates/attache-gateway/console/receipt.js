// One receipt, and the other calls about its task.

import { get } from "./api.js";
import { h, place } from "./dom.js";
import { agentLink, badge, code, dialect, duration, facts, heading, json, muted, notice, number, panel, prose, table, time } from "./parts.js";
import { outcome, route } from "./receipts.js";

const ARTIFACTS = { Id: (one) => code(one.id), "Bytes#": (one) => number(one.bytes), "SHA-256": (one) => code(one.sha256) };

const lost = (losses) => losses.map((pointer) => [code(pointer), " "]);

export async function receipt({ item: id, signal }) {
  const one = await get(["receipts", id], {}, signal);
  const ofTask = one.taskId && (await get(["receipts"], { agent: one.agent, task: one.taskId, limit: 200 }, signal));
  return [
    heading([one.operation ?? "A request without an operation", " ", outcome(one)]),
    one.detail && notice(one.error ? "bad" : "info", prose(one.detail)),
    one.rules?.map((rule) => notice("warn", `Rule ${rule.name} matched: `, rule.action)),
    one.approver && notice("warn", "Decided by ", one.approver),
    one.violations?.map((violation) => notice("warn", "The answer broke a rule: ", violation)),
    h("section.panel.path",
      hop("Caller", one.caller ?? muted("refused"), dialect(one.inbound), one.error?.inbound && ["was told ", code(one.error.inbound)]),
      hop("Gateway", one.delivery, duration(one.durationMs), one.error && badge(one.error.name, "bad")),
      hop("Agent", one.cardHash ? agentLink(one.agent) : one.agent, one.upstream ? dialect(one.upstream) : muted("not called"), one.error?.upstream && ["said ", code(one.error.upstream)]),
    ),
    h("div.pair",
      panel("Call", facts({
        Receipt: code(one.id),
        Time: [time(one.time), " ", muted(one.time)],
        Tool: one.tool && code(one.tool),
        Task: one.taskId && code(one.taskId),
        Context: one.contextId && code(one.contextId),
        Trace: one.traceId && code(one.traceId),
        Card: one.cardHash && code(one.cardHash),
        Extensions: one.extensions.join(", ") || null,
        "Lost in translation": one.losses.length ? lost(one.losses) : "nothing",
      })),
      ofTask && timeline(ofTask, one.id),
    ),
    one.artifacts.length > 0 && panel("Artifacts", table(ARTIFACTS, one.artifacts)),
    h("details.panel", h("summary", "As JSON"), json(one)),
  ];
}

const hop = (role, name, ...lines) => h("div.hop", muted(role), h("strong", name), lines.map((line) => line && h("div", line)));

function timeline({ items, next }, current) {
  const step = (one) =>
    h("li", { "aria-current": one.id === current && "step" },
      h("div", h("a", { href: place(["receipts", one.id]) }, one.operation ?? "call"), " ", outcome(one), " ", muted(time(one.time), `, ${duration(one.durationMs)}`)),
      h("div", route(one), muted(`, ${one.delivery}`)),
      one.error && h("div", code(one.error.upstream ?? "–"), " → ", one.error.name, " → ", code(one.error.inbound ?? "–")),
      one.losses.length > 0 && h("div", "Lost: ", lost(one.losses)),
    );
  const inOrder = items.toSorted((a, b) => new Date(a.time) - new Date(b.time));
  return panel(["Task timeline ", next && muted("its last 200 calls")], h("ol.timeline", inOrder.map(step)));
}
