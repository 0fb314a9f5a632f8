// The tab with what has been checked of an agent: conformance, probes, and the cards that it has had.

import { get, getFirst, hasStatus } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { panel, table } from "../../ui/layout.js";
import { badge, code, dialect, joined, jsonBlock, muted, time } from "../../ui/marks.js";
import { prose } from "../../ui/notices.js";
import { conformancePanel } from "./conformance.js";

const MAX_VERSIONS = 20;

/** @type {Columns<Api.Evidence>} */
const COLUMNS = {
  Kind: (one) => one.kind,
  Result: (one) => badge(one.result),
  About: (one) => joined([one.binding && dialect(one), one.detail && prose(one.detail)]),
  "Time#": (one) => time(one.time),
};

/** @param {Page} page */
export async function evidenceTab(page) {
  const steps = ["agents", page.item];
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    /** @type {Api.Contract} */
    const contract = await get(steps, signal);
    const hasRun = contract.evidence.some((one) => one.kind === "conformance");
    const [versions, report] = await Promise.all([
      getFirst(MAX_VERSIONS, [...steps, "versions"], signal),
      hasRun ? get([...steps, "check"], signal).catch(nullIfAbsent) : null,
    ]);
    return { contract, versions, report };
  };
  const view = await page.view(load, ({ contract, versions, report }) => [
    contract.kind === "a2a" && conformancePanel(page, contract, report),
    panel(
      "Evidence",
      contract.evidence.length ? table(COLUMNS, contract.evidence) : h("p.muted", "There is none yet."),
    ),
    versions.items.length > 0 &&
      panel(
        ["Versions of its card ", versions.hasMore && muted(`the latest ${MAX_VERSIONS}`)],
        versions.items.map((version) => cardVersion(version, contract)),
      ),
  ]);
  return view.element;
}

/** @param {unknown} error */
function nullIfAbsent(error) {
  if (hasStatus(error, 404)) return null;
  throw error;
}

/** @param {Api.CardVersion} version @param {Api.Contract} contract */
function cardVersion({ hash, fetchedAt, text }, { cardHash }) {
  const summary = joined([
    time(fetchedAt),
    code(hash.slice(0, 23)),
    hash === cardHash && badge("in use", "info"),
  ]);
  return h("details", h("summary", summary), jsonBlock(text));
}
