// The rules for all of the project's JavaScript. `cargo xtask lint` runs them from the checkout's root.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  // As for tsc, an underscore marks an argument that is there only to make a function run again.
  { rules: { "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] } },
  { files: ["**/page/scripts/**"], languageOptions: { globals: globals.browser } },
  // A test of the page has the browser run some of its functions.
  { files: ["**/page/tests/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  { files: ["**/workloads/**"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
];
