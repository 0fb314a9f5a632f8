// A form that asks a question and changes nothing, with its answer beneath it.

import { h } from "../core/dom.js";
import { View } from "../core/view.js";
import { elementsOf, valuesOf } from "./fields.js";
import { actions } from "./layout.js";

/**
 * Any edit removes the answer and cancels one that is on its way. So what `draw` shows, and any button in
 * it, is always about the values in the form.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} preview
 * @param {Fields} preview.fields
 * @param {string} preview.submit
 * @param {Child} [preview.otherButton]
 * @param {(values: Values, signal: AbortSignal) => Promise<T>} preview.load
 * @param {(answer: T) => Child} preview.draw
 */
export function previewForm(signal, { fields, submit, otherButton, load, draw }) {
  /** @type {Values | null} */
  let asked = null;
  const view = new View(
    signal,
    async (loading) => asked && load(asked, loading),
    (it) => it && draw(it),
  );
  const oninput = () => {
    asked = null;
    view.restart();
  };
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    asked = valuesOf(fields);
    view.restart();
  };
  const form = h(
    "form.stack",
    { oninput, onsubmit },
    h("div.fields", elementsOf(fields)),
    actions(otherButton, h("button.primary", submit)),
  );
  view.element.ariaLive = "polite";
  return { form, answer: view.element };
}
