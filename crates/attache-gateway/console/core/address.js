// Addresses of the console's pages. They are all after the #, so the gateway serves one document.

/** @param {string[]} steps */
export const pathOf = (steps) => steps.map(encodeURIComponent).join("/");

/** @param {Query} query */
export function searchOf(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string[]} steps @param {Query} [query] */
export const addressOf = (steps, query = {}) => `#/${pathOf(steps)}${searchOf(query)}`;

export function currentAddress() {
  const [, path = "", search = ""] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/) ?? [];
  return {
    steps: path.split("/").filter(Boolean).map(decoded),
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}

/** @param {string} step */
function decoded(step) {
  try {
    return decodeURIComponent(step);
  } catch {
    return step;
  }
}
