// Who is signed in, and what that operator may use. The gateway decides; the console only hides the rest.

const STORED_AS = "attache.session";

/** @type {(hasExpired: boolean) => void} */
let listener = () => {};

/** @returns {Api.Session | null} */
export function session() {
  try {
    return JSON.parse(localStorage.getItem(STORED_AS) ?? "null");
  } catch {
    return null;
  }
}

/** @param {Api.Session} begun */
export function keepSession(begun) {
  localStorage.setItem(STORED_AS, JSON.stringify(begun));
}

/** @param {{hasExpired: boolean}} why */
export function forgetSession({ hasExpired }) {
  localStorage.removeItem(STORED_AS);
  listener(hasExpired);
}

/**
 * Calls `onChange` when the session ends here, or changes in another tab.
 * @param {typeof listener} onChange
 */
export function watchSession(onChange) {
  listener = onChange;
  addEventListener("storage", ({ key }) => (key === STORED_AS || key === null) && onChange(false));
}

export const isAdmin = () => session()?.role === "admin";
export const mayRead = () => isAdmin() || session()?.role === "read-only";
export const mayDecide = () => isAdmin() || session()?.role === "approver";
export const hasNoTeam = () => !session()?.team;

/** A team's operator sees of another's agent only what callers do. @param {{team?: string | null}} thing */
export const isOwn = ({ team }) => hasNoTeam() || session()?.team === team;

/** @param {{team?: string | null}} thing */
export const mayChange = (thing) => isAdmin() && isOwn(thing);
