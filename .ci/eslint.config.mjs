import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["crates/profile/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["crates/testkit/**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
];
