import { get } from "./api.js";
import { every, fill, h, place } from "./dom.js";
import { saveCsv, saveJsonLines } from "./export.js";
import {
  action, badge, code, dialect, duration, empty, field, filtered, growingTable, heading, input, muted, stateWord, time, values,
} from "./parts.js";

const PAGE = 50;
const ERRORS = ["any", "TaskNotFoundError", "InvalidAgentResponseError", "InterruptedError", "PushDeliveryError"];

export function outcome({ error, open, state }) {
  if (error) return badge(error.name, "bad");
  return badge(open ? "open" : state ? stateWord(state) : "ok");
}

export const route = ({ inbound, upstream }) => h("span.route", dialect(inbound), muted(" → "), dialect(upstream));

const COLUMNS = {
  Time: (receipt) => h("a", { href: place(["receipts", receipt.id]) }, time(receipt.time)),
  Caller: (receipt) => receipt.caller ?? muted("refused"),
  Agent: (receipt) => receipt.agent,
  Operation: (receipt) => [receipt.operation ?? muted("none"), receipt.tool && [" ", code(receipt.tool)]],
  Dialects: (receipt) => [route(receipt), receipt.losses.length > 0 && [" ", badge("losses", "warn")]],
  Outcome: outcome,
  "Took#": (receipt) => duration(receipt.durationMs),
};

/** The fields hold local times, and the API takes UTC. */
function asQuery({ since, until, ...rest }) {
  const utc = (local) => local && new Date(local).toISOString();
  return { ...rest, since: utc(since), until: utc(until) };
}

export async function receipts({ query, signal }) {
  const fields = [
    field("Agent", input("agent", query.agent)),
    field("Caller", input("caller", query.caller)),
    field("Task", input("task", query.task)),
    field("Error", input("error", query.error, { list: "errors", placeholder: "a name, or any" })),
    h("datalist", { id: "errors" }, ERRORS.map((value) => h("option", { value }))),
    field("From", input("since", query.since, { type: "datetime-local" })),
    field("Until", input("until", query.until, { type: "datetime-local" })),
  ];
  let shown;
  const fingerprint = (page) => page.items.map((receipt) => receipt.id + receipt.open).join();
  const { form, results, apply } = filtered(["receipts"], fields, async (filter, signal) => {
    const page = (cursor) => get(["receipts"], { ...asQuery(filter), cursor, limit: PAGE }, signal);
    const first = await page();
    shown = fingerprint(first);
    if (first.items.length) return growingTable(COLUMNS, first, page);
    return Object.values(filter).some(Boolean)
      ? empty("No receipt matches.", "Names must be given whole. Try fewer filters.")
      : empty("No calls yet.", "Every call leaves a receipt here. ", h("a", { href: "#/try" }, "Try an agent"), ", or use ", code("attache send"), ".");
  });
  await apply();

  const live = input("live", null, { type: "checkbox", checked: true });
  every(1500, signal, async () => {
    // Rows stay put under someone who has gone further down, by button or by keyboard.
    const isReading = results.querySelectorAll("tbody tr").length > PAGE || results.contains(document.activeElement);
    if (!live.checked || isReading) return;
    const latest = await get(["receipts"], { ...asQuery(values(form)), limit: PAGE }, signal).then(fingerprint, () => null);
    if (latest !== shown && !signal.aborted) await apply();
    shown = latest;
  });
  const outlet = h("div");
  const saver = (label, save) =>
    h("button", { onclick: action(outlet, async () => fill(outlet, await save(asQuery(values(form)), signal))) }, label);
  const actions = [h("label.check", live, "Live"), saver("Export CSV", saveCsv), saver("Export JSON Lines", saveJsonLines)];
  return [heading("Receipts", actions), form, outlet, results];
}
