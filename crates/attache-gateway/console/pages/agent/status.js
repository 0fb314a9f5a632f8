// How an agent is doing, in the few words that lists and headings have room for.

import { badge } from "../../ui/marks.js";

/** The tier alone does not tell an agent that is down from one that is new. @param {Api.Contract} contract */
export function isDown({ tier, evidence }) {
  return tier === "listed" && evidence.some((one) => one.kind === "probe" && one.result === "fail");
}

/** @param {Api.Contract} contract */
export function isCapturing({ captureUntil }) {
  return Boolean(captureUntil && new Date(captureUntil) > new Date());
}

/** @param {Api.Contract} contract */
export const tierBadge = ({ tier }) => (tier ? badge(tier) : badge("unread", "bad"));

/** What needs an operator's eye, the most urgent first. @param {Api.Contract} contract */
export function conditionBadges(contract) {
  return [
    contract.disabled && badge("disabled"),
    isDown(contract) && badge("failing"),
    contract.replicas.some((replica) => !replica.up) && badge("replica down", "bad"),
    contract.pendingChange && badge("change waiting", "warn"),
    isCapturing(contract) && badge("capturing", "info"),
  ];
}
