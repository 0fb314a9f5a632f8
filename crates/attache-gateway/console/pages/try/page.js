// The page on which an operator talks to an agent, through the same stages as any other caller.

import { getFirst } from "../../core/api.js";
import { fill, h } from "../../core/dom.js";
import { choiceField, textField } from "../../ui/fields.js";
import { button, heading } from "../../ui/layout.js";
import { link } from "../../ui/marks.js";
import { empty, prose } from "../../ui/notices.js";
import { lastAgent, openConversation } from "./conversations.js";

const MAX_LISTED = 100;
const ADVICE =
  "These are real calls, and the agent may act on them. " +
  "The demo's agents know `stream 5`, `ask`, `slow` and `fail`.";

/** @param {Page} page */
export async function tryPage(page) {
  const { items, hasMore } = await getFirst(MAX_LISTED, ["agents"], page.signal);
  const names = items.filter((it) => it.kind === "a2a").map((it) => it.name);
  if (!names.length && !hasMore) {
    return [heading("Try it"), empty("There is no agent to try.", link("Add one by its URL", ["add"]), ".")];
  }
  const first = page.query.agent || [lastAgent(), ...names].find((name) => names.includes(name));
  const choice = hasMore
    ? textField("agent", "Agent", first, { placeholder: "its name in the registry" })
    : choiceField("agent", "Agent", names, first);

  const [options, place] = [h("div.contents"), h("div")];
  /** @param {{isNew: boolean}} wish */
  const show = (wish) => {
    const agent = choice.control.value.trim();
    const conversation = agent ? openConversation(agent, wish) : null;
    page.remember({ agent });
    fill(options, conversation?.options);
    fill(place, conversation?.element);
  };
  choice.control.addEventListener("change", () => show({ isNew: false }));
  show({ isNew: false });
  return [
    heading(
      "Try it",
      button("button", "New conversation", () => show({ isNew: true })),
    ),
    h("div.fields.filters", choice.element, options),
    place,
    h("p.muted", prose(ADVICE)),
  ];
}
