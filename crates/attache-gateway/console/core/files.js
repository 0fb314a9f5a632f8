// Moves files between the operator's machine and the page.

import { h } from "./dom.js";

/**
 * The type is never an agent's own, so that the browser saves the file and does not run it.
 * @param {string} name
 * @param {BlobPart[]} pieces
 */
export function saveFile(name, pieces) {
  const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} base64 */
export const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** @param {string} base64 */
export const sizeOf = (base64) =>
  Math.floor((base64.length * 3) / 4) - base64.slice(-2).split("=").length + 1;

/** @param {File} file */
export async function base64Of(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  let binary = "";
  // A call takes only so many arguments.
  for (let at = 0; at < bytes.length; at += 8192) {
    binary += String.fromCharCode(...bytes.subarray(at, at + 8192));
  }
  return btoa(binary);
}
