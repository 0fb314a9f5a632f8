// Calls, failures, latency and the use of 0.3 over a period. Every figure leads to its receipts.

import { addressOf } from "../core/address.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { counted, duration, number, share } from "../core/format.js";
import { isAdmin } from "../core/session.js";
import { chartPanel } from "../ui/chart.js";
import { heading, panel, switcher, table } from "../ui/layout.js";
import { agentLink, code, link, muted, time } from "../ui/marks.js";
import { empty } from "../ui/notices.js";

/** @typedef {{value: string, label: string, format: Intl.DateTimeFormatOptions}} Period */

/** @type {Period[]} */
const PERIODS = [
  { value: "1h", label: "Hour", format: { timeStyle: "short" } },
  { value: "24h", label: "Day", format: { weekday: "short", hour: "numeric" } },
  { value: "7d", label: "Week", format: { weekday: "short", hour: "numeric" } },
  { value: "30d", label: "Month", format: { month: "short", day: "numeric", timeZone: "UTC" } },
];

/** These stand for calls without a caller or an agent, which are found by their error. */
const NAMELESS = new Map([
  ["(refused)", "UnauthenticatedError"],
  ["(unknown)", "AgentNotFoundError"],
]);

/** @param {Page} page */
export async function overviewPage(page) {
  const period = PERIODS.find(({ value }) => value === page.query.period) ?? PERIODS[0];
  const view = await page.view(
    (signal) => get(["traffic"], signal, { period: period.value }),
    (traffic) => (traffic.total.calls ? figures(traffic, period) : noCalls(period)),
  );
  view.keepFresh(5000);
  const choices = PERIODS.map((it) => ({
    text: it.label,
    href: addressOf([], { period: it.value }),
    isCurrent: it === period,
  }));
  return [heading("Overview", switcher("choices", "Period", choices)), view.element];
}

/** @param {Period} period */
function noCalls({ label }) {
  return empty(
    `No calls in the last ${label.toLowerCase()}.`,
    isAdmin() ? [link("Add an agent", ["add"]), " and ", link("try it", ["try"]), ", or call"] : "Call",
    " one with ",
    code("attache send"),
    ".",
  );
}

/** @param {Api.Traffic} traffic @param {Period} period */
function figures({ total, series, callers, agents }, period) {
  const { start: since, calls, errors, v03, p50Ms, p95Ms } = total;
  /** @param {string} label @param {string} value @param {string} note @param {Query} [filter] */
  const figure = (label, value, note, filter) => {
    const href = addressOf(["receipts"], { ...filter, since });
    return h("a.panel.stat", { href, "data-identity": label }, muted(label), h("strong", value), muted(note));
  };
  const onOld = v03 ? `${counted(v03, "call")}, on either side` : "No call needed it";
  return [
    h(
      "div.stats",
      figure("Calls", number(calls), `in the last ${period.label.toLowerCase()}`),
      figure("Failures", share(errors, calls), counted(errors, "failed call"), {
        failed: true,
      }),
      figure("Median latency", duration(p50Ms), `95% within ${duration(p95Ms)}`),
      figure("Still on 0.3", share(v03, calls), onOld, { version: "0.3" }),
    ),
    h("div.pair", charts(series, period)),
    h("div.pair", parties("caller", callers, since), parties("agent", agents, since)),
  ];
}

/** @param {Api.Interval[]} points @param {Period} period */
function charts(points, { format }) {
  /** @type {Pick<import("../ui/chart.js").Chart<Api.Interval>, "points" | "when" | "addressOf">} */
  const overTime = {
    points,
    when: ({ start }) => new Date(start).toLocaleString(undefined, format),
    addressOf: ({ start, calls }, index) =>
      calls ? addressOf(["receipts"], { since: start, until: points[index + 1]?.start }) : null,
  };
  return [
    chartPanel({
      ...overTime,
      title: "Calls",
      layers: [
        { label: "succeeded", tone: "main", value: (at) => at.calls - at.errors },
        { label: "failed", tone: "bad", value: (at) => at.errors },
      ],
      isStacked: true,
      format: number,
    }),
    chartPanel({
      ...overTime,
      title: "Latency",
      layers: [
        { label: "median", tone: "main", value: (at) => at.p50Ms },
        { label: "95th percentile", tone: "info", value: (at) => at.p95Ms },
      ],
      format: duration,
    }),
  ];
}

/** @param {"caller" | "agent"} kind @param {Api.Party[]} all @param {string} since */
function parties(kind, all, since) {
  const [noun, side] = kind === "caller" ? ["Caller", "inbound"] : ["Agent", "upstream"];
  /** @param {Api.Party} party @param {Child} text @param {Query} [filter] */
  const receipts = ({ name }, text, filter) => {
    const whose = NAMELESS.has(name) ? { error: NAMELESS.get(name) } : { [kind]: name };
    return link(text, ["receipts"], { ...whose, since, ...filter });
  };
  /** @type {Columns<Api.Party>} */
  const columns = {
    [noun]: ({ name }) => (NAMELESS.has(name) ? muted(name) : kind === "agent" ? agentLink(name) : name),
    "Calls#": (it) => receipts(it, number(it.calls)),
    "Failures#": (it) => (it.errors ? receipts(it, number(it.errors), { failed: true }) : muted("0")),
    "On 0.3": (it) =>
      h(
        "span.share",
        h("meter", { max: it.calls, value: it.v03, "aria-label": "Share on 0.3" }),
        it.v03 ? receipts(it, share(it.v03, it.calls), { version: "0.3", side }) : muted("0%"),
      ),
    "Last 0.3": (it) =>
      it.lastV03 ? receipts(it, time(it.lastV03), { version: "0.3", side, since: null }) : muted("–"),
  };
  const old = all.filter((party) => party.v03).length;
  // The gateway names at most 100.
  const stillOld = `${old === 100 ? "At least " : ""}${old} still ${old === 1 ? "speaks" : "speak"} 0.3.`;
  return panel([`${noun}s `, muted(old ? stillOld : "None of them needs 0.3.")], table(columns, all));
}
