// What happens when an operator changes something. Every button and form that does so comes through here.
//
// An action runs once at a time and to its end, also if its page is left. Its outcome is always told.
// Whatever is on the screen is then loaded again, after a failure too, which often means that it was stale.

import { announce } from "../ui/announcements.js";
import { failure, messageOf, prose } from "../ui/notices.js";
import { fill, h } from "./dom.js";
import { refreshViews } from "./view.js";

/** It may give a sentence that says what was done. @typedef {() => Promise<string | void>} Work */

/**
 * @param {HTMLElement} source The button or the form.
 * @param {string} label What the action is called, for a failure that comes on another page.
 * @param {Work} work
 * @param {HTMLElement} [outlet] Where a failure is shown, for as long as that is on the screen.
 */
export async function perform(source, label, work, outlet) {
  if (source.ariaBusy === "true") return;
  source.ariaBusy = "true";
  if (outlet) fill(outlet);
  try {
    const outcome = await work();
    if (outcome) announce("good", outcome);
  } catch (error) {
    if (outlet?.isConnected) fill(outlet, failure(error)).scrollIntoView({ block: "nearest" });
    else announce("bad", [h("strong", `“${label}” failed. `), prose(messageOf(error))]);
  }
  source.ariaBusy = "false";
  await refreshViews();
}

/** @param {`button${string}`} selector @param {string} label @param {Work} work */
export function actionButton(selector, label, work) {
  /** @param {{currentTarget: HTMLElement}} event */
  const onclick = ({ currentTarget }) => perform(currentTarget, label, work);
  return h(selector, { type: "button", onclick }, label);
}
