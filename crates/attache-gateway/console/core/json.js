// JSON from callers and agents is kept as text, since JSON.parse rounds large numbers and moves keys.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]|[^\s"{}[\]:,]+/g;
/** Deeper levels are indented no further, or a text of brackets would become one of spaces. */
const MAX_INDENT = 30;

/** @param {string | undefined} token */
const opens = (token) => token === "{" || token === "[";
/** @param {string | undefined} token */
const closes = (token) => token === "}" || token === "]";

/**
 * Like JSON.parse, but the value of each of `keys`, at any depth, comes back as its JSON text.
 * @param {string} text
 * @param {string[]} keys
 */
export function parseKeeping(text, keys) {
  const quoted = keys.map((key) => JSON.stringify(key));
  const tokens = text.match(TOKEN) ?? [];
  const pieces = [];
  for (let at = 0; at < tokens.length; at++) {
    if (tokens[at - 1] !== ":" || !quoted.includes(tokens[at - 2])) {
      pieces.push(tokens[at]);
      continue;
    }
    const start = at;
    for (let depth = Number(opens(tokens[at])); depth > 0 && ++at < tokens.length;) {
      depth += Number(opens(tokens[at])) - Number(closes(tokens[at]));
    }
    pieces.push(JSON.stringify(tokens.slice(start, at + 1).join("")));
  }
  return JSON.parse(pieces.join(""));
}

/**
 * Like JSON.parse, but a whole number that it would round keeps its digits for JSON.stringify.
 * In a browser without JSON.rawJSON it is rounded.
 * @param {string} text
 */
export function parseExactly(text) {
  const { rawJSON } = /** @type {{rawJSON?: (source?: string) => unknown}} */ (JSON);
  if (!rawJSON || !/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const keep = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context?.source) : value;
  return JSON.parse(text, keep);
}

/** JSON text that `stringify` writes as it is. */
export class Verbatim {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** @param {unknown} value @returns {string} */
export function stringify(value) {
  if (value instanceof Verbatim) return value.text;
  if (Array.isArray(value)) return `[${value.map(stringify).join()}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return `{${members.map(([key, member]) => `${JSON.stringify(key)}:${stringify(member)}`).join()}}`;
}

/** Why a text is not JSON, or "" if it is. @param {string} text */
export function jsonProblem(text) {
  try {
    JSON.parse(text);
    return "";
  } catch (error) {
    return `This is not JSON: ${/** @type {Error} */ (error).message}`;
  }
}

/** Changes only the white space between tokens. What is not JSON stays as it is. @param {string} text */
export function indented(text) {
  if (jsonProblem(text)) return text;
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  const pieces = tokens.map((token, at) => {
    depth += Number(opens(token)) - Number(closes(token));
    if (opens(token)) return closes(tokens[at + 1]) ? token : token + newLine();
    if (closes(token)) return opens(tokens[at - 1]) ? token : newLine() + token;
    if (token === ",") return token + newLine();
    return token === ":" ? ": " : token;
  });
  return pieces.join("");
}
