// Light or dark. The console follows the system until the operator chooses.

const STORED_AS = "attache.theme";

export function applyTheme() {
  const chosen = localStorage.getItem(STORED_AS);
  if (chosen) document.documentElement.dataset.theme = chosen;
}

export function switchTheme() {
  const ofSystem = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const present = document.documentElement.dataset.theme ?? ofSystem;
  localStorage.setItem(STORED_AS, present === "dark" ? "light" : "dark");
  applyTheme();
}
