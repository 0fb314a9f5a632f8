// What an agent's events add up to, drawn as they come.

import { append, fill, h } from "../../core/dom.js";
import { counted, stateWord } from "../../core/format.js";
import { badge, jsonBlock, link, muted } from "../../ui/marks.js";
import { failure } from "../../ui/notices.js";
import { metadataElement, partElement } from "../../ui/parts.js";

/** A page with more events than this would be slow, and nobody reads them. */
const MAX_EVENTS = 200;

/** @type {Record<string, Tone>} */
const TONES = { "input-required": "warn", "auth-required": "warn", failed: "bad", rejected: "bad" };

export class Answer {
  /** @type {Map<string, {element: HTMLElement, parts: Api.Part[]}>} */
  #artifacts = new Map();
  #content = h("div.stack");
  #statusMessage = h("div");
  #failure = h("div");
  #state = h("span", muted("Waiting…"));
  #receipt = h("span");
  #eventCount = 0;
  #summary = h("summary");
  #events = h("details", { hidden: true }, this.#summary);

  /** @param {HTMLElement} log */
  constructor(log) {
    const about = h("div.about", this.#state, this.#receipt);
    log.append(h("div.heard", this.#content, this.#statusMessage, this.#failure, about, this.#events));
  }

  /** The first call is the send, whose receipt leads to those of the others. @param {string} id */
  noteReceipt(id) {
    if (!this.#receipt.hasChildNodes()) fill(this.#receipt, link("Open the receipt", ["receipts", id]));
  }

  /** @param {{code?: string, message: string}} error */
  fail({ code, message }) {
    if (!this.#eventCount) fill(this.#state, badge("error"));
    fill(this.#failure, failure(message, code && `${code}. `));
  }

  /** @param {Api.Event} event @param {Api.Line} line */
  take({ task, message, statusUpdate, artifactUpdate }, line) {
    if (message) {
      fill(this.#state, badge("message"));
      append(this.#content, messageElements(message));
    }
    task?.artifacts?.forEach((artifact) => this.#catchUp(artifact));
    if (artifactUpdate?.artifact && artifactUpdate.append) this.#extend(artifactUpdate.artifact);
    else if (artifactUpdate?.artifact) this.#showWhole(artifactUpdate.artifact);
    const status = (task ?? statusUpdate)?.status;
    // The gateway knows where agents leave their answer, which is not always the last status.
    if (status) this.#showStatus(stateWord(status.state ?? "unknown"), line.message ?? status.message);

    const wire = line.wire === "null" ? null : line.wire;
    this.#events.hidden = false;
    fill(this.#summary, counted(++this.#eventCount, "event"), wire && ", as sent");
    if (this.#eventCount <= MAX_EVENTS) this.#events.append(jsonBlock(wire ?? line.event ?? ""));
    if (this.#eventCount === MAX_EVENTS + 1) this.#events.append(h("p.muted", "The rest are not listed."));
  }

  /**
   * Only the latest counts: a follow-up's stream may begin with the question that it answers.
   * @param {string} state @param {Api.Message | undefined} message
   */
  #showStatus(state, message) {
    fill(this.#state, badge(state));
    fill(
      this.#statusMessage,
      message && h(`div.notice.stack.${TONES[state] ?? "info"}`, messageElements(message)),
    );
  }

  /** @param {Api.Artifact} artifact */
  #shown({ artifactId, name }) {
    let shown = this.#artifacts.get(artifactId);
    if (!shown) {
      shown = { element: h("div.parts"), parts: [] };
      this.#artifacts.set(artifactId, shown);
      this.#content.append(h("div.artifact", name && h("div.muted", name), shown.element));
    }
    return shown;
  }

  /**
   * A task that is read again has a part for each chunk, which were joined as they came.
   * @param {Api.Artifact} artifact
   */
  #catchUp(artifact) {
    const [shown, parts] = [this.#shown(artifact), artifact.parts ?? []];
    const known = shown.parts.length;
    if (known > 0 && JSON.stringify(parts.slice(0, known)) === JSON.stringify(shown.parts)) {
      parts.slice(known).forEach((part) => this.#extend({ ...artifact, parts: [part] }));
    } else {
      this.#showWhole(artifact);
    }
  }

  /** @param {Api.Artifact} artifact */
  #showWhole(artifact) {
    const [shown, parts] = [this.#shown(artifact), artifact.parts ?? []];
    shown.parts = [...parts];
    fill(shown.element, parts.map(partElement));
  }

  /**
   * A chunk's first text goes on from a text of its kind just before it. Its other parts stand apart.
   * @param {Api.Artifact} chunk
   */
  #extend(chunk) {
    const shown = this.#shown(chunk);
    for (const [index, part] of (chunk.parts ?? []).entries()) {
      const goesOn = index === 0 && kindOf(part) === kindOf(shown.parts.at(-1));
      const textBefore = goesOn && shown.element.lastElementChild?.querySelector(".text");
      if (textBefore && part.text != null) textBefore.append(part.text);
      else shown.element.append(partElement(part));
      shown.parts.push(part);
    }
  }
}

/**
 * Tells a model's marked thoughts from its answer. The values of metadata may differ with each chunk.
 * @param {Api.Part} [part]
 */
function kindOf({ mediaType, filename, metadata } = {}) {
  const keys = Object.keys(JSON.parse(metadata ?? "{}")).sort();
  return JSON.stringify([mediaType || "text/plain", filename, keys]);
}

/** @param {Api.Message} message */
const messageElements = ({ parts = [], metadata }) => [
  h("div.parts", parts.map(partElement)),
  metadataElement(metadata),
];
