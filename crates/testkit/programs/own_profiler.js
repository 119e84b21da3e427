// Compiles functions while V8's own profiler samples it fast, twice over, and then waits under that profiler.
const session = new (require('inspector').Session)();
session.connect();

function samplesOf(name, microseconds, work) {
  let samples;
  session.post('Profiler.enable');
  session.post('Profiler.setSamplingInterval', {interval: microseconds});
  session.post('Profiler.start');
  work();
  session.post('Profiler.stop', (error, {profile}) => {
    const nodes = new Map(profile.nodes.map(node => [node.id, node]));
    const count = (node, isInside) => {
      isInside ||= node.callFrame.functionName === name;
      return (node.children || []).reduce((sum, id) => sum + count(nodes.get(id), isInside), isInside ? node.hitCount : 0);
    };
    samples = count(profile.nodes[0], false);
  });
  console.log('truth', name, samples);
}

let serial = 0;
function compile(depth) {
  if (depth) return compile(depth - 1) + 1;
  // A stack trace looks the new code up under the same mutex.
  return new Function(`return (function f${serial++}() { return new Error().stack.length; })()`)();
}
function compiling() {
  for (let i = 0; i < 10000; i++) compile(3);
}
function compilingAgain() {
  compiling();
}
function waiting() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
}
samplesOf('compiling', 50, compiling);
samplesOf('compilingAgain', 50, compilingAgain);
samplesOf('waiting', 1000, waiting);
