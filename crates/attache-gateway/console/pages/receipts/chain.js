// A chain as a tree on a time axis: each call beneath the one that it was made to serve.

import { h } from "../../core/dom.js";
import { counted, duration } from "../../core/format.js";
import { panelWithActions } from "../../ui/layout.js";
import { badge, callerOf, joined, link, muted } from "../../ui/marks.js";
import { byTime, hasFailed, outcome } from "./marks.js";

/** @typedef {{receipt: Api.Receipt, depth: number, isCycle: boolean}} Row */

/** Deeper calls are indented no further, and show their depth as a number. */
const MAX_INDENT = 8;

/** @param {Api.Receipt} receipt */
const startOf = (receipt) => Date.parse(receipt.time);

/** The receipt of an open call is written once, so its length says nothing. @param {Api.Receipt} receipt */
const endOf = (receipt) =>
  receipt.open ? Math.max(Date.now(), startOf(receipt)) : startOf(receipt) + receipt.durationMs;

/** @param {{items: Api.Receipt[], hasMore: boolean}} chain @param {Api.Receipt} current */
export function chainPanel({ items, hasMore }, current) {
  const root = current.root ?? current.id;
  const rows = rowsOf([current, ...items]);
  const start = Math.min(...rows.map(({ receipt }) => startOf(receipt)));
  const length = Math.max(1, ...rows.map(({ receipt }) => endOf(receipt) - start));
  /** @param {number} millis */
  const percent = (millis) => `${(100 * millis) / length}%`;

  const lines = rows.map(({ receipt, depth, isCycle }) => {
    const [from, to] = [startOf(receipt) - start, endOf(receipt) - start];
    const tone = hasFailed(receipt) ? "bad" : receipt.open ? "info" : "main";
    return h(
      "li",
      { "aria-current": receipt.id === current.id && "true", "aria-level": depth + 1 },
      h(
        depth ? "div.call.child" : "div.call",
        { style: { "--depth": Math.min(depth, MAX_INDENT) } },
        h(
          "div",
          joined([
            h("strong", link(receipt.agent || "the gateway", ["receipts", receipt.id])),
            outcome(receipt),
            isCycle && badge("cycle", "warn"),
            depth > MAX_INDENT && muted(`depth ${depth}`),
          ]),
        ),
        muted(receipt.tool ?? receipt.operation, " by ", callerOf(receipt)),
      ),
      h(
        "div.track",
        { role: "img", "aria-label": `From ${duration(from)} to ${duration(to)}` },
        h(`span.bar.${tone}`, { style: { left: percent(from), width: percent(to - from) } }),
      ),
      h("div.figure", receipt.open ? "–" : duration(receipt.durationMs)),
    );
  });
  const ticks = [0, length / 2, length].map((millis) => h("span", duration(millis)));
  const extent = `${hasMore ? "its latest " : ""}${counted(rows.length, "call")} in ${duration(length)}`;
  return panelWithActions(
    ["Chain ", muted(extent)],
    link("List its receipts", ["receipts"], { root }),
    h("div.chain", h("div.axis", { "aria-hidden": "true" }, h("div.ticks", ticks)), h("ol", lines)),
    rows.every(({ receipt }) => receipt.id !== root) &&
      h(
        "p.muted",
        "The first call is not shown. It may have only just begun, or be pruned, or be another team's.",
      ),
  );
}

/**
 * The tree from top to bottom. A call whose parent is not there hangs from the top.
 * @param {Api.Receipt[]} all
 */
function rowsOf(all) {
  const byId = new Map(all.map((receipt) => [receipt.id, receipt]));
  /** @type {Map<string | undefined, Api.Receipt[]>} */
  const children = new Map();
  for (const receipt of [...byId.values()].sort(byTime)) {
    const parent = [receipt.parent, receipt.root].find((id) => id && byId.has(id));
    children.set(parent, [...(children.get(parent) ?? []), receipt]);
  }
  /** @param {string | undefined} parent @param {string[]} agentsAbove @returns {Row[]} */
  const beneath = (parent, agentsAbove) =>
    (children.get(parent) ?? []).flatMap((receipt) => {
      const startsWork = Boolean(receipt.operation?.startsWith("Send") || receipt.tool);
      const row = {
        receipt,
        depth: agentsAbove.length,
        isCycle: startsWork && agentsAbove.includes(receipt.agent),
      };
      return [row, ...beneath(receipt.id, [...agentsAbove, receipt.agent])];
    });
  return beneath(undefined, []);
}
