// The choice of a team, for the forms of agents, keys and operators.

import { getFirst } from "../../core/api.js";
import { hasNoTeam } from "../../core/session.js";
import { choiceField } from "../../ui/fields.js";

/** A team's operator has no choice: what it makes is its team's. @param {AbortSignal} signal */
export async function teamNames(signal) {
  if (!hasNoTeam()) return [];
  const { items } = await getFirst(Infinity, ["teams"], signal);
  return items.map((/** @type {Api.Team} */ team) => team.name);
}

/** @param {string[]} teams @param {string | null} [chosen] */
export function teamField(teams, chosen) {
  return teams.length > 0 && choiceField("team", "Team", [["", "none"], ...teams], chosen);
}
