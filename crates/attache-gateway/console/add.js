// Adding an agent takes two steps: what is wrong with its card is shown before anything is stored.

import { api } from "./api.js";
import { fill, h, place } from "./dom.js";
import { action, adminButton, badge, code, dialect, field, heading, input, muted, notice, panel, prose, table, values } from "./parts.js";

const FINDINGS = {
  Level: (finding) => badge(finding.level),
  Where: (finding) => code(finding.pointer || "the card"),
  Finding: (finding) => [prose(finding.message), " ", muted(`${finding.rule}, §${finding.section}`)],
  Fix: (finding) => prose(finding.fix),
};

export function addAgent() {
  const outlet = h("div.stack");
  const onsubmit = action(outlet, async () => {
    const { name, ...spec } = Object.fromEntries(Object.entries(values(form)).filter(([, value]) => value));
    fill(outlet, verdict(await api("POST", ["lint"], { body: spec }), { name, ...spec }));
  });
  const form = h("form.panel.fields", { onsubmit, oninput: () => fill(outlet) },
    h("div.wide", field("Host, base URL or card URL", input("url", "", { required: true, placeholder: "https://agent.example" }))),
    field("Name", input("name", "", { placeholder: "from the card" })),
    field("Bearer token", input("bearer", "", { type: "password", placeholder: "if it needs one" })),
    adminButton("button.primary", "Read the card"),
  );
  const more = ["For API keys, OAuth, pinned keys and MCP servers, use ", code("attache agent add"), " and ", code("attache mcp add"), "."];
  return [heading("Add an agent"), form, outlet, h("p.muted", more)];
}

function verdict({ usable, generation, interfaces, findings }, body) {
  const outlet = h("div");
  const onclick = action(outlet, async () => {
    location.hash = place(["agents", (await api("POST", ["agents"], { body })).name]);
  });
  const offered = table({ Dialect: dialect, Address: (one) => code(one.url) }, interfaces);
  return [
    panel("Findings", findings.length ? table(FINDINGS, findings) : h("p", "Nothing is wrong with this card.")),
    usable
      ? panel(["Interfaces ", muted(`of this ${generation} card`)], offered, outlet, h("button.primary", { onclick }, "Add this agent"))
      : notice("bad", "This card cannot be used. Mend its errors, and read it again."),
  ];
}
