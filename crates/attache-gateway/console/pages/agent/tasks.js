// The tab that lists an agent's tasks, whoever made them, and cancels one.

import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { ENDED_STATES, OPEN_STATES, stateWord } from "../../core/format.js";
import { isAdmin } from "../../core/session.js";
import { openForm } from "../../ui/dialogs.js";
import { choiceField, foldedFields, secretField, textField } from "../../ui/fields.js";
import { button } from "../../ui/layout.js";
import { asTable, pagedList } from "../../ui/list.js";
import { badge, code, link, time } from "../../ui/marks.js";
import { empty } from "../../ui/notices.js";

/** @param {Page} page */
export async function tasksTab(page) {
  const agent = page.item;
  /** @param {Api.OpenTask[]} tasks */
  const draw = (tasks) => {
    /** @type {Columns<Api.OpenTask>} */
    const columns = {
      Task: ({ id }) => link(code(id), ["receipts"], { agent, task: id }),
      Caller: (task) => task.caller,
      State: (task) => badge(stateWord(task.state)),
      Replica: tasks.some((task) => task.replica) && ((task) => task.replica && code(task.replica)),
      Changed: (task) => time(task.updated),
      "Actions#":
        isAdmin() &&
        ((task) =>
          !ENDED_STATES.includes(stateWord(task.state)) &&
          button("button.small.bad", "Cancel", () => cancel(page, task), task.id)),
    };
    return asTable(columns)(tasks);
  };
  const { view, elements } = await pagedList(page, {
    filters: [
      textField("caller", "Caller", page.query.caller),
      choiceField(
        "status",
        "State",
        [["", "any open one"], ...OPEN_STATES, ...ENDED_STATES],
        page.query.status,
      ),
    ],
    source: (query) => ({ steps: ["agents", agent, "tasks"], query }),
    draw,
    ifEmpty: (isFiltered) =>
      isFiltered
        ? empty("No task matches.", "A caller's name must be given whole.")
        : empty("No task is open.", "Choose a state to see those that have ended."),
  });
  view.keepFresh(3000);
  return [elements, h("p.muted", "Each task is shown as the gateway last saw it.")];
}

/** @param {Page} page @param {Api.OpenTask} task */
function cancel(page, { id, caller }) {
  openForm(page, {
    title: "Cancel this task?",
    intro: [code(id), ` belongs to ${caller}. The open tasks beneath it in its chain are cancelled too.`],
    fields: [
      foldedFields("If the agent gets its callers' own tokens", [secretField("bearer", "Token for it")]),
    ],
    submit: "Cancel the task",
    dismiss: "Leave it",
    isDangerous: true,
    work: async ({ bearer }) => {
      /** @type {Api.Receipt} */
      const { state } = await api("POST", ["agents", page.item, "cancel"], { body: { task: id, bearer } });
      return `The task is ${stateWord(state ?? "canceled")}.`;
    },
  });
}
