// Calls the admin API. The session travels in a header and never in a cookie, so a page of another
// site cannot make a request as the operator.

import { searchOf } from "./dom.js";

const KEPT_AS = "attache.session";

export const session = () => JSON.parse(localStorage.getItem(KEPT_AS));
export const mayChange = () => session()?.role === "admin";

export async function signIn(token) {
  if (!/^[\x21-\x7e]+$/.test(token)) throw new Error("That is not a token. Paste the one line of admin.token.");
  localStorage.setItem(KEPT_AS, JSON.stringify(await api("POST", ["sessions"], { token })));
}

const ATTEMPT = "attache.sign-in";
const ownAddress = () => location.origin + location.pathname;

/** Sends the browser to the identity provider, which sends it back with a code. */
export async function leaveToSignIn() {
  const { url, state, verifier } = await api("POST", ["sign-in"], { body: { redirectUri: ownAddress() }, token: "none" });
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

/** `answer` is the query with which the provider has sent the browser back. */
export async function finishSigningIn(answer) {
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT));
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", ownAddress() + (attempt?.page ?? ""));
  if (attempt?.state !== answer.get("state")) throw new Error("That sign-in did not begin in this tab. Try again.");
  if (!answer.has("code")) throw new Error(`The provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
  const body = { code: answer.get("code"), verifier: attempt.verifier, redirectUri: ownAddress() };
  const { session } = await api("POST", ["sign-in", "finish"], { body, token: "none" });
  localStorage.setItem(KEPT_AS, JSON.stringify(session));
}

function forgetSession() {
  localStorage.removeItem(KEPT_AS);
  dispatchEvent(new Event("hashchange"));
}

/** The browser forgets the session even if the gateway cannot be reached. */
export async function signOut() {
  await api("DELETE", ["sessions"], { token: session()?.token }).catch(() => {});
  forgetSession();
}

async function request(method, steps, { query = {}, body, signal, token }) {
  const address = `api/v1/${steps.map(encodeURIComponent).join("/")}${searchOf(query)}`;
  const headers = { authorization: `Bearer ${token ?? session()?.token}`, "content-type": "application/json" };
  const response = await fetch(address, { method, headers, signal, body: JSON.stringify(body) }).catch((error) => {
    throw signal?.aborted ? error : new Error("The gateway does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.status === 401 && !token) forgetSession();
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The gateway answered ${response.status}.`);
}

export async function api(method, steps, options = {}) {
  const response = await request(method, steps, options);
  return response.status === 204 ? null : response.json();
}

export const get = (steps, query, signal) => api("GET", steps, { query, signal });

/** The items of a list, a page at a time. */
export async function* pages(steps, query, signal) {
  let cursor;
  do {
    const page = await get(steps, { ...query, cursor }, signal);
    yield page.items;
    cursor = page.next;
  } while (cursor);
}

/** The values of an answer in JSON Lines, as they come. */
export async function* lines(steps, body, signal) {
  const response = await request("POST", steps, { body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}
