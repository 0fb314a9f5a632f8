// Numbers, lengths of time and the protocol's names, as people read them.

export const TIERS = ["listed", "probed", "verified", "trusted"];
export const BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"];
export const VERSIONS = ["1.0", "0.3"];
export const OPEN_STATES = ["submitted", "working", "input-required", "auth-required"];
export const ENDED_STATES = ["completed", "failed", "canceled", "rejected"];

/** @param {string} state */
export const stateWord = (state) => state.replace("TASK_STATE_", "").toLowerCase().replaceAll("_", "-");

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export function share(part, whole) {
  return part && part < whole / 1000 ? "<0.1%" : `${Number(((100 * part) / (whole || 1)).toFixed(1))}%`;
}

/** Each with its length in milliseconds, and the length from which it is used. */
const UNITS = [
  { name: "h", millis: 3_600_000, from: 7_200_000 },
  { name: "min", millis: 60_000, from: 120_000 },
  { name: "s", millis: 1000, from: 1000 },
];

/** @param {number | null} millis */
export function duration(millis) {
  if (millis == null) return "–";
  const unit = UNITS.find(({ from }) => millis >= from) ?? { name: "ms", millis: 1 };
  const value = millis / unit.millis;
  return `${Number(value.toPrecision(value < 100 ? 2 : 3))} ${unit.name}`;
}
