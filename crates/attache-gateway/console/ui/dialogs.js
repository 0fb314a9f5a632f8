// Dialogs: for a form, for a confirmation, and for a secret that is shown once.

import { perform } from "../core/actions.js";
import { h, newId } from "../core/dom.js";
import { rememberFocus } from "../core/focus.js";
import { copyable } from "./copy.js";
import { elementsOf, valuesOf, watchChanges } from "./fields.js";
import { actions, button } from "./layout.js";

/**
 * @param {AbortSignal | null} until Closes it, as when its page is left.
 * @param {string} title
 * @param {(dialog: {close: () => void, signal: AbortSignal}) => Child} content
 */
export function openDialog(until, title, content) {
  const [closing, refocus, id] = [new AbortController(), rememberFocus(document.body), newId()];
  const close = () => {
    if (closing.signal.aborted) return;
    closing.abort();
    dialog.close();
    dialog.remove();
    refocus();
  };
  const dialog = h(
    "dialog",
    { "aria-labelledby": id, onclose: close },
    h("div.stack", h("h2", { id }, title), content({ close, signal: closing.signal })),
  );
  until?.addEventListener("abort", close, { signal: closing.signal });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @typedef {{title: string, secret: string, advice: Child}} Secret */

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {Child} [intro]
 * @property {Fields} [fields] A confirmation has none.
 * @property {string} submit The label of the button.
 * @property {string} [dismiss] The label of the button that closes the dialog, if not Cancel.
 * @property {boolean} [isDangerous]
 * @property {Child} [otherButton]
 * @property {(values: Values, changed: Values) => Promise<string | Secret>} work
 *   It gives a sentence that says what was done, or a new secret to show.
 *   `changed` has only what differs from when the dialog opened, so that nobody else's change is undone.
 */

/** It stays open, with what was typed, until its work has succeeded. @param {Page} page @param {Form} form */
export function openForm(page, { title, intro, fields = [], work, ...buttons }) {
  const { submit, dismiss = "Cancel", isDangerous, otherButton } = buttons;
  const [changed, outlet] = [watchChanges(fields), h("div")];
  openDialog(page.signal, title, ({ close }) => {
    const save = async () => {
      const outcome = await work(valuesOf(fields), changed());
      close();
      return typeof outcome === "string" ? outcome : showSecret(outcome);
    };
    /** @param {SubmitEvent} event */
    const onsubmit = (event) => {
      event.preventDefault();
      perform(form, title, save, outlet);
    };
    // Cancel comes first, so that it has the focus in a confirmation.
    const form = h(
      "form.stack",
      { onsubmit },
      intro && h("p", intro),
      h("div.fields", elementsOf(fields)),
      outlet,
      actions(
        button("button", dismiss, close),
        otherButton,
        h(isDangerous ? "button.primary.bad" : "button.primary", submit),
      ),
    );
    return form;
  });
}

/**
 * It belongs to no page, so it opens wherever the operator is by then, and only its button closes it.
 * @param {Secret} made
 */
function showSecret({ title, secret, advice }) {
  const dialog = openDialog(null, title, ({ close }) => [
    h("p", h("strong", "It is not shown again. "), advice),
    h("div.secret", copyable(secret, "the secret")),
    actions(button("button.primary", "I have saved it", close)),
  ]);
  dialog.setAttribute("closedby", "none");
  dialog.addEventListener("cancel", (event) => event.preventDefault());
}
