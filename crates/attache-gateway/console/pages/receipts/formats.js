// The formats in which receipts are exported.

import { hasNoTeam } from "../../core/session.js";

/**
 * @typedef {object} Format
 * @property {string} label
 * @property {string} file
 * @property {string} start
 * @property {(item: any) => string} line
 * @property {boolean} [isSigned] It comes from the hash chain, oldest first, and takes no filter.
 */

/** @param {Api.Dialect | null} side */
const dialect = (side) => side && `${side.binding} ${side.version}`;

/** @type {Record<string, (receipt: Api.Receipt) => unknown>} */
const COLUMNS = {
  id: (it) => it.id,
  time: (it) => it.time,
  caller: (it) => it.caller,
  agent: (it) => it.agent,
  operation: (it) => it.operation,
  delivery: (it) => it.delivery,
  inbound: (it) => dialect(it.inbound),
  upstream: (it) => dialect(it.upstream),
  taskId: (it) => it.taskId,
  contextId: (it) => it.contextId,
  state: (it) => it.state,
  durationMs: (it) => it.durationMs,
  traceId: (it) => it.traceId,
  error: (it) => it.error?.name,
  losses: (it) => it.losses.join(" "),
  tool: (it) => it.tool,
  onBehalfOf: (it) => it.onBehalfOf,
  parent: (it) => it.parent,
  rules: (it) => it.rules?.map((rule) => rule.name).join(" "),
  approver: (it) => it.approver,
};

/**
 * A spreadsheet runs a cell that starts like a formula, and callers choose some of these.
 * @param {unknown} value
 */
function cell(value) {
  const text = String(value ?? "").replace(/^\s*[=+\-@＝＋－＠]|^[\t\r\n]/, "'$&");
  return `"${text.replaceAll('"', '""')}"`;
}

/** @param {unknown[]} cells */
const row = (cells) => `${cells.map(cell).join(",")}\r\n`;

/** @type {Format[]} */
const FORMATS = [
  {
    label: "CSV, of those that match",
    file: "receipts.csv",
    // Without the byte order mark, Excel misreads all that is not ASCII.
    start: `\ufeff${row(Object.keys(COLUMNS))}`,
    line: (receipt) => row(Object.values(COLUMNS).map((of) => of(receipt))),
  },
  {
    label: "JSON Lines, of those that match",
    file: "receipts.jsonl",
    start: "",
    line: (receipt) => `${JSON.stringify(receipt)}\n`,
  },
  {
    label: "All receipts, signed",
    file: "receipts-signed.jsonl",
    start: "",
    line: (text) => `${text}\n`,
    isSigned: true,
  },
];

export const exportFormats = () => FORMATS.filter((format) => !format.isSigned || hasNoTeam());
