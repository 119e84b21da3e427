import js from "@eslint/js";
import globals from "globals";

// The viewer's modules are joined into one scope, where a top-level name would hide a global from all the others.
const hidesGlobal = {
  create: (context) => ({
    Program(program) {
      for (const { name, identifiers } of context.sourceCode.scopeManager.acquire(program, true).variables) {
        // The profile has a table of frames, and no module needs the window's.
        if (name in globals.browser && name !== "frames")
          context.report({ node: identifiers[0], message: `${name} hides a global.` });
      }
    },
  }),
};

export default [
  js.configs.recommended,
  { files: ["crates/export/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  {
    files: ["viewer/**/*.js"],
    languageOptions: { sourceType: "module", globals: globals.browser },
    plugins: { viewer: { rules: { "hides-global": hidesGlobal } } },
    rules: {
      "no-unused-expressions": "error",
      "no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      "viewer/hides-global": "error",
    },
  },
  { files: ["crates/testkit/**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  { files: ["crates/testkit/viewer/*.js"], languageOptions: { globals: globals.browser } },
];
