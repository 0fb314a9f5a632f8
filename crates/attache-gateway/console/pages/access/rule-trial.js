// The dialog that shows what rules would do to a sample call.

import { api } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { openDialog } from "../../ui/dialogs.js";
import { areaField, choiceField, foldedFields, jsonField, textField, withoutNulls } from "../../ui/fields.js";
import { button, facts } from "../../ui/layout.js";
import { badge, block, joined, jsonBlock } from "../../ui/marks.js";
import { notice, prose } from "../../ui/notices.js";
import { previewForm } from "../../ui/preview.js";

/** @type {Record<Api.Trial["outcome"], [Tone, string]>} */
const OUTCOMES = {
  allow: ["good", "It would pass."],
  deny: ["bad", "It would be denied."],
  approve: ["warn", "It would wait for approval."],
};

/** @param {Page} page @param {Api.Rule | null} rule Null for all that are in force. */
export function tryRules(page, rule) {
  openDialog(page.signal, rule ? `Try the rule ${rule.name}` : "Try all rules", ({ close, signal }) => {
    const { form, answer } = previewForm(signal, {
      fields: [
        textField("agent", "Agent", null, { required: true }),
        textField("caller", "Caller", null, { placeholder: "anonymous" }),
        choiceField(
          "on",
          "As",
          [
            ["request", "a request"],
            ["response", "a response"],
          ],
          rule?.on,
        ),
        areaField("text", "Text", null, { rows: 2 }),
        jsonField("data", "Data", { rows: 2, placeholder: '{"amount": 5000}' }),
        foldedFields("Tools, teams and claims", [
          textField("tool", "Tool"),
          textField("callerTeam", "Caller's team"),
          textField("onBehalfOf", "On behalf of"),
          jsonField("arguments", "The tool's arguments", { rows: 2 }),
          jsonField("claims", "Claims of the JWT", { rows: 2 }),
        ]),
      ],
      submit: "Try",
      otherButton: button("button", "Close", close),
      load: (values, loading) => {
        const body = withoutNulls({ ...values, rules: rule && [rule] });
        return api("POST", ["rules", "test"], { body, signal: loading, asText: ["data", "arguments"] });
      },
      draw: verdict,
    });
    return [h("p.muted", "No agent is called and nothing is stored. A guard is really asked."), form, answer];
  });
}

/** @param {Api.Trial} trial */
function verdict({ outcome, rules, message, failures, text, data, arguments: given }) {
  const [tone, sentence] = OUTCOMES[outcome];
  const isRedacted = outcome !== "deny" && rules.some(({ action }) => action === "redact");
  return [
    notice(tone, h("strong", sentence), " ", message),
    failures.map((why) => notice("warn", prose(why))),
    facts({
      Matched: rules.length
        ? rules.map(({ name, action }) => h("div", joined([name, badge(action)])))
        : "no rule",
      "Text left": isRedacted && text && block(text),
      "Data left": isRedacted && data !== "[]" && jsonBlock(data),
      "Arguments left": isRedacted && given !== "{}" && jsonBlock(given),
    }),
  ];
}
