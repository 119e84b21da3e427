// A fixed amount of varied work for Node: parsing, compiling, inspecting, sorting and compressing. usage: varied.js ROUNDS
const assert = require("node:assert");
const util = require("node:util");
const vm = require("node:vm");
const zlib = require("node:zlib");

function tree(seed, depth) {
  const children = depth === 0 ? [] : [1, 2, 3].map((index) => tree(seed * 3 + index, depth - 1));
  return { name: new URL(`/item/${seed}?depth=${depth}`, "http://example.com").href, seed, children };
}

for (let round = 0; round < Number(process.argv[2]); round++) {
  const made = tree(round, 4);
  const text = JSON.stringify(made);
  assert.deepStrictEqual(JSON.parse(zlib.inflateSync(zlib.deflateSync(text)).toString()), made);
  const words = util.inspect(made, { depth: null }).split(/\W+/).sort();
  assert.ok(vm.runInThisContext(`(${text})`).seed === round && new Set(words).size > 100);
}
