import { api, get } from "./api.js";
import { fill, h } from "./dom.js";
import {
  TIERS, action, adminButton, badge, code, empty, field, growingTable, heading, input, muted, notice, select, time, values,
} from "./parts.js";

export async function keys({ signal }) {
  const [outlet, list] = [h("div", { tabindex: -1 }), h("div")];
  const revoke = (name) => action(outlet, async () => {
    if (!confirm(`Revoke the key of ${name}? Its calls stop at once, and this cannot be undone.`)) return;
    await api("DELETE", ["keys", name]);
    fill(outlet, notice("info", `The key of ${name} is revoked.`));
    await showKeys();
    // The button that had the focus is gone.
    outlet.focus();
  });
  const columns = {
    Caller: (key) => h("strong", key.name),
    Agents: (key) => key.rights.agents?.join(", ") ?? muted("all"),
    "Lowest tier": (key) => badge(key.rights.minTier),
    Disclosure: (key) => key.rights.disclose,
    Limits: ({ rights }) => [rights.rate && `${rights.rate} a minute`, rights.concurrency && `${rights.concurrency} at once`].filter(Boolean).join(", ") || muted("none"),
    Created: (key) => time(key.created),
    Expires: (key) => (key.expires ? time(key.expires) : muted("never")),
    "Last used": (key) => (key.lastUsed ? time(key.lastUsed) : muted("never")),
    "Revoke#": (key) => adminButton("button.danger", "Revoke", { onclick: revoke(key.name), "aria-label": `Revoke ${key.name}` }),
  };
  const showKeys = async () => {
    const page = (cursor) => get(["keys"], { cursor }, signal);
    const first = await page();
    fill(list, first.items.length
      ? growingTable(columns, first, page)
      : empty("No keys yet.", "Each key is one caller. Callers cannot see each other's tasks, and receipts name them."));
  };
  const onsubmit = action(outlet, async (form) => {
    const { name, agents, minTier, disclose } = values(form);
    const rights = { minTier, disclose, agents: agents ? agents.split(/[\s,]+/).filter(Boolean) : undefined };
    fill(outlet, shownOnce(await api("POST", ["keys"], { body: { name, rights } })));
    form.reset();
    await showKeys();
  });
  await showKeys();
  const form = h("form.panel.fields", { onsubmit },
    field("Caller", input("name", "", { required: true, placeholder: "ci" })),
    h("div.wide", field("Agents", input("agents", "", { placeholder: "all, or names with commas between" }))),
    field("Lowest tier", select("minTier", TIERS)),
    field("Disclosure", select("disclose", ["public", "extended"])),
    adminButton("button.primary", "Create a key"),
  );
  return [heading("Keys"), form, outlet, list];
}

function shownOnce({ name, key }) {
  const copy = (event) => navigator.clipboard.writeText(key).then(() => fill(event.target, "Copied"));
  return notice("good",
    h("p", `This is the key of ${name}, and it is not shown again. Send it as `, code("Authorization: Bearer KEY"), "."),
    h("div.actions", h("code.secret", key), navigator.clipboard && h("button", { onclick: copy }, "Copy")),
  );
}
