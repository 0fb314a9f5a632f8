// The pieces of forms. Each field reads as the values that the admin API takes, with null for an empty one.

import { h, newId } from "../core/dom.js";
import { Verbatim, jsonProblem, stringify } from "../core/json.js";

/** @typedef {Attributes & {hint?: string, isWide?: boolean}} Options The rest are attributes. */
/** A value, or a value and its label. @typedef {string | [string, string]} Choice */

/** @param {Fields} fields */
export const elementsOf = (fields) => fields.map((field) => field && field.element);

/** @param {Fields} fields @returns {Values} */
export const valuesOf = (fields) => Object.assign({}, ...fields.map((field) => field && field.read()));

/** Gives a function that reads only the values that have been edited since. @param {Fields} fields */
export function watchChanges(fields) {
  const before = valuesOf(fields);
  /** @param {[string, unknown]} entry */
  const differs = ([name, value]) => stringify(value) !== stringify(before[name]);
  return () => Object.fromEntries(Object.entries(valuesOf(fields)).filter(differs));
}

/**
 * @template {"input" | "textarea" | "select"} T
 * @param {T} tag
 * @param {string} label
 * @param {Options} options
 * @param {Child} [content]
 */
function labelled(tag, label, { hint, isWide, ...attributes }, content) {
  const [id, hintId] = [newId(), hint && newId()];
  const plain = { id, "aria-describedby": hintId, autocomplete: "off", spellcheck: "false" };
  const control = h(tag, { ...plain, ...attributes }, content);
  const element = h(
    isWide ? "div.field.wide" : "div.field",
    h("label", { for: id }, label),
    control,
    hint && h("small", { id: hintId }, hint),
  );
  return { element, control };
}

/** @param {string} name @param {string} label @param {string | null} [value] @param {Options} [options] */
export function textField(name, label, value, options = {}) {
  const { element, control } = labelled("input", label, { value, ...options });
  return { element, control, read: () => ({ [name]: control.value.trim() || null }) };
}

/** @param {string} name @param {string} label @param {Options} [options] */
export function secretField(name, label, options = {}) {
  // Otherwise the browser fills in the operator's own token, which would then go to an agent.
  return textField(name, label, null, { type: "password", autocomplete: "new-password", ...options });
}

/** @param {string} name @param {string} label @param {number | null} [value] @param {Options} [options] */
export function numberField(name, label, value, options = {}) {
  const { element, control } = labelled("input", label, { type: "number", min: 1, value, ...options });
  return { element, read: () => ({ [name]: control.value ? Number(control.value) : null }) };
}

/**
 * Words with commas or spaces between them.
 * @param {string} name @param {string} label @param {string[] | null} [words] @param {Options} [options]
 */
export function listField(name, label, words, options = {}) {
  const { element, control } = labelled("input", label, { value: words?.join(", "), ...options });
  return { element, read: () => ({ [name]: control.value.match(/[^\s,]+/g) }) };
}

/** @param {string} name @param {string} label @param {string | null} [value] @param {Options} [options] */
export function areaField(name, label, value, options = {}) {
  const { element, control } = labelled("textarea", label, { rows: 3, isWide: true, ...options }, value);
  return { element, control, read: () => ({ [name]: control.value.trim() || null }) };
}

/** Its text is sent as it was typed. @param {string} name @param {string} label @param {Options} [options] */
export function jsonField(name, label, options = {}) {
  const { element, control } = areaField(name, label, null, { class: "code", ...options });
  const text = () => control.value.trim();
  control.addEventListener("input", () => control.setCustomValidity(text() && jsonProblem(text())));
  return { element, control, read: () => ({ [name]: text() ? new Verbatim(text()) : null }) };
}

/**
 * @param {string} name @param {string} label @param {Choice[]} choices
 * @param {string | null} [chosen] If it is none of the choices, it becomes one, so that it is not lost.
 * @param {Options} [options]
 */
export function choiceField(name, label, choices, chosen, options = {}) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  if (chosen && !pairs.some(([value]) => value === chosen)) pairs.push([chosen, chosen]);
  const items = pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  const { element, control } = labelled("select", label, options, items);
  return { element, control, read: () => ({ [name]: control.value || null }) };
}

/** @param {string} name @param {string} label @param {Choice[]} choices @param {string} [chosen] */
export function anyOfField(name, label, choices, chosen) {
  return choiceField(name, label, [["", "any"], ...choices], chosen);
}

/** @param {string} name @param {string} label @param {boolean} [isChecked] */
export function checkField(name, label, isChecked) {
  const control = h("input", { type: "checkbox", checked: isChecked });
  return { element: h("label.check", control, label), control, read: () => ({ [name]: control.checked }) };
}

/**
 * Any of `choices`.
 * @param {string} name
 * @param {string} label
 * @param {string[]} choices
 * @param {string[]} chosen
 */
export function checksField(name, label, choices, chosen) {
  const boxes = [...new Set([...choices, ...chosen])].map((it) => checkField(it, it, chosen.includes(it)));
  const read = () => ({
    [name]: Object.entries(valuesOf(boxes))
      .filter(([, is]) => is)
      .map(([it]) => it),
  });
  return { element: h("fieldset.checks", h("legend", label), elementsOf(boxes)), read };
}

/**
 * A choice that decides which other fields there are. Each variant may also stand for fixed `values`.
 * @param {string} label
 * @param {Record<string, {fields?: Fields, values?: Values} | false>} variants By their labels.
 * @param {string} [chosen]
 * @returns {Field}
 */
export function variantField(label, variants, chosen) {
  const all = Object.entries(variants).flatMap(([name, variant]) => {
    if (!variant) return [];
    const { fields = [], values = {} } = variant;
    return [{ name, fields, values, element: h("fieldset.variant", elementsOf(fields)) }];
  });
  const choice = choiceField(
    "",
    label,
    all.map(({ name }) => name),
    chosen,
  );
  const current = () => all[choice.control.selectedIndex];
  const show = () => {
    // The form does not ask for a required field that is disabled.
    for (const one of all) one.element.hidden = one.element.disabled = one !== current();
  };
  choice.control.addEventListener("input", show);
  show();
  return {
    element: h(
      "div.contents",
      choice.element,
      all.map((one) => one.fields.length > 0 && one.element),
    ),
    read: () => ({ ...current().values, ...valuesOf(current().fields) }),
  };
}

/**
 * Fields that are folded away at first.
 * @param {string} label
 * @param {Fields} fields
 * @param {boolean} [isOpen]
 */
export function foldedFields(label, fields, isOpen) {
  const element = h(
    "details.wide",
    { open: isOpen },
    h("summary", label),
    h("div.fields", elementsOf(fields)),
  );
  // The browser cannot point at a mistake that is out of sight.
  element.addEventListener("invalid", () => (element.open = true), { capture: true });
  return { element, read: () => valuesOf(fields) };
}

/** @param {Values} values */
export const withoutNulls = (values) =>
  Object.fromEntries(Object.entries(values).filter(([, it]) => it != null));
