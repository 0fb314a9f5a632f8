// One receipt: the way that its call took, its chain, and the other calls about its task.

import { get, getFirst } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { duration, number } from "../../core/format.js";
import { mayChange } from "../../core/session.js";
import { facts, heading, panel, table } from "../../ui/layout.js";
import {
  agentLink,
  badge,
  callerOf,
  code,
  dialect,
  joined,
  jsonBlock,
  link,
  muted,
  time,
} from "../../ui/marks.js";
import { notice, prose } from "../../ui/notices.js";
import { chainPanel } from "./chain.js";
import { contentPanel } from "./content.js";
import { byTime, dialects, outcome } from "./marks.js";

/** @typedef {{items: Api.Receipt[], hasMore: boolean}} Receipts */
/** @typedef {{receipt: Api.Receipt, chain: Receipts, ofTask: Receipts | null}} Loaded */

const MAX_OF_CHAIN = 1000;
const MAX_OF_TASK = 200;

/** @type {Columns<Api.Receipt["artifacts"][0]>} */
const ARTIFACTS = {
  Id: (it) => code(it.id),
  "Bytes#": (it) => number(it.bytes),
  "SHA-256": (it) => code(it.sha256),
};

/** @param {Page} page */
export async function receiptPage(page) {
  let [hasOpenCall, mayReadContent] = [false, false];
  const view = await page.view(
    (signal) => load(page.item, signal),
    (loaded) => {
      hasOpenCall = [loaded.receipt, ...loaded.chain.items].some((it) => it.open);
      mayReadContent = mayChange(loaded.receipt);
      return draw(loaded);
    },
  );
  view.keepFresh(2000, () => hasOpenCall);
  return [view.element, mayReadContent && contentPanel(page)];
}

/** @param {string} id @param {AbortSignal} signal @returns {Promise<Loaded>} */
async function load(id, signal) {
  /** @type {Api.Receipt} */
  const receipt = await get(["receipts", id], signal);
  const { agent, taskId: task, root = id } = receipt;
  const [chain, ofTask] = await Promise.all([
    getFirst(MAX_OF_CHAIN, ["receipts"], signal, { root }),
    task ? getFirst(MAX_OF_TASK, ["receipts"], signal, { agent, task }) : null,
  ]);
  return { receipt, chain, ofTask };
}

/** @param {Loaded} loaded */
function draw({ receipt, chain, ofTask }) {
  const { operation, detail, error, rules, approver, violations, artifacts } = receipt;
  return [
    heading([operation ?? "A request without an operation", " ", outcome(receipt)]),
    detail && notice(error ? "bad" : "info", prose(detail)),
    rules?.map(({ name, action }) =>
      notice("warn", "The rule ", link(name, ["receipts"], { rule: name }), " matched. ", badge(action)),
    ),
    approver && notice("info", `It was decided by ${approver}.`),
    violations?.map((violation) => notice("warn", "The answer broke a rule of the protocol: ", violation)),
    path(receipt),
    (receipt.root || chain.items.length > 1) && chainPanel(chain, receipt),
    h("div.pair", details(receipt), ofTask && timeline(ofTask, receipt.id)),
    artifacts.length > 0 && panel("Artifacts", table(ARTIFACTS, artifacts)),
    h("details.panel", h("summary", "As JSON"), jsonBlock(JSON.stringify(receipt))),
  ];
}

/** @param {Api.Receipt} receipt */
function path(receipt) {
  const { agent, cardHash, inbound, upstream, error } = receipt;
  /** @param {string} role @param {Child} name @param {Child[]} lines */
  const hop = (role, name, ...lines) =>
    h(
      "div.hop",
      muted(role),
      h("strong", name),
      lines.map((line) => line && h("div", line)),
    );
  return h(
    "div.panel.path",
    hop("Caller", callerOf(receipt), dialect(inbound), error?.inbound && ["was told ", code(error.inbound)]),
    hop("Gateway", receipt.delivery, duration(receipt.durationMs), error && badge(error.name, "bad")),
    hop(
      "Agent",
      cardHash ? agentLink(agent) : agent,
      upstream ? dialect(upstream) : muted("not called"),
      error?.upstream && ["said ", code(error.upstream)],
    ),
  );
}

/** @param {Api.Receipt} receipt */
function details(receipt) {
  /** @param {string | null | undefined} text */
  const id = (text) => text && code(text);
  return panel(
    "Call",
    facts({
      Receipt: code(receipt.id),
      Time: [time(receipt.time), " ", muted(receipt.time)],
      Tool: id(receipt.tool),
      Task: id(receipt.taskId),
      "The agent's task": id(receipt.upstreamTaskId),
      Context: id(receipt.contextId),
      Replica: id(receipt.replica),
      "Caller's team": receipt.callerTeam,
      "Agent's team": receipt.team,
      Trace: id(receipt.traceId),
      Card: id(receipt.cardHash),
      Extensions: receipt.extensions.join(", "),
      Repaired: receipt.repairs && joined(receipt.repairs.map(code)),
      "Lost in translation": receipt.losses.length ? joined(receipt.losses.map(code)) : "nothing",
    }),
  );
}

/** @param {Receipts} receipts @param {string} current */
function timeline({ items, hasMore }, current) {
  const steps = items
    .toSorted(byTime)
    .map((it) =>
      h(
        "li",
        { "aria-current": it.id === current && "step" },
        h("div", link(it.operation ?? "A call", ["receipts", it.id]), " ", outcome(it)),
        h("div", "by ", h("strong", callerOf(it)), it.approver && `, decided by ${it.approver}`),
        h("div", muted(time(it.time), `, ${duration(it.durationMs)}, ${it.delivery}`), " ", dialects(it)),
        it.losses.length > 0 && h("div", "Lost: ", joined(it.losses.map(code))),
      ),
    );
  return panel(
    ["Task timeline ", hasMore && muted(`its last ${MAX_OF_TASK} calls`)],
    h("ol.timeline", steps),
  );
}
