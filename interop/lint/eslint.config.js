// ESLint's recommended rules for all JavaScript in the repository, and a few of our own. See `run`.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    linterOptions: { reportUnusedDisableDirectives: "error" },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
    },
  },
  {
    files: ["crates/attache-gateway/console/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      "max-len": ["error", 110],
      // The content security policy refuses these, and a browser's own dialogs stop the whole page.
      "no-alert": "error",
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
  {
    files: ["interop/**/*.{js,mjs}"],
    languageOptions: { globals: globals.node },
  },
];
