// Run from the root of the repository, so that it covers the console's source too.

import js from "@eslint/js";
import globals from "globals";

// The console must never turn a string into markup or code.
const sinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];
const markup = `Identifier[name=/^(${sinks.join("|")}|DOMParser)$/]`;

export default [
  js.configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-syntax": ["error", markup], "no-eval": "error" },
  },
  { files: ["tests/**/*.js"], languageOptions: { globals: globals.node } },
];
