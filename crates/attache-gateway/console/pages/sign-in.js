// The three ways to sign in: with a token, by the link that `serve` prints, and at an identity provider.

import { perform } from "../core/actions.js";
import { api, hasStatus } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { keepSession } from "../core/session.js";
import { secretField } from "../ui/fields.js";
import { button } from "../ui/layout.js";
import { code } from "../ui/marks.js";
import { failure } from "../ui/notices.js";

const ATTEMPT = "attache.sign-in";
/** For the routes that need none. */
const NO_TOKEN = "none";
const WRONG_TOKEN =
  "That token is wrong, or it has expired or been revoked. " +
  "Use an operator's token, such as the one in `admin.token`, and not a caller's key.";

const ownAddress = () => location.origin + location.pathname;

/** @param {Page} page @param {unknown} problem @param {() => void} onSignedIn */
export function signInPage(page, problem, onSignedIn) {
  const outlet = h("div", Boolean(problem) && failure(problem));
  const token = secretField("token", "Operator token", { required: true, autocomplete: "current-password" });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    perform(form, "Sign in", () => signIn(token.control.value.trim(), WRONG_TOKEN).then(onSignedIn), outlet);
  };
  const company = h("div.stack");
  const leave = () => perform(form, "Sign in", leaveForProvider, outlet);
  // Without an answer the token still works, and its own failure says what is wrong.
  api("GET", ["sign-in"], { token: NO_TOKEN, signal: page.signal }).then(
    ({ available }) =>
      available && fill(company, button("button", "Sign in with your company account", leave)),
    () => {},
  );
  const form = h(
    "form.panel",
    { onsubmit },
    h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "attache"),
    h("h1", "Sign in"),
    company,
    token.element,
    outlet,
    h("button.primary", "Sign in"),
    h(
      "p.muted",
      "The first token is in ",
      code("admin.token"),
      " in the gateway's data folder. On a terminal, ",
      code("attache serve"),
      " also prints a link that signs you in.",
    ),
  );
  return h("main.sign-in", form);
}

/** @param {string} token @param {string} ifRefused */
async function signIn(token, ifRefused) {
  // A header cannot hold other characters.
  if (!/^[\x21-\x7e]+$/.test(token)) throw new Error(ifRefused);
  const begun = await api("POST", ["sessions"], { token }).catch((error) => {
    throw hasStatus(error, 401) ? new Error(ifRefused) : error;
  });
  keepSession(begun);
}

async function leaveForProvider() {
  const body = { redirectUri: ownAddress() };
  const { url, state, verifier } = await api("POST", ["sign-in"], { body, token: NO_TOKEN });
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

/** Uses the code that the address may hold, and takes it out of the browser's history. */
export async function finishSigningIn() {
  const [, oneTimeCode] = location.hash.match(/^#code=(.*)/) ?? [];
  if (oneTimeCode) {
    history.replaceState(null, "", "#/");
    await signIn(oneTimeCode, "That link has been used, or is over an hour old. Sign in with the token.");
  }
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "null");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", ownAddress() + (attempt?.page ?? ""));
  if (attempt?.state !== answer.get("state")) {
    throw new Error("That sign-in did not begin in this tab. Try again.");
  }
  if (!answer.has("code")) {
    throw new Error(`The provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
  }
  const body = { code: answer.get("code"), verifier: attempt.verifier, redirectUri: ownAddress() };
  keepSession((await api("POST", ["sign-in", "finish"], { body, token: NO_TOKEN })).session);
}
