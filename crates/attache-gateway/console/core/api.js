// Calls the admin API. The session travels in a header and never in a cookie, so a page of another
// site cannot make a request as the operator.

import { pathOf, searchOf } from "./address.js";
import { parseExactly, parseKeeping, stringify } from "./json.js";
import { forgetSession, session } from "./session.js";

const MAX_PAGE = 1000;

/**
 * @typedef {object} Options
 * @property {Query} [query]
 * @property {object} [body]
 * @property {AbortSignal} [signal] Give it for reading. A change is left to finish.
 * @property {string} [token] In place of the session's.
 * @property {string[]} [asText] The keys of the answer whose values are wanted as JSON text.
 */

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/**
 * The browser's own words for a failed connection do not help anyone.
 * @param {AbortSignal | undefined} signal
 * @param {string} message
 */
const failWith = (signal, message) => () => {
  throw signal?.aborted ? signal.reason : new ApiError(0, message);
};

/** @param {string} method @param {string[]} steps @param {Options} options */
async function request(method, steps, { query = {}, body, signal, token }) {
  const used = token ?? session()?.token;
  const response = await fetch(`api/v1/${pathOf(steps)}${searchOf(query)}`, {
    method,
    headers: { authorization: `Bearer ${used}`, "content-type": "application/json" },
    body: body && stringify(body),
    signal,
  }).catch(failWith(signal, "The gateway does not answer. Check that it is running."));
  if (response.ok) return response;
  // A late refusal of an earlier session must not end the present one.
  if (response.status === 401 && !token && used === session()?.token) forgetSession({ hasExpired: true });
  const refusal = await response.json().catch(() => null);
  throw new ApiError(response.status, refusal?.error?.message ?? `The gateway answered ${response.status}.`);
}

/** @param {string} method @param {string[]} steps @param {Options} [options] @returns {Promise<any>} */
export async function api(method, steps, options = {}) {
  const response = await request(method, steps, options);
  const text = await response.text().catch(failWith(options.signal, "The gateway's answer was cut off."));
  if (!text) return null;
  return options.asText ? parseKeeping(text, options.asText) : parseExactly(text);
}

/** @param {string[]} steps @param {AbortSignal} signal @param {Query} [query] */
export const get = (steps, signal, query) => api("GET", steps, { query, signal });

/**
 * The first `count` items of a list, however many requests that takes.
 * @param {number} count
 * @param {string[]} steps
 * @param {AbortSignal} signal
 * @param {Query} [query]
 * @returns {Promise<{items: any[], hasMore: boolean}>}
 */
export async function getFirst(count, steps, signal, query = {}) {
  const items = [];
  let cursor = null;
  do {
    const limit = Math.min(count - items.length, MAX_PAGE);
    /** @type {Api.List<unknown>} */
    const page = await get(steps, signal, { ...query, cursor, limit });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < count);
  return { items, hasMore: Boolean(cursor) };
}

/** The lines of an answer, as they come. @param {string[]} steps @param {Options} options */
export async function* postForLines(steps, options) {
  const { body } = await request("POST", steps, options);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const chunk = await reader.read().catch(failWith(options.signal, "The connection to the gateway broke."));
    if (chunk.done) return;
    const pieces = chunk.value.split("\n");
    pieces[0] = rest + pieces[0];
    rest = pieces.pop() ?? "";
    yield* pieces;
  }
}
