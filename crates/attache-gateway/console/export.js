// Saves the receipts that match a filter, newest first.

import { pages } from "./api.js";
import { h } from "./dom.js";
import { code, notice, number } from "./parts.js";

/** The file is put together in the browser's memory. */
const MOST = 100000;

const leg = (side) => side && `${side.binding} ${side.version}`;
const COLUMNS = {
  ...Object.fromEntries(["id", "time", "caller", "agent", "operation", "delivery"].map((name) => [name, (receipt) => receipt[name]])),
  inbound: (receipt) => leg(receipt.inbound),
  upstream: (receipt) => leg(receipt.upstream),
  ...Object.fromEntries(["taskId", "contextId", "state", "durationMs", "traceId"].map((name) => [name, (receipt) => receipt[name]])),
  error: (receipt) => receipt.error?.name,
  losses: (receipt) => receipt.losses.join(" "),
};

/** A spreadsheet runs a cell that starts like a formula, and callers choose some of these texts. */
function cell(value) {
  const text = String(value ?? "").replace(/^\s*[=+\-@＝＋－＠]|^[\t\r\n]/, "'$&");
  return `"${text.replaceAll('"', '""')}"`;
}

const row = (cells) => `${cells.map(cell).join(",")}\r\n`;

async function save(name, type, start, line, query, signal) {
  const pieces = [start];
  let count = 0;
  for await (const receipts of pages(["receipts"], { ...query, limit: 1000 }, signal)) {
    pieces.push(receipts.map(line).join(""));
    if ((count += receipts.length) >= MOST) break;
  }
  const href = URL.createObjectURL(new Blob(pieces, { type }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
  const whole = ["For all of them, with the signatures that prove them unchanged, use ", code("attache receipts export"), "."];
  return notice(count < MOST ? "info" : "warn", `Saved ${count < MOST ? "" : "only the newest "}${number(count)} receipts. `, whole);
}

// Without the byte order mark, Excel misreads all that is not ASCII.
export const saveCsv = (query, signal) =>
  save("receipts.csv", "text/csv", `\ufeff${row(Object.keys(COLUMNS))}`, (receipt) => row(Object.values(COLUMNS).map((of) => of(receipt))), query, signal);

export const saveJsonLines = (query, signal) =>
  save("receipts.jsonl", "application/jsonl", "", (receipt) => `${JSON.stringify(receipt)}\n`, query, signal);
