// One conversation with an agent: the calls that send its messages and keep up with its task.

import { postForLines } from "../../core/api.js";
import { fill, h } from "../../core/dom.js";
import { BINDINGS, VERSIONS } from "../../core/format.js";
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
import { Progress } from "./progress.js";

/** @typedef {import("./composer.js").Draft} Draft */
/** @typedef {{error?: Api.Line["error"], hasEvents?: boolean}} Outcome */

const DIALECTS = VERSIONS.flatMap((version) => BINDINGS.map((binding) => `${binding} ${version}`));

export class Conversation {
  #agent;
  #progress;
  #storeIds;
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
  #shownProgress = "";
  #composer = new Composer((draft) => this.#send(draft));

  options = [this.#dialect.element, this.#bearer.element];
  element = h("div.panel", this.#scroller, this.#taskBar, this.#composer.element);

  /** @param {string} agent @param {Api.TaskIds} ids @param {(ids: Api.TaskIds) => void} storeIds */
  constructor(agent, ids, storeIds) {
    this.#agent = agent;
    this.#progress = new Progress(ids);
    this.#storeIds = storeIds;
    this.#isPaused = Boolean(ids.taskId);
  }

  /** A send goes on until it has named its task, which could otherwise not be found again. */
  pause() {
    if (!this.#running || !this.#progress.goesOn) return;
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
    this.#progress = new Progress({});
    this.#answer = null;
    this.#isPaused = false;
    fill(this.#log);
    this.#stop();
  }

  get #spoken() {
    const [binding, version] = this.#dialect.control.value.split(" ");
    return { binding, version };
  }

  /** @param {Draft} draft */
  #send({ parts, metadata, restore }) {
    const { contextId, taskId, awaitsApproval } = this.#progress;
    const body = {
      contextId,
      taskId: awaitsApproval ? undefined : taskId,
      parts: parts.map((it) => ({ ...it, data: verbatim(it.data), metadata: verbatim(it.metadata) })),
      metadata: verbatim(metadata),
    };
    this.#log.append(h("div.said", parts.map(partElement), metadataElement(metadata), dialect(this.#spoken)));
    this.#answer = null;
    this.#scroller.scrollTop = 0;
    this.#run(async (signal) => {
      const { error, hasEvents } = await this.#call([], body, signal);
      if (error && !hasEvents) restore?.();
      // After a failure nobody knows what became of the task.
      if (error || this.#progress.goesOn) await this.#follow(signal, { isQuiet: Boolean(error) });
    });
  }

  /** Catches up with the task, and stays with it while it goes on. @param {AbortSignal} signal */
  async #follow(signal, { isQuiet = false } = {}) {
    const { error } = await this.#ask("get", signal, { isQuiet });
    if (error || !this.#progress.goesOn) return;
    // The menu counts the requests that wait.
    if (this.#progress.awaitsApproval) refreshViews();
    // The task may have ended in between, and then a subscription is refused.
    const followed = await this.#ask("subscribe", signal, { isQuiet: true });
    if (followed.error) await this.#ask("get", signal, { isQuiet });
  }

  async #cancel() {
    const { signal } = this.#lifetime;
    const { error } = await this.#ask("cancel", signal);
    if (error) await this.#ask("get", signal, { isQuiet: true });
    if (!signal.aborted && !this.#progress.goesOn) this.#stop();
    refreshViews();
  }

  /**
   * @param {"get" | "subscribe" | "cancel"} action @param {AbortSignal} signal
   * @returns {Promise<Outcome>}
   */
  async #ask(action, signal, { isQuiet = false } = {}) {
    const progress = this.#progress;
    if (!progress.taskId) return {};
    const outcome = await this.#call(["task"], { action, taskId: progress.taskId }, signal, isQuiet);
    if (outcome.error?.code === "TaskNotFoundError") progress.dropTask();
    return outcome;
  }

  /** @param {(signal: AbortSignal) => Promise<void>} work */
  async #run(work) {
    const running = (this.#running = new AbortController());
    this.#showProgress();
    await work(running.signal);
    if (this.#running === running) this.#stop();
  }

  #stop() {
    this.#running?.abort();
    this.#running = null;
    this.#showProgress();
  }

  /**
   * Makes one call and draws its events. It never throws, and draws nothing once `signal` has ended it.
   * @param {string[]} steps @param {object} fields @param {AbortSignal} signal
   * @param {boolean} [isQuiet] Its failure is not shown.
   */
  async #call(steps, fields, signal, isQuiet) {
    /** @type {Outcome} */
    const outcome = {};
    if (signal.aborted) return outcome;
    const answer = (this.#answer ??= new Answer(this.#log));
    const body = { ...this.#spoken, ...this.#bearer.read(), ...fields };
    const lines = postForLines(["agents", this.#agent, "messages", ...steps], { body, signal });
    try {
      for await (const text of lines) {
        signal.throwIfAborted();
        /** @type {Api.Line} */
        const line = parseKeeping(text, ["event", "wire", ...FREE_JSON]);
        const event = parseKeeping(line.event ?? "null", FREE_JSON);
        outcome.error ??= line.error;
        if (line.receipt) answer.noteReceipt(line.receipt);
        if (!event) continue;
        outcome.hasEvents = true;
        answer.take(event, line);
        this.#progress.take(event);
        this.#showProgress();
      }
    } catch (error) {
      if (!signal.aborted) outcome.error = { message: messageOf(error) };
    }
    if (outcome.error && !isQuiet) answer.fail(outcome.error);
    return outcome;
  }

  #showProgress() {
    const { contextId, taskId, awaitsApproval, awaitsReply } = this.#progress;
    const isBusy = Boolean(this.#running);
    // A button that is replaced with each chunk of a stream cannot be clicked.
    const summary = [contextId, taskId, awaitsApproval, awaitsReply, isBusy].join();
    if (summary === this.#shownProgress) return;
    this.#shownProgress = summary;
    this.#storeIds({ contextId, taskId });
    this.#composer.setState({ isBusy, isReply: awaitsReply });
    const hadFocus = this.#taskBar.contains(document.activeElement);
    fill(this.#taskBar, taskId && this.#taskControls(taskId, isBusy));
    if (hadFocus) this.#composer.focus();
  }

  /** @param {string} taskId @param {boolean} isBusy */
  #taskControls(taskId, isBusy) {
    const { status, awaitsReply, awaitsApproval } = this.#progress;
    const replies = isBusy || !awaitsReply ? [] : confirmationsIn(status?.message?.parts ?? []);
    const check = () => this.#run((signal) => this.#follow(signal));
    return [
      h("div", "Task ", code(taskId), " ", badge(awaitsReply ? "waits for you" : "open", "info")),
      actions(
        awaitsApproval && link("It waits for approval", ["approvals", taskId]),
        replies.map(({ label, parts }, index) =>
          button(index ? "button" : "button.primary", label, () => this.#send({ parts })),
        ),
        !isBusy && !awaitsReply && button("button", "Check on it", check),
        button("button.bad", "Cancel the task", () => this.#cancel()),
      ),
    ];
  }
}

/** @param {string | undefined} text */
const verbatim = (text) => (text === undefined ? undefined : new Verbatim(text));
