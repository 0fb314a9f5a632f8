// A conversation with an agent, in a chosen dialect, through the same pipeline as any other call.

import { get, lines } from "./api.js";
import { fill, h, place } from "./dom.js";
import {
  BINDINGS, VERSIONS, action, adminButton, badge, code, dialect, empty, failure, field, heading, input, json, muted, notice, select, stateWord, values,
} from "./parts.js";

const DIALECTS = VERSIONS.flatMap((version) => BINDINGS.map((binding) => `${binding} ${version}`));
/** A page with more events than this would be slow, and nobody reads them. */
const MOST_EVENTS = 200;

export async function tryIt({ query, signal }) {
  const { items, next } = await get(["agents"], { limit: 100 }, signal);
  const agents = items.filter((agent) => agent.kind !== "mcp").map((agent) => agent.name);
  if (!agents.length && !next) return [heading("Try it"), empty("There is no agent to try.", h("a", { href: "#/add" }, "Add one by its URL"), ".")];

  const [log, outlet] = [h("div.conversation", { role: "log" }), h("div")];
  let [ids, conversation] = [{}, new AbortController()];
  const restart = () => {
    conversation.abort();
    [ids, conversation] = [{}, new AbortController()];
    fill(log);
    fill(outlet);
    text.placeholder = "A message";
  };
  const onsubmit = action(outlet, async () => {
    const given = values(form);
    const [binding, version] = given.dialect.split(" ");
    const body = { binding, version, text: given.text, bearer: given.bearer || undefined, ...ids };
    const [answer, ended] = [new Answer(), AbortSignal.any([signal, conversation.signal])];
    log.append(h("div.said", h("div.text", given.text), dialect(body)), answer.element);
    text.value = "";
    try {
      for await (const line of lines(["agents", given.agent, "messages"], body, ended)) answer.take(line);
    } catch (error) {
      answer.take({ error });
    }
    if (ended.aborted) return;
    const asks = ["input-required", "auth-required"].includes(answer.state);
    ids = { contextId: answer.contextId ?? ids.contextId, taskId: asks ? answer.taskId : undefined };
    text.placeholder = asks ? "Your answer" : "A message";
    text.focus();
  });
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  };
  const text = h("textarea", { name: "text", rows: 2, required: true, placeholder: "A message", "aria-label": "Message", onkeydown });
  // A list would fall back to its first agent, and the message would go to that one.
  const choice = next || (query.agent && !agents.includes(query.agent))
    ? input("agent", query.agent, { required: true, placeholder: "Its name; or choose it in the registry" })
    : select("agent", agents, query.agent);
  const form = h("form.stack", { onsubmit },
    h("div.filters",
      h("div.wide", { onchange: restart }, field("Agent", choice)),
      field("Call it in", select("dialect", DIALECTS)),
      field("Token to forward", input("bearer", "", { type: "password", placeholder: "for --forward-auth" })),
    ),
    h("div.panel", log, outlet, h("div.compose", text, adminButton("button.primary", "Send"))),
  );
  const advice = ["This is a real call, and the agent may act on it. The demo agents know ", code("stream 5"), ", ", code("ask"), ", ", code("slow"), " and ", code("fail"), "."];
  return [heading("Try it", h("button", { onclick: restart }, "New conversation")), form, h("p.muted", advice)];
}

function part({ text, data, url, raw, filename, mediaType }) {
  if (text != null) return h("span.text", text);
  if (data !== undefined) return json(data);
  return h("div", badge(mediaType ?? "file", "plain"), " ", filename, " ", muted(url ?? `${Math.round((raw?.length ?? 0) * 0.75)} bytes`));
}

/** What an agent's events add up to, drawn as they come. */
class Answer {
  #artifacts = new Map();
  #status = h("span", muted("Waiting…"));
  #receipt = h("span");
  #content = h("div.stack");
  #word = h("div");
  #count = h("summary", "No events");
  #events = h("details", this.#count);
  #seen = 0;
  element = h("div.heard", this.#content, this.#word, h("div.about", this.#status, this.#receipt), this.#events);

  take({ receipt, error, event, wire, message: answer }) {
    if (receipt) fill(this.#receipt, h("a", { href: place(["receipts", receipt]), target: "_blank" }, "Open the receipt"));
    if (error) {
      fill(this.#status, badge(error.code ?? "error", "bad"));
      this.#content.append(failure(error));
    }
    if (!event) return;
    const { task, message, statusUpdate, artifactUpdate } = event;
    const update = task ?? message ?? statusUpdate ?? artifactUpdate ?? {};
    this.taskId = task?.id ?? update.taskId;
    this.contextId = update.contextId;
    if (message) {
      fill(this.#status, badge("message"));
      this.#content.append(h("div", message.parts?.map(part)));
    }
    task?.artifacts?.forEach((artifact) => this.#artifact(artifact, false));
    if (artifactUpdate) this.#artifact(artifactUpdate.artifact, artifactUpdate.append);
    // The gateway knows where agents leave their answer, which is not always the last status.
    if (update.status) this.#change({ ...update.status, message: answer ?? update.status.message });
    fill(this.#count, `${++this.#seen} ${this.#seen === 1 ? "event" : "events"}${wire ? ", as sent" : ""}`);
    if (this.#seen <= MOST_EVENTS) this.#events.append(json(wire ?? event));
  }

  #change({ state = "", message }) {
    this.state = stateWord(state);
    fill(this.#status, badge(this.state));
    const tone = { "input-required": "warn", "auth-required": "warn", failed: "bad", rejected: "bad" }[this.state];
    // Only the latest word counts: a follow-up's stream may begin with the question that it answers.
    fill(this.#word, message && notice(tone ?? "info", message.parts?.map(part)));
  }

  #artifact({ artifactId, name, parts = [] }, appends) {
    if (!this.#artifacts.has(artifactId)) {
      this.#artifacts.set(artifactId, h("div"));
      this.#content.append(h("div.artifact", name && h("div.muted", name), this.#artifacts.get(artifactId)));
    }
    const element = this.#artifacts.get(artifactId);
    if (!appends) fill(element);
    element.append(...parts.map(part));
  }
}
