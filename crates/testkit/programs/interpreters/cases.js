// The cases that the tests of Node record. Usage: node cases.js CASE...
const fs = require("fs");
const vm = require("vm");
const zlib = require("zlib");
const { Worker, isMainThread, workerData } = require("worker_threads");

const cases = {};

// Maglev tells no lines apart in a loop until the first branch or side effect, so one comes before the hottest line.
function work(rounds, x) {
  for (let i = 0; i < rounds; i++) {
    if (x < 0) x += 1;
    x = (((((x * 31 + i) % 9973) * 17) % 7919) * 13) % 997; // hottest
  }
  return x;
}

// The CPU time of this thread alone. The kernel brings it up to date when the thread sleeps.
function threadSeconds() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.1);
  return parseInt(fs.readFileSync("/proc/thread-self/schedstat", "utf8")) / 1e9;
}

// On crowded cores, a thread that keeps reading its CPU clock dodges the kernel tick. So this reads it seldom.
function repeatFor(seconds, step) {
  const start = threadSeconds();
  let [spent, calls, batch] = [0, 0, 1];
  while (spent < seconds) {
    for (let i = 0; i < batch; i++) step();
    [spent, calls] = [threadSeconds() - start, calls + batch];
    batch = Math.ceil(Math.min((seconds - spent) / spent, 8) * calls) + 1;
  }
  return spent;
}

class Shape {
  area(size) {
    return work(size, 1) + 1;
  }
}

function byMethod() {
  return new Shape().area(20000) + 1;
}

function each(size) {
  return work(size, 1) + 1;
}

function byCallback() {
  return [10000, 10000].map(each);
}

function throughMethod() {
  return repeatFor(0.35, byMethod);
}

function throughCallback() {
  return repeatFor(0.45, byCallback);
}

cases.split = () => {
  threadSeconds();
  for (const caller of [throughMethod, throughCallback]) console.log("truth", caller.name, Math.round(1e9 * caller()));
};

function light(x) {
  return work(500, x);
}

function heavy(x) {
  return work(1500, x);
}

function both() {
  let x = 1;
  for (let i = 0; i < 20; i++) x = heavy(light(x));
  return x;
}

cases.inlined = () => repeatFor(0.6, both);

// Every script is as long as the last, so it takes the same addresses.
cases.freed = () => {
  for (let number = 100; number < 400; number++) {
    const source = `(function made_${number}(x) { for (let i = 0; i < 1e5; i++) x = (x * ${number}) % 9973; return x })`;
    vm.runInThisContext(source, "made.js")(1);
    if (number % 30 === 0) globalThis.gc();
  }
};

// The machine code of this function takes several of the heap's pages.
cases.huge = () => {
  const body = "x = (x * 31 + 7) % 9973;\n".repeat(10000);
  const huge = vm.runInThisContext(`(function huge(x) {\n${body} return x })`, "huge.js");
  repeatFor(0.15, function intoHuge() { huge(1); });
};

const COMPRESSIBLE = Buffer.from(Array.from({ length: 65536 }, (_, i) => (i * i) >> 7));

function compress() {
  return zlib.deflateSync(COMPRESSIBLE);
}

cases.compressing = () => repeatFor(0.3, compress);

function allocate() {
  return Buffer.allocUnsafeSlow(1 << 20);
}

cases.allocating = () => {
  for (let i = 0; i < 200; i++) allocate();
};

const WORDS = "lorem ipsum dolor sit amet ".repeat(30);

function search() {
  return /(\w+\s)+\d/i.test(WORDS);
}

function replace() {
  return WORDS.replace(/[a-z ]+!/g, "");
}

cases.matching = () => [search, replace].forEach((step) => repeatFor(0.15, step));

function instantiate(options) {
  return require("./node_wasm.js")(options);
}

function calledBack() {
  return work(20, 1);
}

cases.wasm = () => {
  const wasm = instantiate({ callback: calledBack });
  repeatFor(0.15, function intoChain() { wasm.outer(1000, 1); });
  repeatFor(0.1, function intoCallback() { wasm.calling_back(1000, 1); });
  repeatFor(0.1, function intoTiny() { wasm.calling_tiny(100000, 1); });
  repeatFor(0.05, function intoNameless() { wasm.nameless(100000, 1); });
};

cases.inlinedWasm = () => {
  const wasm = instantiate({ isPadded: false, suffix: "_inlined" });
  repeatFor(0.2, () => wasm.outer(1000, 1));
};

const kept = [];

function litter() {
  for (let i = 0; i < 20000; i++) kept[(i * 7919) % 200003] = { i, list: [i] };
}

let serial = 0;

function compile() {
  const sum = Array.from({ length: 40 }, (_, i) => `x = (x * ${serial++} + ${i}) & 0xffff;`).join("");
  const made = new Function("x", `for (let i = 0; i < 100; i++) { ${sum} } return x`);
  for (let i = 0; i < 30; i++) made(i);
}

cases.busy = () => {
  repeatFor(0.1, byMethod);
  repeatFor(0.2, litter);
  repeatFor(0.15, compile);
};

function inFirstWorker() {
  repeatFor(0.15, byMethod);
}

function inSecondWorker() {
  repeatFor(0.15, litter);
}

Object.assign(cases, { inFirstWorker, inSecondWorker });

function startWorker(name) {
  return new Worker(__filename, { workerData: name });
}

cases.workers = () => ["inFirstWorker", "inSecondWorker"].forEach(startWorker);

// Whatever has a number in its name is called only by the function `caller_` with that number.
function churn(number) {
  const wasm = globalThis.WebAssembly && number % 4 === 0 && instantiate({ suffix: `_${number}` });
  const source = `
    function callee_${number}(object) { let x = 0; for (let i = 0; i < 50; i++) x += object.value; return x; }
    return function caller_${number}(objects, rounds, wasm, words) {
      for (let i = 0; i < rounds; i++) callee_${number}(objects[i % objects.length]);
      if (wasm) wasm.outer(300, 1);
      return /[a-z ]+_${number}/.test(words);
    }`;
  const caller = vm.compileFunction(source)();
  const rounds = process.execArgv.includes("--jitless") ? 300 : 5000;
  // Each new shape of object throws the optimised code away.
  for (const objects of [[{ value: 1 }], [{ value: 0.5 }], [{ other: 1, value: 2 }, { value: 1 }]]) {
    caller(objects, rounds, wasm, WORDS.slice(0, 200));
  }
  if (number % 8 === 0) globalThis.gc();
}

cases.churning = () => {
  let number = isMainThread ? 1000 : 5000;
  repeatFor(isMainThread ? 0.6 : 10, () => churn(number++));
};

cases.stress = () => {
  const worker = startWorker("churning");
  cases.churning();
  require("child_process").execFileSync("true");
  worker.terminate().then(() => console.log("ok"));
};

cases.surroundings = () => {
  const flags = require("v8").cachedDataVersionTag();
  console.log(JSON.stringify({ options: process.execArgv, arguments: process.argv, flags, variables: process.env }));
  repeatFor(0.05, byMethod);
};

for (const name of isMainThread ? process.argv.slice(2) : [workerData]) cases[name]();
