// The pieces that pages are made of.

import { mayChange } from "./api.js";
import { fill, h, place } from "./dom.js";

export const TIERS = ["listed", "probed", "verified", "trusted"];
export const BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"];
export const VERSIONS = ["1.0", "0.3"];

const TONES = {
  good: "pass verified trusted completed ok native",
  bad: "fail invalid error failed rejected",
  warn: "warning partial untrusted-key input-required auth-required 0.3",
  info: "probed working submitted open gateway",
};

export function badge(word, tone) {
  tone ??= Object.keys(TONES).find((name) => TONES[name].split(" ").includes(word)) ?? "plain";
  return h(`span.badge.${tone}`, word);
}

/** The tier alone does not tell an agent that is down from one that is new. */
export const isDown = ({ tier, evidence }) => tier === "listed" && evidence.some((one) => one.kind === "probe" && one.result === "fail");

export const stateWord = (state) => state.replace("TASK_STATE_", "").toLowerCase().replaceAll("_", "-");
export const number = (value) => value.toLocaleString("en");
export const muted = (...text) => h("span.muted", text);
export const code = (text) => h("code", text);
export const json = (value) => h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));
export const agentLink = (name) => h("a", { href: place(["agents", name]) }, name);

export function dialect(leg) {
  if (!leg) return muted("none");
  return h("span.dialect", leg.binding, " ", h(leg.version === "0.3" ? "b.old" : "span", leg.version));
}

export function duration(millis) {
  if (millis == null) return "–";
  const [value, unit] = millis < 1000 ? [millis, "ms"] : millis < 120000 ? [millis / 1000, "s"] : [millis / 60000, "min"];
  return `${Number(value.toPrecision(value < 100 ? 2 : 3))} ${unit}`;
}

export function time(text) {
  if (!text) return muted("never");
  const moment = new Date(text);
  const isToday = moment.toDateString() === new Date().toDateString();
  const shown = moment.toLocaleString(undefined, isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
  return h("time", { datetime: text, title: text }, shown);
}

/** The gateway's own messages put commands between backticks. */
export function prose(text) {
  const sentence = text.replace(/^[a-z](?=[a-z]*[ ,])/, (first) => first.toUpperCase());
  return sentence.split("`").map((piece, index) => (index % 2 ? code(piece) : piece));
}

export const notice = (tone, ...text) => h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, text);
export const failure = (error) => notice("bad", prose(error.message));
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const heading = (title, ...actions) => h("div.heading", h("h1", { tabindex: -1 }, title), h("div.actions", actions));
export const panel = (title, ...content) => h("section.panel", h("h2", title), content);

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value != null && value !== false);
  return h("dl", given.map(([name, value]) => [h("dt", name), h("dd", value)]));
}

/** `columns` maps a heading to a function of an item. A heading that ends with # is a figure's. */
export function table(columns, items) {
  const cell = (tag, name, content) =>
    h(tag + (name.endsWith("#") ? ".figure" : ""), { "data-label": name.replace("#", "") }, h("div", content));
  const names = Object.keys(columns);
  const row = (item) => h("tr", names.map((name) => cell("td", name, columns[name](item))));
  const head = h("thead", h("tr", names.map((name) => cell("th", name, name.replace("#", "")))));
  return h("table", head, h("tbody", items.map(row)));
}

export const field = (label, control) => h("label", h("span", label), control);
export const input = (name, value, more = {}) => h("input", { name, value, autocomplete: "off", spellcheck: "false", ...more });

/** An option is its value, or a value and a label. */
export function select(name, options, chosen) {
  const option = ([value, label = value]) => h("option", { value, selected: value === chosen }, label);
  return h("select", { name }, options.map((one) => option([one].flat())));
}

export const anyOf = (name, options, chosen) => select(name, [["", "any"], ...options], chosen);
export const values = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));

/** A handler that runs once at a time, and shows in `outlet` why it failed. */
export function action(outlet, work) {
  return async (event) => {
    event.preventDefault();
    const source = event.currentTarget;
    if (source.ariaBusy === "true") return;
    source.ariaBusy = "true";
    fill(outlet);
    try {
      await work(source);
    } catch (error) {
      if (error.name !== "AbortError") fill(outlet, failure(error));
    } finally {
      source.ariaBusy = "false";
    }
  };
}

/** A button for something that only an admin may do. */
export function adminButton(selector, label, attributes = {}) {
  const barred = mayChange() ? {} : { disabled: true, title: "This needs an admin's token." };
  return h(selector, { ...attributes, ...barred }, label);
}

/** Filters that apply as they are typed and are kept in the address. `show` makes the results. */
export function filtered(steps, fields, show) {
  const results = h("div.results", { "aria-live": "polite" });
  let latest, pause;
  const apply = async () => {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    const content = await show(values(form), signal).catch(failure);
    if (!signal.aborted) fill(results, content);
  };
  const oninput = () => {
    history.replaceState(null, "", place(steps, values(form)));
    clearTimeout(pause);
    pause = setTimeout(apply, 150);
  };
  const form = h("form.filters", { role: "search", oninput, onsubmit: (event) => event.preventDefault() }, fields);
  return { form, results, apply };
}

/** A table of a list's first page, with a button that adds the next. */
export function growingTable(columns, page, nextPage) {
  const [list, outlet] = [table(columns, page.items), h("div")];
  const onclick = action(outlet, async () => {
    page = await nextPage(page.next);
    list.tBodies[0].append(...table(columns, page.items).tBodies[0].rows);
    more.hidden = !page.next;
  });
  const more = h("button.more", { hidden: !page.next, onclick }, "Show more");
  return h("div.panel.flush", list, outlet, more);
}
