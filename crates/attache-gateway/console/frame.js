// What surrounds every page for the length of a session: the menu, and who is signed in.

import { api, get } from "./core/api.js";
import { fill, h } from "./core/dom.js";
import { focusHeading } from "./core/focus.js";
import { forgetSession } from "./core/session.js";
import { SLOW_MS, View } from "./core/view.js";
import { forgetConversations } from "./pages/try/conversations.js";
import { ROUTES } from "./routes.js";
import { switchTheme } from "./theme.js";
import { announcements } from "./ui/announcements.js";
import { actions, button } from "./ui/layout.js";
import { badge } from "./ui/marks.js";

const MAX_COUNTED = 99;

export class Frame {
  #closing = new AbortController();
  #main = h("main");
  #menu;
  #opener = h(
    "button.opener",
    { type: "button", onclick: () => this.#setMenuOpen(!this.#isMenuOpen) },
    "Menu",
  );

  /** @param {Api.Session} operator */
  constructor({ token, name, role, team }) {
    this.token = token;
    this.#menu = menu(this.#closing.signal);
    // A link to the page that is open changes no address, and should close the menu all the same.
    this.#menu.addEventListener("click", () => this.#setMenuOpen(false));
    const who = name === role && !team ? name : `${name} (${role}${team ? ` of ${team}` : ""})`;
    const theme = { type: "button", onclick: switchTheme, "aria-label": "Switch between light and dark" };
    const account = h(
      "div.account",
      h("span.who", who),
      actions(
        button("button.small", "Sign out", () => signOut(token)),
        h("button.small", theme, "◐"),
      ),
    );
    const header = h(
      "header",
      button("button.skip", "Skip the menu", focusHeading),
      h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "attache"),
      this.#opener,
      this.#menu,
      account,
    );
    this.element = h("div.frame", header, this.#main);
  }

  get #isMenuOpen() {
    return this.#opener.ariaExpanded === "true";
  }

  /** Only a narrow window folds the menu away. @param {boolean} isOpen */
  #setMenuOpen(isOpen) {
    this.#opener.ariaExpanded = String(isOpen);
  }

  /** Clears the way for a page, and gives its element. @param {string} path Of the menu's entry for it. */
  beginPage(path) {
    for (const entry of this.#menu.querySelectorAll("a")) {
      entry.ariaCurrent = entry.hash === `#/${path}` ? "page" : null;
    }
    this.#setMenuOpen(false);
    scrollTo(0, 0);
    this.#main.ariaBusy = "true";
    const loading = h("p.muted.loading", "Loading…");
    setTimeout(() => fill(loading, "Still waiting for the gateway."), SLOW_MS);
    return fill(this.#main, loading);
  }

  close() {
    this.#closing.abort();
  }
}

/** @param {AbortSignal} signal */
function menu(signal) {
  const routes = ROUTES.filter((route) => route.label && route.isAllowed());
  const entries = routes.map(({ path, label, group }, index) => [
    routes.length > 1 && group !== routes[index - 1]?.group && h("span.group", group),
    h("div.entry", h("a", { href: `#/${path}` }, label), path === "approvals" && waitingCount(signal)),
  ]);
  return h("nav.menu", { "aria-label": "Main" }, entries);
}

/** A count that cannot be had is left out. The page itself says what is wrong. @param {AbortSignal} signal */
function waitingCount(signal) {
  /** @param {AbortSignal} loading @returns {Promise<Api.List<unknown> | null>} */
  const load = (loading) => get(["approvals"], loading, { limit: MAX_COUNTED }).catch(() => null);
  const view = new View(signal, load, (waiting) => {
    const count = waiting?.items.length;
    return Boolean(count) && badge(`${count}${waiting?.next ? "+" : ""} waiting`, "warn");
  });
  view.followChanges();
  view.refresh();
  view.keepFresh(10_000);
  return view.element;
}

/** The browser forgets the session even if the gateway cannot be reached. @param {string} token */
async function signOut(token) {
  await api("DELETE", ["sessions"], { token, signal: AbortSignal.timeout(5000) }).catch(() => {});
  forgetConversations();
  fill(announcements);
  forgetSession({ hasExpired: false });
}
