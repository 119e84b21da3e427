// Runs speedscope's own importers on a file, with its page stubbed out.
const fs = require("node:fs");
const path = require("node:path");

const folder = path.join(path.dirname(require.resolve("speedscope/package.json")), "dist/release");
const bundle = fs.readFileSync(
  path.join(
    folder,
    fs.readdirSync(folder).find((name) => /^speedscope-.*\.js$/.test(name)),
  ),
  "utf8",
);
const importer = /async function ([\w$]+)\(\w+,\w+\)\{return\(await [\w$]+\)\.importProfilesFromArrayBuffer/.exec(
  bundle,
)[1];
const anything = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => "" : ["Long", "dcodeIO"].includes(key) ? undefined : anything),
  apply: () => anything,
  construct: () => anything,
});
for (const name of ["window", "document", "navigator", "matchMedia", "localStorage", "location"]) {
  Object.defineProperty(globalThis, name, { value: anything, configurable: true });
}
(0, eval)(bundle.replace("console.log(`speedscope v", (start) => `globalThis.load=${importer};return;${start}`));

const [print, warnings] = [console.log, []];
console.log = () => {};
console.warn = (warning) => warnings.push(warning);
globalThis
  .load(path.basename(process.argv[2]), new Uint8Array(fs.readFileSync(process.argv[2])).buffer)
  .then(({ profiles }) => {
    const rows = [];
    for (const profile of profiles)
      profile.forEachFrame((frame) => rows.push([frame.name, frame.getSelfWeight(), frame.getTotalWeight()]));
    if (warnings.length > 0) throw new Error(warnings.join("\n"));
    print(JSON.stringify([rows, profiles.map((profile) => profile.getName())]));
  });
