// Keeps the reader's place when elements are replaced: the focus, and which details are open.

const FOCUSABLE = "a, button, summary, [tabindex]";

/** What an element has in common with the one that replaces it. @param {Element} element */
function identityOf(element) {
  const name = ["data-identity", "aria-label", "href"].map((it) => element.getAttribute(it)).find(Boolean);
  return `${element.tagName} ${name ?? element.textContent}`;
}

/**
 * Gives a function that later finds an element again, or else its replacement.
 * @param {Element} element
 * @param {ParentNode} within
 */
function finderOf(element, within) {
  const identity = identityOf(element);
  const alike = () => [...within.querySelectorAll(FOCUSABLE)].filter((it) => identityOf(it) === identity);
  const index = alike().indexOf(element);
  return () => /** @type {HTMLElement | undefined} */ (element.isConnected ? element : alike()[index]);
}

export function focusHeading() {
  document.querySelector("h1")?.focus({ preventScroll: true });
}

/** Gives a function that puts the focus back, if it is in `within` now. @param {Element} within */
export function rememberFocus(within) {
  const focused = document.activeElement;
  if (!focused || focused === document.body || !within.contains(focused)) return () => {};
  const find = finderOf(focused, within);
  return () => {
    find()?.focus({ preventScroll: true });
    if (document.activeElement === document.body) focusHeading();
  };
}

/** Gives a function that opens the same details again. @param {Element} within */
export function rememberOpenDetails(within) {
  const finders = [...within.querySelectorAll("details[open] > summary")].map((it) => finderOf(it, within));
  return () => finders.forEach((find) => find()?.parentElement?.setAttribute("open", ""));
}
