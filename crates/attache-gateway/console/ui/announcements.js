// Tells how an action ended, in a corner of the window that belongs to no page.

import { h } from "../core/dom.js";
import { rememberFocus } from "../core/focus.js";

const SUCCESS_STAYS_MS = 6000;
const MAX_SHOWN = 3;

export const announcements = h("section.announcements", { "aria-label": "Messages", "aria-live": "polite" });

/** A failure stays until it is dismissed. @param {"good" | "bad"} tone @param {Child} text */
export function announce(tone, text) {
  const dismiss = () => {
    const refocus = rememberFocus(element);
    element.remove();
    refocus();
  };
  const element = h(
    `div.notice.${tone}`,
    { role: tone === "bad" && "alert" },
    h("div", text),
    h("button.quiet.small", { type: "button", onclick: dismiss, "aria-label": "Dismiss" }, "×"),
  );
  announcements.querySelector(".good")?.remove();
  if (announcements.childElementCount >= MAX_SHOWN) announcements.firstElementChild?.remove();
  announcements.append(element);
  if (tone === "good") setTimeout(dismiss, SUCCESS_STAYS_MS);
}
