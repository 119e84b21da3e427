// Compiled code that spins, and compiled code that sleeps. The probe reads the one and the sampler the other.
const cell = new Int32Array(new SharedArrayBuffer(4));

function nap() {
  Atomics.wait(cell, 0, 0, 0.2);
}

function spin() {
  let state = 1;
  for (let round = 0; round < 10000; round++) state = (Math.imul(state, 1103515245) + 1) ^ (state >>> 7);
  return state;
}

function step() {
  spin();
  nap();
}

for (let turn = 0; turn < 5000; turn++) step();
