// Where a conversation stands, as its events tell: its context, and the task that is open in it.

import { ENDED_STATES, stateWord } from "../../core/format.js";

const APPROVAL_KEY = "attache/approval";

export class Progress {
  /** Of the open task, as last seen. */
  status = /** @type {Api.Status | null} */ (null);
  /** A reply that is held for approval is a task of its own. This is the task that asked for it. */
  #asking = /** @type {{taskId: string, status: Api.Status | null} | null} */ (null);
  /** A cancellation's answer and a subscription both tell that a task has ended. */
  #endedId = /** @type {string | undefined} */ (undefined);

  /** @param {Api.TaskIds} ids */
  constructor({ contextId, taskId }) {
    this.contextId = contextId;
    /** It is set for as long as the task is open. */
    this.taskId = taskId;
  }

  get #state() {
    return stateWord(this.status?.state ?? "unknown");
  }

  get awaitsApproval() {
    const metadata = this.status?.message?.metadata ?? "{}";
    return this.#state === "auth-required" && Object.hasOwn(JSON.parse(metadata), APPROVAL_KEY);
  }

  get awaitsReply() {
    return ["input-required", "auth-required"].includes(this.#state) && !this.awaitsApproval;
  }

  /** Whether the task will change with no further message. */
  get goesOn() {
    return Boolean(this.taskId) && !this.awaitsReply;
  }

  /** @param {Api.Event} event */
  take({ task, message, statusUpdate, artifactUpdate }) {
    const named = task?.id ?? (statusUpdate ?? artifactUpdate)?.taskId;
    if (named && named === this.#endedId) return;
    const before = this.taskId && this.awaitsReply ? { taskId: this.taskId, status: this.status } : null;
    this.contextId = (task ?? message ?? statusUpdate ?? artifactUpdate)?.contextId || this.contextId;
    // A message answers in place of a task, and says nothing of one that is open.
    this.taskId = named ?? this.taskId;
    this.status = (task ?? statusUpdate)?.status ?? this.status;
    if (this.awaitsApproval) {
      this.#asking ??= before;
      return;
    }
    const [asking, state] = [this.#asking, this.#state];
    this.#asking = null;
    if (!ENDED_STATES.includes(state)) return;
    this.dropTask();
    // A reply that was never sent leaves its question open.
    if (asking && ["rejected", "canceled"].includes(state)) {
      this.#endedId = named;
      Object.assign(this, asking);
    }
  }

  dropTask() {
    this.taskId = undefined;
    this.status = null;
  }
}
