// What was captured of a call, with the caller's side next to the agent's.

import { get, hasStatus } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { View } from "../../core/view.js";
import { copyable } from "../../ui/copy.js";
import { button, panelWithActions } from "../../ui/layout.js";
import { jsonBlock, muted, time } from "../../ui/marks.js";
import { notice } from "../../ui/notices.js";

/**
 * The gateway records each reading, so the content is fetched only when it is asked for.
 * @param {Page} page
 */
export function contentPanel(page) {
  /** @param {AbortSignal} signal @returns {Promise<Api.Captured | null>} */
  const load = (signal) =>
    get(["receipts", page.item, "content"], signal).catch((error) => {
      if (hasStatus(error, 404)) return null;
      throw error;
    });
  const ifNone =
    "Nothing of this call is kept: it was not captured, or the capture has ended. " +
    "An agent's settings can capture its next calls.";
  const view = new View(page.signal, load, (captured) =>
    captured ? sides(captured) : notice("info", ifNone),
  );
  return panelWithActions(
    ["Content ", muted("Reading it is recorded among the changes.")],
    button("button", "Show the content", () => view.restart()),
    view.element,
  );
}

/** @param {Api.Captured} captured */
function sides({ expires, truncated, command, inbound, upstream }) {
  return [
    truncated && notice("warn", "The call was too large to be kept whole, so some of it is missing."),
    h(
      "div.sides",
      side("Caller and gateway", inbound),
      upstream
        ? side("Gateway and agent", upstream)
        : h("div.side", h("p.muted", "The agent was not called.")),
    ),
    command && [h("h3", "To send it again"), copyable(command, "the command")],
    h("p.muted", "It is kept until ", time(expires), "."),
  ];
}

/** @param {string} title @param {Api.CapturedSide} captured */
function side(title, { dialect, request, responses }) {
  return h(
    "div.side",
    h("h3", title, " ", h("span.dialect", dialect)),
    h("div.stack", h("h4", "Request"), request == null ? muted("None was kept.") : jsonBlock(request)),
    h(
      "div.stack",
      h("h4", responses.length > 1 ? `${responses.length} responses` : "Response"),
      responses.length ? responses.map(jsonBlock) : muted("There was none."),
    ),
  );
}
