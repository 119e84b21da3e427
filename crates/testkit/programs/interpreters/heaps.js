// Leaks beside a function that allocates ten times as much and keeps nothing.
// usage: heaps.js kill | worker | queues | inspector
const { Worker, isMainThread } = require("node:worker_threads");

const ITEMS = 128;
const kept = [];
const recent = [];

class Base {}
class Session extends Base {
  constructor() {
    super();
    this.data = new Array(ITEMS); // leaks
  }
}

function leak() {
  kept.push(new Session());
}

function churn() {
  for (let turn = 0; turn < 10; turn++) recent[0] = new Array(ITEMS);
}

function run(turns) {
  for (let turn = 0; turn < turns; turn++) (leak(), churn());
  // The elements, their array, the session, and its place in the list.
  return turns * (8 * ITEMS + 16 + 32 + 32 + 8);
}

// `shift` moves the start of an array's elements, also while a collection is marking.
function queues() {
  let sum = 0;
  for (let turn = 0; turn < 12000; turn++) {
    kept[turn % 1000] = new Array(1000).fill(turn % 2 ? 1 : 1.5);
    for (let step = 0; step < 20; step++) sum += kept[(turn * 7 + step * 50) % kept.length]?.shift() ?? 0;
  }
  globalThis.gc();
  console.log(`truth sum ${2 * sum}\ntruth queues ${kept.reduce((bytes, queue) => bytes + 8 * queue.length, 0)}`);
}

function inspector() {
  const session = new (require("node:inspector").Session)();
  session.connect();
  run(2000);
  session.post("HeapProfiler.startSampling", { samplingInterval: 32768 });
  run(5000);
  session.post("HeapProfiler.stopSampling", (_, { profile }) => console.log(`truth samples ${profile.samples.length}`));
  run(2000);
}

const mode = isMainThread ? process.argv[2] : "";
if (mode === "queues") queues();
else if (mode === "inspector") inspector();
else if (mode === "worker") new Worker(__filename).on("exit", () => run(2000));
else console.log(`truth leak ${run(isMainThread ? 24000 : 5000)}`);
if (mode === "kill") process.kill(process.pid, "SIGKILL");
