// Shows the parts of a message or an artifact: text, data, and files that can be saved.

import { h } from "../core/dom.js";
import { bytesOf, saveFile, sizeOf } from "../core/files.js";
import { counted } from "../core/format.js";
import { button } from "./layout.js";
import { badge, joined, jsonBlock, muted, outsideLink } from "./marks.js";

/** The keys of A2A messages whose values are kept as JSON text. */
export const FREE_JSON = ["data", "metadata"];

/** @param {Api.Part} part */
export function partElement(part) {
  return h("div.part", contentOf(part), metadataElement(part.metadata));
}

/** @param {string | undefined} metadata */
export const metadataElement = (metadata) =>
  metadata && h("details", h("summary", "Metadata"), jsonBlock(metadata));

/** @param {Api.Part} part */
function contentOf({ text, data, url, raw, filename, mediaType }) {
  if (text != null) return h("div.text", text);
  if (data != null) return jsonBlock(data);
  const name = filename || "file";
  return h(
    "div.file",
    joined([
      h("strong", name),
      mediaType && badge(mediaType, "plain"),
      url != null && outsideLink(url),
      raw != null && muted(counted(sizeOf(raw), "byte")),
      raw != null && button("button.small", "Save", () => saveFile(name, [bytesOf(raw)]), name),
    ]),
  );
}
