// Text with a button that copies it.

import { h } from "../core/dom.js";
import { block } from "./marks.js";

/** @param {string} text @param {string} subject What it is, for those who do not see it. */
export function copyable(text, subject) {
  const shown = block(text);
  const said = h("span.muted", { role: "status" });
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      said.textContent = "Copied";
    } catch {
      // A page that is served without TLS has no clipboard.
      getSelection()?.selectAllChildren(shown);
      said.textContent = "Selected. Copy it with the keyboard.";
    }
  };
  const copy = h("button.small", { type: "button", onclick, "aria-label": `Copy ${subject}` }, "Copy");
  return h("div.copyable", shown, h("div.actions", said, copy));
}
