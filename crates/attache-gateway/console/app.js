// Sign-in, the frame, and which page an address shows.

import { addAgent } from "./add.js";
import { agent } from "./agent.js";
import { api, finishSigningIn, leaveToSignIn, session, signIn, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { keys } from "./keys.js";
import { overview } from "./overview.js";
import { action, code, empty, failure, field, heading, input, values } from "./parts.js";
import { receipt } from "./receipt.js";
import { receipts } from "./receipts.js";
import { registry } from "./registry.js";
import { tryIt } from "./try.js";

const TABS = { "": "Overview", agents: "Registry", try: "Try it", receipts: "Receipts", keys: "Keys" };
const PAGES = {
  "": overview,
  agents: registry,
  "agents/": agent,
  add: addAgent,
  try: tryIt,
  receipts,
  "receipts/": receipt,
  keys,
};
const THEME = "attache.theme";

const brand = () => h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "attache");

function signInPage(problem) {
  const outlet = h("div", problem && failure(problem));
  const onsubmit = action(outlet, (form) => signIn(values(form).token).then(show));
  const token = input("token", "", { type: "password", required: true });
  const advice = ["The token is in ", code("admin.token"), " in the gateway's data folder. On a terminal, ", code("attache serve"), " also prints a link that signs you in."];
  const company = h("div");
  const offer = () => fill(company, h("button.primary", { type: "button", onclick: action(outlet, leaveToSignIn) }, "Sign in with your company account"));
  api("GET", ["sign-in"], { token: "none" }).then(({ available }) => available && offer(), () => {});
  const form = h("form.panel", { onsubmit }, brand(), h("h1", "Sign in"), company, field("Operator token", token), outlet, h("button.primary", "Sign in"), h("p.muted", advice));
  fill(document.body, h("main.sign-in", form));
  token.focus();
}

function setTheme(theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light") {
  document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  localStorage.setItem(THEME, document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem(THEME));
}

function frame(current, main) {
  const tab = ([path, label]) => h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, label);
  const { name, role, team } = session();
  const account = h("div.account",
    h("span.muted", name === role ? name : `${name} (${role}${team ? ` of ${team}` : ""})`),
    h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "◐"),
    h("button.quiet", { onclick: signOut }, "Sign out"),
  );
  return [h("header", brand(), h("nav", Object.entries(TABS).map(tab)), account), main];
}

let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, oneTimeCode] = location.hash.match(/^#code=(.*)/) ?? [];
  if (oneTimeCode) {
    history.replaceState(null, "", "#/");
    await signIn(oneTimeCode).catch(() => {});
    if (!session()) return signInPage(new Error("That link has been used, or is over an hour old. Sign in with the token."));
  }
  const answer = new URLSearchParams(location.search);
  if (answer.has("state")) {
    const problem = await finishSigningIn(answer).catch((error) => error);
    if (problem && !session()) return signInPage(problem);
  }
  if (!session()) return signInPage();

  const [, section, item, search] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/);
  const key = item ? `${section}/` : section;
  const page = Object.hasOwn(PAGES, key) ? PAGES[key] : () => [heading("Not found"), empty("There is no such page.", "Choose one above.")];
  const main = h("main", h("p.muted.loading", "Loading…"));
  fill(document.body, frame(section === "add" ? "agents" : section, main));
  let content;
  try {
    const query = Object.fromEntries(new URLSearchParams(search));
    content = await page({ item: decodeURIComponent(item), query, signal, reload: show });
  } catch (error) {
    content = [heading("This page cannot be shown", h("button", { onclick: show }, "Try again")), failure(error)];
  }
  if (signal.aborted) return;
  const title = fill(main, content).querySelector("h1");
  document.title = `${title.firstChild.textContent} · attache`;
  title.focus({ preventScroll: true });
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("[role=search] input");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
addEventListener("hashchange", show);
setTheme(localStorage.getItem(THEME) ?? undefined);
show();
