// Works out what each row weighs, under the chosen metric, filters and range.

import { memoize } from "../util/memoize.js";
import { about, garbage, heap, mappings, rows, samples, variancePerByte } from "./data.js";
import { chosenMetric, chosenRange, isOfHeap, weighedRows } from "./selection.js";
import { state } from "./state.js";

/** @import { TimeRange } from "./selection.js" */

/** The indexes of the measures. A comparison has all three, and its AMOUNT is of both recordings together. */
export const [AMOUNT, BEFORE, VARIANCE] = [0, 1, 2];

/** @param {string} metric @param {TimeRange} range @param {Uint8Array} passes */
export function weighTime(metric, { from, to }, passes) {
  const amounts = new Float64Array(passes.length);
  const counts = new Float64Array(passes.length);
  const { time, row, count, cpu, wall, isAsleep } = samples;
  const column = metric === "samples" ? count : metric === "cpu" || metric === "events" ? cpu : wall;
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

/**
 * How many changes to the heap have happened when the most is live.
 * @param {TimeRange} range @param {Uint8Array} passes
 */
function changesToPeak({ from, to }, passes) {
  const { time, row, liveBytes } = heap;
  // Functions that were left out of the page count toward the moment of the peak, as they do in a report.
  if (from === -Infinity && to === Infinity && passes.every(Boolean))
    return time.findLastIndex((at) => at <= about.peakAt) + 1;
  let live = 0;
  let most = -1;
  let changes = 0;
  for (let at = 0; at < time.length && time[at] < to; at++) {
    live += passes[row[at]] * liveBytes[at];
    const next = time[at + 1] ?? Infinity;
    if (next !== time[at] && next >= from && live > most) [most, changes] = [live, at + 1];
  }
  return changes;
}

/** @param {string} metric @param {TimeRange} range @param {Uint8Array} passes */
function weighHeap(metric, range, passes) {
  const [bytes, objects, counts] = [0, 1, 2].map(() => new Float64Array(passes.length));
  const kind = metric.split("-")[0];
  const isOfBytes = metric.endsWith("bytes");
  const ofPeriod = {
    alloc: [heap.blocks, heap.bytes, heap.objects],
    temporary: [heap.temporaryBlocks, heap.temporaryBytes, heap.temporaryObjects],
  }[kind];
  const [blockColumn, byteColumn, objectColumn] = ofPeriod ?? [heap.liveBlocks, heap.liveBytes, heap.liveObjects];
  const from = ofPeriod ? range.from : -Infinity;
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
  for (let at = 0; kind === "live" && range.to === Infinity && at < garbage.row.length; at++) {
    const row = garbage.row[at];
    bytes[row] -= passes[row] * garbage.bytes[at];
    objects[row] -= passes[row] * garbage.objects[at];
    counts[row] -= passes[row] * garbage.blocks[at];
  }
  const amounts = (isOfBytes ? bytes : objects).map((amount) => Math.max(amount, 0));
  const variance = (/** @type {number} */ row) => {
    const size = Math.max(bytes[row] / objects[row], 1);
    return size ? (amounts[row] * variancePerByte[row]) / (isOfBytes ? 1 : size) : 0;
  };
  return { amounts, counts, variance };
}

/** Every mapping is recorded, so there is no noise. @param {string} _metric @param {TimeRange} range @param {Uint8Array} passes */
function weighMappings(_metric, range, passes) {
  const [amounts, counts] = [0, 1].map(() => new Float64Array(passes.length));
  const to = range.to === Infinity ? (about.liveAt ?? Infinity) + 1 : range.to;
  for (let at = 0; at < mappings.time.length && mappings.time[at] < to; at++) {
    const row = mappings.row[at];
    amounts[row] += passes[row] * mappings.bytes[at];
    counts[row] += passes[row] * mappings.blocks[at];
  }
  return { amounts, counts, variance: () => 0 };
}

/** @param {Float64Array} amounts */
function sumOf(amounts) {
  let sum = 0;
  for (let at = 0; at < amounts.length; at++) sum += amounts[at];
  return sum;
}

/**
 * Gives each measure by row, how many samples there are, and the standard deviation of their sum. Code is shown with
 * `latest` and `counts`, which in a comparison are of the later side. There the noise is a measure of its own.
 */
const weighRows = memoize((/** @type {string} */ _chosen) => {
  const metric = chosenMetric();
  const passes = weighedRows();
  const weighMemory = metric.name === "mapped-bytes" ? weighMappings : weighHeap;
  const weigh = (/** @type {Uint8Array} */ passes) =>
    (isOfHeap(metric) ? weighMemory : weighTime)(metric.name, chosenRange(), passes);
  if (!about.compared) {
    const { amounts, counts, variance } = weigh(passes);
    const isExact = about.hasEveryEvent && !isOfHeap(metric);
    const deviation = isExact ? 0 : Math.sqrt(sumOf(amounts.map((_, row) => variance(row))));
    return { measures: [amounts], latest: amounts, counts, sampleCount: sumOf(counts), deviation };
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
    deviation: 0,
  };
});

export function chosenWeights() {
  const { from, to, program, process, thread, isolate, label, shares, wait, idle } = state;
  return weighRows(
    JSON.stringify([
      chosenMetric().name,
      from,
      to,
      program,
      process,
      thread,
      isolate,
      state.state,
      state.class,
      label,
      shares,
      wait,
      idle,
    ]),
  );
}
