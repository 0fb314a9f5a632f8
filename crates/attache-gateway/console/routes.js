// Which page each address shows, and to whom. A new page needs a line here.

import { hasNoTeam, isAdmin, mayDecide, mayRead } from "./core/session.js";
import { approvalPage, approvalsPage } from "./pages/access/approvals.js";
import { changesPage } from "./pages/access/changes.js";
import { gatewayPage } from "./pages/access/gateway.js";
import { keysPage } from "./pages/access/keys.js";
import { operatorsPage } from "./pages/access/operators.js";
import { rulesPage } from "./pages/access/rules.js";
import { teamsPage } from "./pages/access/teams.js";
import { connectTab } from "./pages/agent/connect.js";
import { contractTab } from "./pages/agent/contract.js";
import { evidenceTab } from "./pages/agent/evidence.js";
import { agentPage } from "./pages/agent/page.js";
import { settingsTab } from "./pages/agent/settings.js";
import { tasksTab } from "./pages/agent/tasks.js";
import { overviewPage } from "./pages/overview.js";
import { receiptsPage } from "./pages/receipts/list.js";
import { receiptPage } from "./pages/receipts/receipt.js";
import { addPage } from "./pages/registry/add.js";
import { registryPage } from "./pages/registry/list.js";
import { mapPage } from "./pages/registry/map.js";
import { tryPage } from "./pages/try/page.js";

/**
 * @typedef {object} Route
 * @property {string} path A * stands for one step, which the page gets as its `item`.
 * @property {(page: Page) => Promise<Child>} show
 * @property {() => boolean} isAllowed It follows `roles.rs` and `scope.rs` of the admin API.
 * @property {string} [label] With it, the page is in the menu.
 * @property {string} [group] The menu's heading above it.
 * @property {string} [under] The path of the menu's entry that is marked. By default, its own first step.
 */

const readsAll = () => mayRead() && hasNoTeam();

/** @type {Route[]} */
export const ROUTES = [
  { path: "", show: overviewPage, isAllowed: mayRead, label: "Overview", group: "Calls" },
  { path: "receipts", show: receiptsPage, isAllowed: mayRead, label: "Receipts", group: "Calls" },
  { path: "receipts/*", show: receiptPage, isAllowed: mayRead },
  { path: "approvals", show: approvalsPage, isAllowed: () => true, label: "Approvals", group: "Calls" },
  { path: "approvals/*", show: approvalPage, isAllowed: mayDecide },

  { path: "agents", show: registryPage, isAllowed: mayRead, label: "Registry", group: "Agents" },
  { path: "map", show: mapPage, isAllowed: mayRead, label: "Map", group: "Agents" },
  { path: "try", show: tryPage, isAllowed: isAdmin, label: "Try it", group: "Agents" },
  { path: "add", show: addPage, isAllowed: isAdmin, under: "agents" },
  { path: "agents/*", show: agentPage("", contractTab), isAllowed: mayRead },
  { path: "agents/*/tasks", show: agentPage("tasks", tasksTab), isAllowed: mayRead },
  { path: "agents/*/evidence", show: agentPage("evidence", evidenceTab), isAllowed: mayRead },
  { path: "agents/*/connect", show: agentPage("connect", connectTab), isAllowed: mayRead },
  { path: "agents/*/settings", show: agentPage("settings", settingsTab), isAllowed: mayRead },

  { path: "keys", show: keysPage, isAllowed: mayRead, label: "Keys", group: "Access" },
  { path: "rules", show: rulesPage, isAllowed: readsAll, label: "Rules", group: "Access" },
  { path: "teams", show: teamsPage, isAllowed: readsAll, label: "Teams", group: "Access" },
  { path: "operators", show: operatorsPage, isAllowed: mayRead, label: "Operators", group: "Access" },
  { path: "gateway", show: gatewayPage, isAllowed: readsAll, label: "Gateway", group: "Access" },
  { path: "changes", show: changesPage, isAllowed: mayRead, label: "Changes", group: "Access" },
];

/** @param {string[]} steps */
export function findRoute(steps) {
  for (const route of ROUTES) {
    const pattern = route.path.split("/").filter(Boolean);
    if (pattern.length === steps.length && pattern.every((step, at) => step === "*" || step === steps[at])) {
      return { route, item: steps[pattern.indexOf("*")] ?? "" };
    }
  }
  return null;
}
