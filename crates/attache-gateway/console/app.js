// Starts the console, and shows the page that the address names. One page is open at a time.

import { addressOf, currentAddress } from "./core/address.js";
import { fill, h } from "./core/dom.js";
import { focusHeading } from "./core/focus.js";
import { Page } from "./core/page.js";
import { mayRead, session, watchSession } from "./core/session.js";
import { refreshViews } from "./core/view.js";
import { Frame } from "./frame.js";
import { finishSigningIn, signInPage } from "./pages/sign-in.js";
import { findRoute } from "./routes.js";
import { applyTheme } from "./theme.js";
import { announcements } from "./ui/announcements.js";
import { button, heading } from "./ui/layout.js";
import { empty, failure } from "./ui/notices.js";

const root = h("div");
/** @type {Page | null} */
let openPage = null;
/** @type {Frame | null} */
let frame = null;

/** @param {unknown} [signInProblem] */
async function show(signInProblem) {
  // An approver has no overview.
  if (session() && !mayRead() && !currentAddress().steps.length) {
    history.replaceState(null, "", addressOf(["approvals"]));
  }
  const address = currentAddress();
  const found = findRoute(address.steps);
  openPage?.close();
  const page = (openPage = new Page(address, found?.item ?? ""));

  const operator = session();
  if (frame?.token !== operator?.token) {
    frame?.close();
    frame = operator && new Frame(operator);
    fill(root, frame?.element);
  }
  if (!frame) {
    document.title = "Sign in · attache";
    fill(
      root,
      signInPage(page, signInProblem, () => show()),
    )
      .querySelector("input")
      ?.focus();
    return;
  }

  const main = frame.beginPage(found?.route.under ?? address.steps[0] ?? "");
  const content = await contentOf(found?.route, page);
  if (page.signal.aborted) return;
  fill(main, content).ariaBusy = "false";
  document.title = `${main.querySelector("h1")?.firstChild?.textContent} · attache`;
  focusHeading();
}

/** @param {import("./routes.js").Route | undefined} route @param {Page} page */
async function contentOf(route, page) {
  if (!route) return [heading("Not found"), empty("There is no such page.", "Choose one from the menu.")];
  if (!route.isAllowed()) {
    return [
      heading("Not for your role"),
      empty("Your role cannot use this page.", "The menu has all that it can."),
    ];
  }
  try {
    return await route.show(page);
  } catch (error) {
    return [
      heading(
        "This page cannot be shown",
        button("button", "Try again", () => show()),
      ),
      failure(error),
    ];
  }
}

/** The address may be that of a sign-in link, or the way back from the identity provider. */
async function arrive() {
  const problem = await finishSigningIn().catch((error) => error);
  await show(problem);
}

/** @param {KeyboardEvent} event */
function goToSearch(event) {
  const search = document.querySelector("[role=search] input");
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || isTyping || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}

/** A link to the open page changes no address, so nothing else would load it. @param {MouseEvent} event */
function refreshOnOwnLink({ target }) {
  if (target instanceof Element && target.closest("a")?.href === location.href) refreshViews();
}

applyTheme();
document.body.append(root, announcements);
addEventListener("keydown", goToSearch);
addEventListener("click", refreshOnOwnLink);
addEventListener("hashchange", arrive);
watchSession((hasExpired) => show(hasExpired && "Your session has ended. Sign in to go on where you were."));
arrive();
