// What all the tabs about one agent or MCP server share: its name, its condition and its buttons.

import { actionButton } from "../../core/actions.js";
import { addressOf } from "../../core/address.js";
import { api, get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { isAdmin, isOwn, mayChange } from "../../core/session.js";
import { heading, lead, switcher } from "../../ui/layout.js";
import { joined, time } from "../../ui/marks.js";
import { notice, prose } from "../../ui/notices.js";
import { conditionBadges, isCapturing, isDown, tierBadge } from "./status.js";

/** @type {{step: string, text: string, isShown: (contract: Api.Contract) => boolean}[]} */
const TABS = [
  { step: "", text: "Contract", isShown: () => true },
  { step: "tasks", text: "Tasks", isShown: (it) => isOwn(it) && it.kind === "a2a" },
  { step: "evidence", text: "Evidence", isShown: isOwn },
  { step: "connect", text: "Connect", isShown: () => true },
  { step: "settings", text: "Settings", isShown: isOwn },
];

/**
 * @param {string} step
 * @param {(page: Page) => Promise<Child>} tab
 * @returns {(page: Page) => Promise<Child>}
 */
export const agentPage = (step, tab) => async (page) => {
  const [top, content] = await Promise.all([
    page.view(
      (signal) => get(["agents", page.item], signal),
      (contract) => topOf(contract, step),
    ),
    tab(page),
  ]);
  top.keepFresh(10_000);
  return [top.element, content];
};

/** @param {Api.Contract} contract @param {string} current */
function topOf(contract, current) {
  const { name, title, description, kind, disabled, warnings } = contract;
  const refresh = async () => {
    await api("POST", ["agents", name, "refresh"]);
    return `${name} was read and probed again.`;
  };
  const tabs = TABS.filter((tab) => tab.isShown(contract)).map(({ step, text }) => ({
    text,
    href: addressOf(["agents", name, step].filter(Boolean)),
    isCurrent: step === current,
  }));
  return [
    heading(
      joined([name, tierBadge(contract), ...conditionBadges(contract)]),
      h("a.button", { href: addressOf(["receipts"], { agent: name }) }, "Its receipts"),
      mayChange(contract) && actionButton("button", "Refresh", refresh),
      isAdmin() &&
        kind === "a2a" &&
        !disabled &&
        h("a.button.primary", { href: addressOf(["try"], { agent: name }) }, "Send a message"),
    ),
    title && lead(h("strong", title), " ", description),
    disabled && notice("warn", "It is disabled, and takes no calls but cancellations."),
    isDown(contract) &&
      notice("bad", "It fails its probe, so calls to it will probably fail. Its evidence says why."),
    isCapturing(contract) &&
      notice("info", "The content of its calls is captured until ", time(contract.captureUntil), "."),
    warnings.map((warning) => notice("warn", prose(warning))),
    switcher("tabs", "About this agent", tabs),
  ];
}
