import { get } from "./api.js";
import { chart } from "./chart.js";
import { every, fill, h, place } from "./dom.js";
import { agentLink, code, duration, empty, failure, heading, muted, number, panel, table, time } from "./parts.js";

const PERIODS = { "1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month" };
const WHEN = {
  "1h": { timeStyle: "short" },
  "24h": { weekday: "short", hour: "numeric" },
  "7d": { weekday: "short", hour: "numeric" },
  "30d": { month: "short", day: "numeric", timeZone: "UTC" },
};

const share = (part, whole) => (part && part < whole / 1000 ? "<0.1%" : `${Number(((100 * part) / (whole || 1)).toFixed(1))}%`);
const callCount = (count) => `${number(count)} ${count === 1 ? "call" : "calls"}`;
const figure = (label, value, note) => h("div.panel.stat", muted(label), h("strong", value), muted(note));

export async function overview({ query, signal }) {
  const period = Object.hasOwn(PERIODS, query.period) ? query.period : "1h";
  const draw = async () => body(await get(["traffic"], { period }, signal), period);
  const content = h("div.stack", await draw());
  every(5000, signal, async () => {
    // Redrawing would take the focus from someone who is using the keyboard.
    if (!content.contains(document.activeElement)) fill(content, await draw().catch(failure));
  });
  const choice = ([value, label]) => h("a", { href: place([], { period: value }), "aria-current": value === period && "true" }, label);
  return [heading("Overview", h("div.choices", Object.entries(PERIODS).map(choice))), content];
}

function body({ total, series, callers, agents }, period) {
  if (!total.calls) {
    return empty(`No calls in the last ${PERIODS[period].toLowerCase()}.`,
      h("a", { href: "#/add" }, "Add an agent"), " and ", h("a", { href: "#/try" }, "try it"), ", or call one with ", code("attache send"), ".");
  }
  const over = { points: series, when: (point) => new Date(point.start).toLocaleString(undefined, WHEN[period]) };
  const layer = (label, tone, value) => ({ label, tone, value });
  const calls = [layer("answered", "main", (at) => at.calls - at.errors), layer("errors", "bad", (at) => at.errors)];
  const latency = [layer("median", "main", (at) => at.p50Ms), layer("95th percentile", "info", (at) => at.p95Ms)];
  const ofCaller = (name) => h("a", { href: place(["receipts"], { caller: name }) }, name);
  return [
    h("div.stats",
      figure("Calls", number(total.calls), `in the last ${PERIODS[period].toLowerCase()}`),
      figure("Errors", share(total.errors, total.calls), h("a", { href: place(["receipts"], { error: "any" }) }, callCount(total.errors))),
      figure("Median latency", duration(total.p50Ms), `95% within ${duration(total.p95Ms)}`),
      figure("Still on 0.3", share(total.v03, total.calls), total.v03 ? `${callCount(total.v03)}, on either side` : "No call needed it"),
    ),
    h("div.pair",
      chart({ title: "Calls", ...over, layers: calls, stacked: true, format: number }),
      chart({ title: "Latency", ...over, layers: latency, format: duration }),
    ),
    h("div.pair", usersOfOld("Callers", "Caller", callers, ofCaller), usersOfOld("Agents", "Agent", agents, agentLink)),
  ];
}

function usersOfOld(title, noun, parties, link) {
  const old = parties.filter((party) => party.v03).length;
  const verdict = old ? `${old === 100 ? "At least " : ""}${old} still ${old === 1 ? "speaks" : "speak"} 0.3.` : "None of them needs 0.3.";
  const columns = {
    // A name in brackets stands for calls that had no caller or no agent.
    [noun]: ({ name }) => (name.startsWith("(") ? muted(name) : link(name)),
    "Calls#": (party) => number(party.calls),
    "Errors#": (party) => number(party.errors),
    "On 0.3": (party) => h("span.share", h("meter", { max: party.calls, value: party.v03, "aria-label": "Share on 0.3" }), share(party.v03, party.calls)),
    "Last 0.3": (party) => (party.lastV03 ? time(party.lastV03) : muted("–")),
  };
  return panel([title, " ", muted(verdict)], table(columns, parties));
}
