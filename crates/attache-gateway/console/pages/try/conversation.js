// One conversation with an agent: its context, its open task, and the calls that keep up with that task.

import { postForLines } from "../../core/api.js";
import { fill, h } from "../../core/dom.js";
import { BINDINGS, ENDED_STATES, VERSIONS, stateWord } from "../../core/format.js";
import { Verbatim, parseKeeping } from "../../core/json.js";
import { refreshViews } from "../../core/view.js";
import { choiceField, secretField } from "../../ui/fields.js";
import { actions, button } from "../../ui/layout.js";
import { badge, code, dialect, link } from "../../ui/marks.js";
import { messageOf } from "../../ui/notices.js";
import { FREE_JSON, metadataElement, partElement } from "../../ui/parts.js";
import { Answer } from "./answer.js";
import { Composer } from "./composer.js";
import { confirmationsIn } from "./confirmations.js";

/** @typedef {import("./composer.js").Draft} Draft */
/** @typedef {{error: Api.Line["error"], eventCount: number}} Outcome */

const DIALECTS = VERSIONS.flatMap((version) => BINDINGS.map((binding) => `${binding} ${version}`));
const APPROVAL_KEY = "attache/approval";

export class Conversation {
  #agent;
  #onIds;
  /** `taskId` is set for as long as the task is open. */
  #ids;
  /** Of the open task, as last seen. */
  #status = /** @type {Api.Status | null} */ (null);
  /** Where the task's events are drawn. */
  #answer = /** @type {Answer | null} */ (null);
  /** Ends the send or the subscription that is under way. */
  #running = /** @type {AbortController | null} */ (null);
  /** Ends every call of the conversation, when another one begins. */
  #lifetime = new AbortController();
  #isPaused;

  #dialect = choiceField("dialect", "Call it in", DIALECTS);
  #bearer = secretField("bearer", "Token to forward", { placeholder: "if it gets its callers' own" });
  #log = h("div.stack", { role: "log", "aria-label": "Conversation" });
  #scroller = h("div.conversation", { tabindex: 0, role: "group", "aria-label": "Messages" }, this.#log);
  #taskBar = h("div.task");
  #taskBarShows = "";
  #composer = new Composer((draft) => this.#send(draft));

  options = [this.#dialect.element, this.#bearer.element];
  element = h("div.panel", this.#scroller, this.#taskBar, this.#composer.element);

  /** @param {string} agent @param {Api.TaskIds} ids @param {(ids: Api.TaskIds) => void} onIds */
  constructor(agent, ids, onIds) {
    this.#agent = agent;
    this.#ids = ids;
    this.#onIds = onIds;
    this.#isPaused = Boolean(ids.taskId);
  }

  /** A send goes on until it has named its task, which could otherwise not be found again. */
  pause() {
    if (!this.#running || !this.#ids.taskId) return;
    this.#isPaused = true;
    this.#stop();
  }

  resume() {
    if (this.#isPaused) this.#run((signal) => this.#follow(signal));
    this.#isPaused = false;
  }

  /** An open task goes on at the agent. */
  reset() {
    this.#lifetime.abort();
    this.#lifetime = new AbortController();
    this.#answer = this.#status = null;
    this.#isPaused = false;
    this.#setIds({});
    fill(this.#log);
    this.#stop();
  }

  get #state() {
    return stateWord(this.#status?.state ?? "unknown");
  }

  get #awaitsApproval() {
    const metadata = JSON.parse(this.#status?.message?.metadata ?? "{}");
    return this.#state === "auth-required" && Object.hasOwn(metadata, APPROVAL_KEY);
  }

  get #awaitsReply() {
    return ["input-required", "auth-required"].includes(this.#state) && !this.#awaitsApproval;
  }

  /** Whether the task will change with no further message. */
  get #goesOn() {
    return Boolean(this.#ids.taskId) && !this.#awaitsReply;
  }

  get #spoken() {
    const [binding, version] = this.#dialect.control.value.split(" ");
    return { binding, version };
  }

  /** @param {Draft} draft */
  #send({ parts, metadata, restore }) {
    const { contextId, taskId } = this.#ids;
    const ids = { contextId, taskId: this.#awaitsApproval ? undefined : taskId };
    this.#log.append(h("div.said", parts.map(partElement), metadataElement(metadata), dialect(this.#spoken)));
    this.#answer = null;
    this.#scroller.scrollTop = 0;
    const written = parts.map((it) => ({ ...it, data: verbatim(it.data), metadata: verbatim(it.metadata) }));
    this.#run(async (signal) => {
      const body = { ...ids, parts: written, metadata: verbatim(metadata) };
      const { error, eventCount } = await this.#call([], body, signal);
      if (error && !eventCount) restore?.();
      // After a failure nobody knows what became of the task.
      if (error ? this.#ids.taskId : this.#goesOn) await this.#follow(signal, { isQuiet: Boolean(error) });
    });
  }

  /** Catches up with the task, and stays with it while it goes on. @param {AbortSignal} signal */
  async #follow(signal, { isQuiet = false } = {}) {
    const { error } = await this.#ask("get", signal, { isQuiet });
    if (error || !this.#goesOn) return;
    // The menu counts the requests that wait.
    if (this.#awaitsApproval) refreshViews();
    // The task may have ended in between, and then a subscription is refused.
    const followed = await this.#ask("subscribe", signal, { isQuiet: true });
    if (followed.error) await this.#ask("get", signal, { isQuiet });
  }

  async #cancel() {
    const { error } = await this.#ask("cancel", this.#lifetime.signal);
    if (error) await this.#ask("get", this.#lifetime.signal, { isQuiet: true });
    if (!this.#ids.taskId) this.#stop();
    refreshViews();
  }

  /** @param {"get" | "subscribe" | "cancel"} action @param {AbortSignal} signal */
  async #ask(action, signal, { isQuiet = false } = {}) {
    const { taskId } = this.#ids;
    if (!taskId) return { error: undefined };
    const outcome = await this.#call(["task"], { action, taskId }, signal, isQuiet);
    if (outcome.error?.code === "TaskNotFoundError") this.#setIds({ contextId: this.#ids.contextId });
    return outcome;
  }

  /** @param {(signal: AbortSignal) => Promise<void>} work */
  async #run(work) {
    const running = (this.#running = new AbortController());
    this.#drawTaskBar();
    await work(AbortSignal.any([running.signal, this.#lifetime.signal]));
    if (this.#running === running) this.#stop();
  }

  #stop() {
    this.#running?.abort();
    this.#running = null;
    this.#drawTaskBar();
  }

  /**
   * Makes one call and draws its events. It never throws, and draws nothing once `signal` has ended it.
   * @param {string[]} steps @param {object} fields @param {AbortSignal} signal
   * @param {boolean} [isQuiet] Its failure is not shown.
   * @returns {Promise<Outcome>}
   */
  async #call(steps, fields, signal, isQuiet) {
    /** @type {Outcome} */
    const outcome = { error: undefined, eventCount: 0 };
    if (signal.aborted) return outcome;
    const answer = (this.#answer ??= new Answer(this.#log));
    const body = { ...this.#spoken, ...this.#bearer.read(), ...fields };
    try {
      for await (const text of postForLines(["agents", this.#agent, "messages", ...steps], {
        body,
        signal,
      })) {
        signal.throwIfAborted();
        /** @type {Api.Line} */
        const line = parseKeeping(text, ["event", "wire", ...FREE_JSON]);
        outcome.error ??= line.error;
        if (line.receipt) answer.noteReceipt(line.receipt);
        if (!line.event || line.event === "null") continue;
        const event = parseKeeping(line.event, FREE_JSON);
        outcome.eventCount += 1;
        answer.take(event, line);
        this.#track(event);
      }
    } catch (error) {
      if (!signal.aborted) outcome.error = { message: messageOf(error) };
    }
    if (outcome.error && !isQuiet) answer.fail(outcome.error);
    return outcome;
  }

  /** @param {Api.Event} event */
  #track({ task, message, statusUpdate, artifactUpdate }) {
    const { contextId } = task ?? message ?? statusUpdate ?? artifactUpdate ?? {};
    const status = (task ?? statusUpdate)?.status;
    // A message answers in place of a task, and says nothing of one that is open.
    const taskId = task?.id ?? (statusUpdate ?? artifactUpdate)?.taskId ?? this.#ids.taskId;
    this.#status = status ?? this.#status;
    const hasEnded = ENDED_STATES.includes(this.#state);
    if (hasEnded) this.#status = null;
    this.#setIds({ contextId: contextId || this.#ids.contextId, taskId: hasEnded ? undefined : taskId });
    this.#drawTaskBar();
  }

  /** @param {Api.TaskIds} ids */
  #setIds(ids) {
    if (ids.taskId !== this.#ids.taskId || ids.contextId !== this.#ids.contextId) this.#onIds(ids);
    this.#ids = ids;
  }

  #drawTaskBar() {
    const [{ taskId }, isBusy] = [this.#ids, Boolean(this.#running)];
    this.#composer.setState({ isBusy, isReply: Boolean(taskId) && this.#awaitsReply });
    // A button that is replaced with each chunk of a stream cannot be clicked.
    const shows = [taskId, this.#awaitsApproval, this.#awaitsReply, isBusy].join();
    if (shows === this.#taskBarShows) return;
    this.#taskBarShows = shows;
    const hadFocus = this.#taskBar.contains(document.activeElement);
    fill(this.#taskBar, taskId && this.#taskControls(taskId, isBusy));
    if (hadFocus) this.#composer.focus();
  }

  /** @param {string} taskId @param {boolean} isBusy */
  #taskControls(taskId, isBusy) {
    const replies = isBusy || !this.#awaitsReply ? [] : confirmationsIn(this.#status?.message?.parts ?? []);
    const check = () => this.#run((signal) => this.#follow(signal));
    return [
      h("div", "Task ", code(taskId), " ", badge(this.#awaitsReply ? "waits for you" : "open", "info")),
      actions(
        this.#awaitsApproval && link("It waits for approval", ["approvals", taskId]),
        replies.map(({ label, parts }, index) =>
          button(index ? "button" : "button.primary", label, () => this.#send({ parts })),
        ),
        !isBusy && !this.#awaitsReply && button("button", "Check on it", check),
        button("button.bad", "Cancel the task", () => this.#cancel()),
      ),
    ];
  }
}

/** @param {string | undefined} text */
const verbatim = (text) => (text === undefined ? undefined : new Verbatim(text));
