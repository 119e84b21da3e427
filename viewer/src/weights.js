// What each row weighs, under the metric, the filters and the range.

import { about, heap, rows, samples } from "./data.js";
import { state } from "./state.js";
import { remembering } from "./text.js";

/** @typedef {import("./data.js").Metric} Metric */
/** @typedef {{from: number, to: number}} Range */

/** What is measured. A comparison has all three, and its first is of both recordings together. */
export const [AMOUNT, BEFORE, VARIANCE] = [0, 1, 2];

export function chosenMetric() {
  const named = (/** @type {string} */ name) => about.metrics.find((metric) => metric.name === name);
  return named(state.metric) ?? named(about.metric) ?? { name: "samples", title: "Samples", unit: "count" };
}

/** @returns {Range} */
export function chosenRange() {
  const moment = (/** @type {string} */ seconds) => (about.compared ? NaN : Math.round(parseFloat(seconds) * 1e9));
  const [from, to] = [moment(state.from), moment(state.to)];
  return { from: from > 0 ? from : -Infinity, to: to >= 0 ? to : Infinity };
}

/** @param {import("./data.js").Thread} thread */
export function threadId(thread) {
  return about.compared ? thread.name : String(thread.tid);
}

/** @param {import("./data.js").Thread} thread */
export function processId(thread) {
  return about.compared ? thread.process : String(thread.pid);
}

/** Which rows pass. @param {Partial<import("./state.js").State>} filters */
export function passing(filters) {
  const is = (/** @type {string | undefined} */ wanted, /** @type {string} */ value) => !wanted || wanted === value;
  const threads = about.threads.map(
    (thread) => is(filters.thread, threadId(thread)) && is(filters.process, processId(thread)),
  );
  const tags = about.tags.map(
    (tags) =>
      is(filters.isolate, tags.isolate) &&
      is(filters.state, tags.state) &&
      is(filters.class, tags.class) &&
      (!filters.label || tags.labels.includes(filters.label)),
  );
  const passes = new Uint8Array(rows.node.length);
  for (let row = 0; row < passes.length; row++) passes[row] = Number(threads[rows.thread[row]] && tags[rows.tags[row]]);
  return passes;
}

/** @param {string} metric @param {Range} range @param {Uint8Array} passes */
function ofTime(metric, { from, to }, passes) {
  const [amounts, counts] = [new Float64Array(passes.length), new Float64Array(passes.length)];
  const { time, row, count, cpu, wall, isAsleep } = samples;
  const column = metric === "samples" ? count : metric === "wall" || metric === "off-cpu" ? wall : cpu;
  const isOff = metric === "off-cpu";
  for (let at = 0; at < time.length; at++) {
    let part = time[at] >= from && time[at] < to ? 1 : 0;
    if (isAsleep[at]) part = (Math.min(time[at], to) - Math.max(time[at] - wall[at], from)) / wall[at];
    if (part > 0 && passes[row[at]]) {
      amounts[row[at]] += part * (isOff ? Math.max(0, wall[at] - cpu[at]) : column[at]);
      counts[row[at]] += part * count[at];
    }
  }
  return { amounts, counts, variance: (/** @type {number} */ row) => amounts[row] ** 2 / Math.max(counts[row], 1) };
}

/** How many changes have happened when the most is live. @param {Range} range @param {Uint8Array} passes */
function changesToPeak({ from, to }, passes) {
  const { time, row, liveBytes } = heap;
  // Functions that were left out of the page count toward the moment of the peak, as they do in a report.
  if (from === -Infinity && to === Infinity && passes.every(Boolean))
    return time.findLastIndex((at) => at <= about.peakAt) + 1;
  let [live, most, changes] = [0, -1, 0];
  for (let at = 0; at < time.length && time[at] < to; at++) {
    live += passes[row[at]] * liveBytes[at];
    const next = time[at + 1] ?? Infinity;
    if (next !== time[at] && next >= from && live > most) [most, changes] = [live, at + 1];
  }
  return changes;
}

/** @param {string} metric @param {Range} range @param {Uint8Array} passes */
function ofHeap(metric, range, passes) {
  const [bytes, objects, counts] = [0, 1, 2].map(() => new Float64Array(passes.length));
  const [kind, isOfBytes] = [metric.split("-")[0], metric.endsWith("bytes")];
  const [blockColumn, byteColumn, objectColumn] =
    kind === "alloc" ? [heap.blocks, heap.bytes, heap.objects] : [heap.liveBlocks, heap.liveBytes, heap.liveObjects];
  const from = kind === "alloc" ? range.from : -Infinity;
  const to = kind === "live" && range.to === Infinity ? (about.liveAt ?? Infinity) + 1 : range.to;
  // What a process holds when it exits has leaked, so at the end it counts as live.
  const ignoresExits = kind === "live" && to === Infinity;
  const changes = kind === "peak" ? changesToPeak(range, passes) : heap.time.length;
  for (let at = 0; at < changes; at++) {
    const row = heap.row[at];
    if (passes[row] && heap.time[at] >= from && heap.time[at] < to && !(ignoresExits && heap.isProcessEnd[at])) {
      bytes[row] += byteColumn[at];
      objects[row] += objectColumn[at];
      counts[row] += blockColumn[at];
    }
  }
  const amounts = (isOfBytes ? bytes : objects).map((amount) => Math.max(amount, 0));
  const variance = (/** @type {number} */ row) => {
    const size = Math.max(bytes[row] / objects[row], 1);
    return about.heapInterval <= 1 || !size
      ? 0
      : (amounts[row] * (isOfBytes ? size : 1)) / Math.expm1(size / about.heapInterval);
  };
  return { amounts, counts, variance };
}

/** @param {Float64Array} amounts */
export function sumOf(amounts) {
  let sum = 0;
  for (let at = 0; at < amounts.length; at++) sum += amounts[at];
  return sum;
}

/** @param {Metric} metric */
export function isOfHeap(metric) {
  return /^(alloc|live|peak)-/.test(metric.name);
}

/** Each measure by row; how many samples there are; and what to show code with, which in a comparison is the later side. */
const weighRows = remembering((/** @type {string} */ _chosen) => {
  const [metric, passes] = [chosenMetric(), passing(state)];
  const weigh = (/** @type {Uint8Array} */ passes) =>
    (isOfHeap(metric) ? ofHeap : ofTime)(metric.name, chosenRange(), passes);
  if (!about.compared) {
    const { amounts, counts } = weigh(passes);
    return { measures: [amounts], latest: amounts, counts, sampleCount: sumOf(counts) };
  }
  const side = (/** @type {boolean} */ isBefore) =>
    weigh(passes.map((passes, row) => passes & Number(about.threads[rows.thread[row]].isBefore === isBefore)));
  const [before, after] = [side(true), side(false)];
  const scale = state.shares ? sumOf(after.amounts) / sumOf(before.amounts) : 1;
  const factor = Number.isFinite(scale) ? scale : 1;
  const earlier = before.amounts.map((amount) => factor * amount);
  const measures = [
    earlier.map((amount, row) => amount + after.amounts[row]),
    earlier,
    earlier.map((_, row) => factor * (before.variance(row) + after.variance(row))),
  ];
  return {
    measures,
    latest: after.amounts,
    counts: after.counts,
    sampleCount: sumOf(before.counts) + sumOf(after.counts),
  };
});

export function chosenWeights() {
  const { from, to, process, thread, isolate, label, shares } = state;
  return weighRows(
    JSON.stringify([chosenMetric().name, from, to, process, thread, isolate, state.state, state.class, label, shares]),
  );
}

/** As diff.rs has it. @param {number[]} measures @param {number} functionCount */
export function changeOf(measures, functionCount) {
  const [before, after] = [measures[BEFORE], Math.max(0, measures[AMOUNT] - measures[BEFORE])];
  const noise = Math.sqrt(2 * Math.log(Math.max(functionCount, 1) / 0.01) * measures[VARIANCE]);
  return { before, after, growth: after - before, noise, isReal: Math.abs(after - before) > Math.max(noise, 0.5) };
}
