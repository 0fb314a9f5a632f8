// The conversations of this browser tab, one with each agent. They outlast a visit to another page.
//
// What was said is only in memory. The ids are in the tab's storage too, so a reload finds the task again.

import { session } from "../../core/session.js";
import { Conversation } from "./conversation.js";

const STORED_AS = "attache.conversations";

/** By operator and agent, since a task belongs to whoever made it. @type {Map<string, Conversation>} */
const conversations = new Map();
let latest = "";

export const lastAgent = () => latest;

/** @returns {Record<string, Api.TaskIds>} */
const storedIds = () => JSON.parse(sessionStorage.getItem(STORED_AS) ?? "{}");

/** @param {string} agent @param {{isNew: boolean}} wish */
export function openConversation(agent, { isNew }) {
  const key = `${agent} ${session()?.name}`;
  /** @param {Api.TaskIds} ids */
  const store = (ids) => sessionStorage.setItem(STORED_AS, JSON.stringify({ ...storedIds(), [key]: ids }));
  const conversation = conversations.get(key) ?? new Conversation(agent, storedIds()[key] ?? {}, store);
  conversations.set(key, conversation);
  latest = agent;
  // A browser has only six connections to a host, so the others stop following their tasks for now.
  for (const other of conversations.values()) {
    if (other !== conversation) other.pause();
  }
  if (isNew) conversation.reset();
  else conversation.resume();
  return conversation;
}

export function forgetConversations() {
  conversations.forEach((conversation) => conversation.reset());
  conversations.clear();
  sessionStorage.removeItem(STORED_AS);
}
