import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["crates/profile/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  {
    files: ["viewer/src/*.js"],
    languageOptions: { sourceType: "module" },
    rules: { "no-unused-expressions": "error", "no-unused-vars": ["error", { argsIgnorePattern: "^_" }] },
  },
  { files: ["crates/testkit/**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  { files: ["crates/testkit/viewer/*.js"], languageOptions: { globals: globals.browser } },
];
