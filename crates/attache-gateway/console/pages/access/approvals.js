// The inbox of requests that a rule holds for a person, and the page on which one is decided.

import { actionButton } from "../../core/actions.js";
import { addressOf } from "../../core/address.js";
import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { parseKeeping } from "../../core/json.js";
import { mayDecide, mayRead } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { areaField } from "../../ui/fields.js";
import { actions, button, facts, heading, lead, panel, panelWithActions } from "../../ui/layout.js";
import { pagedList } from "../../ui/list.js";
import { badge, callerOf, code, jsonBlock, link, muted, time } from "../../ui/marks.js";
import { empty, notice } from "../../ui/notices.js";
import { FREE_JSON, metadataElement, partElement } from "../../ui/parts.js";

/** @param {Api.Approval} approval */
const reasons = ({ rules }) => rules.map(({ name, message }) => h("p", badge(name, "warn"), " ", message));

/** @param {Page} page */
export async function approvalsPage(page) {
  const { view, elements } = await pagedList(page, {
    source: () => ({ steps: ["approvals"] }),
    draw: (/** @type {Api.Approval[]} */ approvals) => approvals.map(card),
    ifEmpty: () => empty("No request waits.", "One that a rule holds for approval appears here."),
  });
  view.keepFresh(3000);
  return [
    heading("Approvals"),
    lead("Requests that a rule holds until a person decides, oldest first."),
    elements,
  ];
}

/** @param {Api.Approval} approval */
function card(approval) {
  const { id, agent, caller, tool, created, expires } = approval;
  const review = { href: addressOf(["approvals", id]), "data-identity": id };
  return panelWithActions(
    [callerOf(approval), " → ", agent, tool && [" ", code(tool)]],
    mayDecide() &&
      h("a.button.primary", { ...review, "aria-label": `Review ${caller} to ${agent}` }, "Review"),
    reasons(approval),
    h("p", muted("Asked ", time(created), ". Expires ", time(expires), ".")),
  );
}

/** @param {Page} page */
export async function approvalPage(page) {
  const view = await page.view(
    (signal) => api("GET", ["approvals", page.item], { signal, asText: ["request"] }),
    (approval) => request(page, approval),
  );
  // Someone else may decide it meanwhile.
  view.keepFresh(5000);
  return [view.element, h("p", link("Back to the inbox", ["approvals"]))];
}

/** @param {Page} page @param {Api.Approval} approval */
function request(page, approval) {
  const { id, agent, tool, operation, created, expires, receiptId, request: text = "{}" } = approval;
  /** @type {Api.Message | undefined} */
  const message = tool ? undefined : parseKeeping(text, FREE_JSON).message;
  /** @param {"approve" | "deny"} step @param {object} [body] */
  const decide = async (step, body) => {
    await api("POST", ["approvals", id, step], { body });
    page.go(["approvals"]);
    return step === "approve" ? `Approved. The request is on its way to ${agent}.` : "The request is denied.";
  };
  const deny = () =>
    openForm(page, {
      title: "Deny this request?",
      fields: [areaField("reason", "Reason", null, { hint: "The caller is told this.", maxlength: 2000 })],
      submit: "Deny",
      isDangerous: true,
      work: (body) => decide("deny", body),
    });
  const decision = actions(
    button("button.bad", "Deny", deny),
    actionButton("button.primary", "Approve", () => decide("approve")),
  );
  decision.classList.add("decision");
  return [
    heading(`A request to ${agent}`),
    notice("warn", reasons(approval)),
    panel(
      tool ? "The tool's arguments" : "The message",
      message ? [message.parts?.map(partElement), metadataElement(message.metadata)] : jsonBlock(text),
      message && h("details", h("summary", "The exact request"), jsonBlock(text)),
    ),
    panel(
      "Who asks",
      facts({
        Caller: callerOf(approval),
        Operation: [operation, tool && [" ", code(tool)]],
        Asked: time(created),
        Expires: time(expires),
        Receipt: mayRead() ? link(code(receiptId), ["receipts", receiptId]) : code(receiptId),
      }),
    ),
    decision,
  ];
}
