// Who calls whom, drawn from the latest receipts. A call within a chain starts at its parent's agent.

import { addressOf } from "../../core/address.js";
import { getFirst } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted, number } from "../../core/format.js";
import { button, heading, lead, panel, panelWithActions, table } from "../../ui/layout.js";
import { agentLink, joined, link, muted, time } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";
import { conditionBadges } from "../agent/status.js";
import { hasFailed } from "../receipts/marks.js";
import { layOut } from "./graph.js";

/** A node is named `caller NAME` or `agent NAME`, since a key may have the name of an agent. */
/** @typedef {{from: string, to: string, calls: number, failures: number, latest: Api.Receipt}} Link */
/** @typedef {import("./graph.js").Place} Place */

const CALLS_AT_FIRST = 1000;
const MAX_DRAWN = 40;
const MAX_AGENTS = 200;
/** In pixels. */
const NODE = { width: 176, height: 48 };
const STEP = { x: 290, y: 68 };
const MARGIN = 22;

/** @param {string} node */
const nameOf = (node) => node.slice(node.indexOf(" ") + 1);
/** @param {string} node */
const isAgent = (node) => node.startsWith("agent ");

/** @param {Page} page */
export async function mapPage(page) {
  let wanted = CALLS_AT_FIRST;
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const [receipts, agents] = await Promise.all([
      getFirst(wanted, ["receipts"], signal),
      getFirst(MAX_AGENTS, ["agents"], signal),
    ]);
    return { receipts, agents };
  };
  const readMore = () => {
    wanted *= 4;
    view.restart();
  };
  /** @type {import("../../core/view.js").View<Awaited<ReturnType<typeof load>>>} */
  const view = await page.view(load, ({ receipts, agents }) => {
    const links = linksOf(receipts.items);
    const idle = agents.items.filter(({ name }) => links.every(({ to }) => to !== `agent ${name}`));
    const since = receipts.items.map((it) => it.time).sort()[0];
    const extent = muted(`in the latest ${counted(receipts.items.length, "call")}, since `, time(since));
    const more = receipts.hasMore && button("button", "Read more calls", readMore);
    return [
      links.length
        ? panelWithActions(["Who calls whom ", extent], more, drawing(links, agents.items), linkTable(links))
        : empty("No agent has been called yet.", "The map is drawn from the receipts of calls."),
      idle.length > 0 &&
        panel(
          ["Not called ", agents.hasMore && muted(`among the first ${MAX_AGENTS} agents`)],
          h(
            "div",
            joined(
              idle.map(({ name }) => agentLink(name)),
              ", ",
            ),
          ),
        ),
    ];
  });
  return [
    heading("Map"),
    lead("An arrow leads from a caller to an agent, or from an agent to one that it called to do its work."),
    view.element,
  ];
}

/** The busiest first. @param {Api.Receipt[]} receipts Newest first. */
function linksOf(receipts) {
  const agentOf = new Map(receipts.map(({ id, agent }) => [id, agent]));
  /** @type {Map<string, Link>} */
  const links = new Map();
  // The others were refused at the door, named no agent of the registry, or were the gateway's own.
  for (const receipt of receipts.filter((it) => it.caller && it.cardHash && it.inbound)) {
    const parent = agentOf.get(receipt.parent ?? "");
    const [from, to] = [parent ? `agent ${parent}` : `caller ${receipt.caller}`, `agent ${receipt.agent}`];
    const one = links.get(`${to} ${from}`) ?? { from, to, calls: 0, failures: 0, latest: receipt };
    one.calls += 1;
    one.failures += Number(hasFailed(receipt));
    links.set(`${to} ${from}`, one);
  }
  return [...links.values()].sort((a, b) => b.calls - a.calls);
}

/** @param {Link[]} links */
function linkTable(links) {
  /** @param {Link} one @param {number} count @param {Query} [filter] */
  const receipts = ({ latest: { agent, caller } }, count, filter) =>
    link(number(count), ["receipts"], { agent, caller, ...filter });
  /** @type {Columns<Link>} */
  const columns = {
    From: ({ from }) => (isAgent(from) ? agentLink(nameOf(from)) : nameOf(from)),
    To: ({ to }) => agentLink(nameOf(to)),
    "Calls#": (it) => receipts(it, it.calls),
    "Failures#": (it) => (it.failures ? receipts(it, it.failures, { failed: true }) : muted("0")),
    "Latest#": ({ latest }) => link(time(latest.time), ["receipts", latest.id]),
  };
  return table(columns, links);
}

/** @param {Place} place */
const cornerOf = ({ column, row }) => ({ x: column * STEP.x + 2, y: row * STEP.y + MARGIN });

/** @param {Link[]} links @param {Api.Contract[]} agents */
function drawing(links, agents) {
  const { places, paths, columnCount, rowCount } = layOut(links.slice(0, MAX_DRAWN));
  const corner = cornerOf({ column: columnCount - 1, row: rowCount - 1 });
  const [width, height] = [corner.x + NODE.width + 2, corner.y + NODE.height + MARGIN];

  const arrows = paths.map(({ edge, path, isReversed }) => {
    const tone = edge.failures ? "bad" : "plain";
    return h(
      `path.${tone}`,
      {
        d: edge.from === edge.to ? loopAt(path[0]) : curveThrough(path, isReversed),
        "stroke-width": 1.5 + 3 * Math.sqrt(edge.calls / links[0].calls),
        [isReversed ? "marker-start" : "marker-end"]: `url(#arrow-${tone})`,
      },
      h("title", `${counted(edge.calls, "call")}, ${number(edge.failures)} failed`),
    );
  });
  const nodes = [...places]
    .sort(([, a], [, b]) => a.column - b.column || a.row - b.row)
    .map(([node, place]) => {
      const [name, { x, y }] = [nameOf(node), cornerOf(place)];
      const style = { left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` };
      if (!isAgent(node)) {
        const href = addressOf(["receipts"], { caller: name });
        return h("a.node.caller", { href, style, title: name }, h("strong", name), muted("caller"));
      }
      const contract = agents.find((it) => it.name === name);
      const condition = contract && conditionBadges(contract).find(Boolean);
      return h(
        "a.node",
        { href: addressOf(["agents", name]), style, title: name },
        h("strong", name),
        condition || muted(contract?.kind === "mcp" ? "MCP server" : "agent"),
      );
    });
  const sheet = h(
    "div.sheet",
    { style: { width: `${width}px`, height: `${height}px` } },
    h("svg", { width, height, "aria-hidden": "true" }, h("defs", ["plain", "bad"].map(arrowHead)), arrows),
    nodes,
  );
  const omitted = links.length > MAX_DRAWN && ` Only the ${MAX_DRAWN} busiest are drawn.`;
  return [
    h("div.map", sheet),
    h("p.muted", "A thicker arrow has more calls, and a red one has failures.", omitted),
  ];
}

/** @param {string} tone */
function arrowHead(tone) {
  const size = { viewBox: "0 0 12 12", markerWidth: 12, markerHeight: 12, markerUnits: "userSpaceOnUse" };
  return h(
    "marker",
    { id: `arrow-${tone}`, ...size, refX: 2, refY: 6, orient: "auto-start-reverse" },
    h(`path.${tone}`, { d: "M0 0L12 6L0 12z" }),
  );
}

/**
 * An arrow back runs lower, so that it does not hide the arrow there.
 * @param {Place[]} path
 * @param {boolean} isReversed
 */
function curveThrough(path, isReversed) {
  const corners = path
    .map(cornerOf)
    .map(({ x, y }) => ({ x, y: y + NODE.height * (isReversed ? 0.8 : 0.5) }));
  const [headAtStart, headAtEnd] = isReversed ? [11, 0] : [0, 11];
  const pieces = corners.slice(1).map(({ x, y }, index) => {
    const [before, isLast] = [corners[index], index === corners.length - 2];
    const middle = (before.x + NODE.width + x) / 2;
    const curve = `C${middle} ${before.y} ${middle} ${y} ${isLast ? x - headAtEnd : x} ${y}`;
    return isLast ? curve : `${curve}h${NODE.width}`;
  });
  return `M${corners[0].x + NODE.width + headAtStart} ${corners[0].y}${pieces.join("")}`;
}

/** For an agent that calls itself. @param {Place} place */
function loopAt(place) {
  const { x, y } = cornerOf(place);
  return `M${x + NODE.width - 56} ${y - 10}c0 -10 32 -10 32 10`;
}
