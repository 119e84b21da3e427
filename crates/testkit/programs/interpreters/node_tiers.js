// One stack that has every tier, with code that has been thrown away in it. The snapshots of V8 are of this stack.
// Usage: node --allow-natives-syntax --sparkplug node_tiers.js SECONDS
const tell = (command, target) => new Function("target", `%${command}(target)`)(target);
const wasm = require("./node_wasm.js")({ callback: matching });
const WORDS = "lorem ipsum ".repeat(100);
const steps = [];

// The call is in a loop, whose lines Maglev's own table has wrong.
function inlined() {
  let sum = 0;
  for (let left = WORDS.length; left > 0; left -= 400) {
    if (left === 400) sum += steps.shift()();
  }
  return sum;
}

function inMaglev() {
  return inlined() + 2;
}

function inTurbofan() {
  return inlined() + 3;
}

function deoptimised() {
  const result = inlined();
  return result + inlined();
}

function inBaseline() {
  return steps.shift()() + 4;
}

function intoWasm() {
  tell("DeoptimizeFunction", deoptimised);
  return wasm.calling_back(1, 1);
}

function matching() {
  for (const start = process.cpuUsage(); process.cpuUsage(start).user < process.argv[2] * 1e6; ) {
    /(\w+\s)+\d/i.test(WORDS);
  }
}

function compile(target, command) {
  for (const each of [inlined, target]) tell("PrepareFunctionForOptimization", each);
  // A call that has gone to several functions is not inlined.
  steps.push(...Array.from({ length: 20 }, (_, number) => new Function(`return ${number}`)));
  for (let i = 0; i < 5; i++) target();
  tell(command, target);
  target();
}

function interpreted() {
  const hasMaglev = parseInt(process.versions.node) >= 24;
  compile(inMaglev, hasMaglev ? "OptimizeMaglevOnNextCall" : "OptimizeFunctionOnNextCall");
  compile(inTurbofan, "OptimizeFunctionOnNextCall");
  compile(deoptimised, "OptimizeFunctionOnNextCall");
  compile(inBaseline, "CompileBaseline");
  steps.unshift(inMaglev, inTurbofan, deoptimised, intoWasm, () => 0);
  inBaseline();
}

// No function of Node's calls a microtask.
Promise.resolve().then(interpreted);
