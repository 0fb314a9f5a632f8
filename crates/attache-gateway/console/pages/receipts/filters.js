// The filters of the list of receipts, and the query that the admin API gets for them.

import { h, newId } from "../../core/dom.js";
import { ENDED_STATES, OPEN_STATES } from "../../core/format.js";
import { hasNoTeam } from "../../core/session.js";
import { anyOfField, foldedFields, textField } from "../../ui/fields.js";

const ERRORS = ["any", "TaskNotFoundError", "PermissionDeniedError", "UnavailableError", "RateLimitedError"];
const DATE_ONLY = /^\d{4}-\d\d-\d\d$/;

/** @param {Record<string, string>} query Of the page's address. */
export function receiptFilters({ agent, caller, failed, version, side, state, rule, ...others }) {
  const { task, root, error, team, since, until } = others;
  return [
    textField("agent", "Agent", agent),
    textField("caller", "Caller", caller),
    anyOfField(
      "failed",
      "Outcome",
      [
        ["true", "failed"],
        ["false", "did not fail"],
      ],
      failed,
    ),
    versionField(version, side),
    anyOfField("state", "State", [...OPEN_STATES, ...ENDED_STATES], state),
    textField("rule", "Rule", rule, { placeholder: "a name, or any" }),
    foldedFields(
      "More filters",
      [
        momentField("since", "From", since),
        momentField("until", "Until", until),
        errorField(error),
        textField("task", "Task", task),
        textField("root", "Chain", root, { placeholder: "its first receipt" }),
        hasNoTeam() && textField("team", "Team", team),
      ],
      Object.values(others).some(Boolean),
    ),
  ];
}

/** A date without a time stands for the whole of that day, where the operator is. @param {Values} filter */
export function receiptQuery({ since, until, ...rest }) {
  /** @param {string | undefined} text @param {number} daysLater */
  const moment = (text, daysLater) => {
    if (!text || !DATE_ONLY.test(text)) return text;
    const midnight = new Date(`${text}T00:00`);
    midnight.setDate(midnight.getDate() + daysLater);
    return midnight.toISOString();
  };
  return { ...rest, since: moment(since, 0), until: moment(until, 1) };
}

/** @param {string | undefined} version @param {string | undefined} side */
function versionField(version, side) {
  const { element, control } = anyOfField(
    "version",
    "Version",
    ["1.0", "0.3", ["0.3 inbound", "0.3 by the caller"], ["0.3 upstream", "0.3 by the agent"]],
    version && [version, side].join(" ").trim(),
  );
  const read = () => {
    const [spoken, where] = control.value.split(" ");
    return { version: spoken || null, side: where };
  };
  return { element, read };
}

/** @param {string | undefined} error */
function errorField(error) {
  const list = newId();
  const field = textField("error", "Error", error, { list, placeholder: "a name, or any" });
  field.element.append(
    h(
      "datalist",
      { id: list },
      ERRORS.map((value) => h("option", { value })),
    ),
  );
  return field;
}

/**
 * Two controls, since the browser's one for both has no value until the time is filled in too.
 * @param {string} name @param {string} label @param {string} [given] A date, or a moment.
 */
function momentField(name, label, given = "") {
  const [day, clock] = DATE_ONLY.test(given) ? [given] : localParts(new Date(given));
  const date = textField("", label, day, { type: "date", max: "9999-12-31" });
  const time = textField("", `${label}, time`, clock, { type: "time" });
  const read = () => {
    const [chosenDay, chosenTime] = [date.control.value, time.control.value];
    if (!chosenTime) return { [name]: chosenDay || null };
    // A time without a date is today's.
    return { [name]: new Date(`${chosenDay || localParts(new Date())[0]}T${chosenTime}`).toJSON() };
  };
  return { element: h("div.contents", date.element, time.element), read };
}

/** The date and the time, as those controls take them. @param {Date} moment */
function localParts(moment) {
  const shifted = new Date(moment.getTime() - moment.getTimezoneOffset() * 60_000);
  return shifted.toJSON()?.slice(0, "2000-01-01T00:00".length).split("T") ?? [];
}
