// The form in which a message is written: text, files, data and metadata.

import { fill, h } from "../../core/dom.js";
import { base64Of } from "../../core/files.js";
import { counted } from "../../core/format.js";
import { foldedFields, jsonField } from "../../ui/fields.js";
import { actions, button } from "../../ui/layout.js";
import { muted } from "../../ui/marks.js";
import { failure } from "../../ui/notices.js";

/** `restore` puts a message that was not taken back in the form. */
/** @typedef {{parts: Api.Part[], metadata?: string, restore?: () => void}} Draft */

/** The admin API takes 8 MiB, and a file grows by a third on its way. */
const MAX_FILE_BYTES = 5_000_000;

export class Composer {
  #onSend;
  #isBusy = false;
  /** @type {{part: Api.Part, size: number}[]} */
  #files = [];
  /** Resolves once the chosen files have been read. */
  #reading = Promise.resolve();

  #text = h("textarea", {
    rows: 2,
    "aria-label": "Message",
    placeholder: "A message",
    onkeydown: (/** @type {KeyboardEvent} */ event) => this.#sendOnEnter(event),
  });
  #data = jsonField("data", "Data", { placeholder: '{"amount": 5000}', isWide: false });
  #dataMetadata = jsonField("metadata", "Metadata of that part", { isWide: false });
  #metadata = jsonField("metadata", "Metadata of the message", { isWide: false });
  #texts = [this.#text, this.#data.control, this.#dataMetadata.control, this.#metadata.control];
  #picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => this.#attach() });
  #attached = h("div.stack");
  #problem = h("div");
  #submit = h("button.primary", "Send");

  element = h(
    "form.stack",
    { onsubmit: (/** @type {SubmitEvent} */ event) => this.#send(event) },
    h(
      "div.compose",
      this.#text,
      actions(
        button("button", "Attach files", () => this.#picker.click()),
        this.#picker,
        this.#submit,
      ),
    ),
    this.#attached,
    this.#problem,
    foldedFields("Data and metadata, in JSON", [this.#data, this.#dataMetadata, this.#metadata]).element,
  );

  /** @param {(draft: Draft) => void} onSend */
  constructor(onSend) {
    this.#onSend = onSend;
  }

  focus() {
    this.#text.focus();
  }

  /**
   * The button is not disabled outright, which would take the focus from it.
   * @param {{isBusy: boolean, isReply: boolean}} state
   */
  setState({ isBusy, isReply }) {
    this.#isBusy = isBusy;
    this.#submit.ariaDisabled = String(isBusy);
    this.#text.placeholder = isReply ? "Your answer" : "A message";
    if (!isBusy) this.#problem.querySelector(".busy")?.remove();
  }

  /** @param {KeyboardEvent} event */
  #sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    this.element.requestSubmit();
  }

  #attach() {
    const chosen = [...(this.#picker.files ?? [])];
    this.#picker.value = "";
    const read = async () => {
      if ([...this.#files, ...chosen].reduce((sum, { size }) => sum + size, 0) > MAX_FILE_BYTES) {
        throw new Error("The console sends up to 5 MB of files in a message. For more, use `attache send`.");
      }
      for (const file of chosen) {
        const mediaType = file.type || "application/octet-stream";
        this.#files.push({
          part: { raw: await base64Of(file), filename: file.name, mediaType },
          size: file.size,
        });
      }
    };
    fill(this.#problem);
    this.#reading = this.#reading
      .then(read)
      .catch((error) => fill(this.#problem, failure(error)))
      .then(() => this.#showFiles(this.#files));
  }

  /** @param {{part: Api.Part, size: number}[]} files */
  #showFiles(files) {
    this.#files = files;
    fill(
      this.#attached,
      files.map((file) => {
        const remove = () => {
          this.#showFiles(files.filter((other) => other !== file));
          this.focus();
        };
        const {
          part: { filename },
          size,
        } = file;
        const remover = button("button.small", "Remove", remove, filename);
        return h("div.file", h("strong", filename), " ", muted(counted(size, "byte")), " ", remover);
      }),
    );
  }

  /** @param {SubmitEvent} event */
  async #send(event) {
    event.preventDefault();
    await this.#reading;
    if (this.#isBusy) {
      const advice = "The agent is still at work. Wait for it, cancel the task, or begin a new conversation.";
      fill(this.#problem, h("p.muted.busy", { role: "status" }, advice));
      return;
    }
    const [typed, files] = [this.#texts.map((control) => control.value), this.#files];
    const [text, data, dataMetadata, metadata] = typed.map((value) => (value.trim() ? value : undefined));
    if (dataMetadata && !data) {
      fill(this.#problem, failure("There is metadata for a data part, and no data. Give some, or clear it."));
      return;
    }
    const parts = [
      ...(text ? [{ text }] : []),
      ...(data ? [{ data, metadata: dataMetadata }] : []),
      ...files.map(({ part }) => part),
    ];
    if (!parts.length) return this.focus();
    this.#texts.forEach((control) => (control.value = ""));
    this.#showFiles([]);
    fill(this.#problem);
    const restore = () => {
      if (this.#files.length || this.#texts.some((control) => control.value)) return;
      this.#texts.forEach((control, index) => (control.value = typed[index]));
      this.#showFiles(files);
    };
    this.#onSend({ parts, metadata, restore });
  }
}
