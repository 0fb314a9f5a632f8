// The dialog that saves receipts to a file. It shows how far it has come, and can be stopped.

import { get } from "../../core/api.js";
import { fill, h } from "../../core/dom.js";
import { saveFile } from "../../core/files.js";
import { counted } from "../../core/format.js";
import { openDialog } from "../../ui/dialogs.js";
import { choiceField } from "../../ui/fields.js";
import { actions, button } from "../../ui/layout.js";
import { code, time } from "../../ui/marks.js";
import { failure, notice } from "../../ui/notices.js";
import { exportFormats } from "./formats.js";

/** @typedef {import("./formats.js").Format} Format */

/** @param {Page} page @param {Query} query */
export function openExport(page, query) {
  const formats = exportFormats();
  const hint = ["Only the signed export can be checked, with ", code("attache receipts verify"), "."];
  const choice = choiceField(
    "format",
    "Format",
    formats.map(({ label }) => label),
    null,
    { isWide: true },
  );
  const outlet = h("div.stack");
  /** @type {AbortController | null} */
  let running = null;

  openDialog(page.signal, "Export receipts", ({ close, signal }) => {
    const startOrStop = async () => {
      if (running) return running.abort();
      running = new AbortController();
      toggle.textContent = "Stop";
      await run(
        formats[choice.control.selectedIndex],
        query,
        AbortSignal.any([signal, running.signal]),
        outlet,
      );
      running = null;
      toggle.textContent = "Export";
    };
    const toggle = button("button.primary", "Export", startOrStop);
    return [choice.element, h("p.muted", hint), outlet, actions(button("button", "Close", close), toggle)];
  });
}

/** @param {Format} format @param {Query} query @param {AbortSignal} signal @param {HTMLElement} outlet */
async function run({ file, start, line, isSigned }, query, signal, outlet) {
  // The browser may keep a blob on disk, and would keep a string in memory.
  const pieces = [new Blob([start])];
  const [noun, progress] = [isSigned ? "line" : "receipt", h("p", { role: "status" }, "Reading…")];
  let [count, cursor] = [0, /** @type {string | null} */ (null)];
  fill(outlet, h("progress", { "aria-label": "Exporting" }), progress);
  try {
    do {
      /** @type {Api.List<any>} */
      const { items, next } = isSigned
        ? await get(["export"], signal, { cursor })
        : await get(["receipts"], signal, { ...query, cursor, limit: 1000 });
      pieces.push(new Blob(items.map(line)));
      [count, cursor] = [count + items.length, next];
      const oldest = items.at(-1)?.time;
      fill(progress, `${counted(count, noun)} so far`, oldest && [", back to ", time(oldest)]);
    } while (cursor);
    saveFile(file, pieces);
    fill(outlet, notice("good", `Saved ${counted(count, noun)} as ${file}.`));
  } catch (error) {
    const soFar = counted(count, noun);
    fill(
      outlet,
      signal.aborted ? notice("warn", `Stopped after ${soFar}. Nothing was saved.`) : failure(error),
      count > 0 &&
        h(
          "div",
          button("button", `Save these ${soFar}`, () => saveFile(`partial-${file}`, pieces)),
        ),
    );
  }
}
