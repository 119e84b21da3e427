// Reads from the state which metric, which range of time, which rows and which form of their stacks are chosen.

import { about, HOLDING, rows } from "./data.js";
import { state } from "./state.js";

/** @import { Metric, Thread } from "./data.js" */
/** @import { State } from "./state.js" */

/** @typedef {{from: number, to: number}} TimeRange An open end is infinite. */

export function chosenMetric() {
  const named = (/** @type {string} */ name) => about.metrics.find((metric) => metric.name === name);
  return named(state.metric) ?? named(about.metric) ?? { name: "samples", title: "Samples", unit: "count" };
}

/** @param {Metric} metric */
export function isOfHeap(metric) {
  return /^(alloc|live|peak|temporary|mapped)-/.test(metric.name);
}

/** @returns {TimeRange} */
export function chosenRange() {
  const moment = (/** @type {string} */ seconds) => (about.compared ? NaN : Math.round(parseFloat(seconds) * 1e9));
  const [from, to] = [moment(state.from), moment(state.to)];
  return { from: from > 0 ? from : -Infinity, to: to >= 0 ? to : Infinity };
}

/** For each row, the node at which its stack ends. */
export function chosenLeaves() {
  return state.runtime ? rows.node : rows.foldedNode;
}

/** Whether a function can be missing only because it is part of a runtime. */
export function isRuntimeFolded() {
  return about.canFold && !state.runtime && !state.guest;
}

/** What a filter knows a thread by. Two recordings have only names in common. @param {Thread} thread */
export function threadId(thread) {
  return about.compared ? thread.name : String(thread.tid);
}

/** @param {Thread} thread */
export function processId(thread) {
  return about.compared ? thread.process : String(thread.pid);
}

/** How many threads are left out for being idle. A thread that is chosen by name is wanted, idle or not. */
export function idleLeftOut() {
  const hides = !state.idle && !state.thread && !state.wait && canHideIdle();
  return hides
    ? about.threads.filter((thread) => thread.isIdle && (!state.process || processId(thread) === state.process)).length
    : 0;
}

export function canHideIdle() {
  const isOfProcess = (/** @type {Thread} */ thread) => !state.process || processId(thread) === state.process;
  const threads = about.threads.filter((thread) => thread.pid > 0 && isOfProcess(thread));
  const isMixed = threads.some((thread) => thread.isIdle) && threads.some((thread) => !thread.isIdle);
  return isMixed && ["wall", "off-cpu"].includes(chosenMetric().name);
}

/** The state that a metric of waiting is limited to. @type {Record<string, string>} */
const WAIT_OF_METRIC = { "run-queue": "run-queue", "lock-wait": "lock", "lock-blame": "holding" };

/** Like `passingRows`, for the rows that the chosen metric weighs. */
export function weighedRows() {
  const only = about.waits.indexOf(WAIT_OF_METRIC[chosenMetric().name]);
  const isWeighed = (/** @type {number} */ wait) => (only >= 0 ? wait === only : wait !== HOLDING);
  return passingRows(state).map((passes, row) => passes & Number(isWeighed(rows.wait[row])));
}

/** For each row, 1 if it passes the filters. @param {Partial<State>} filters */
export function passingRows(filters) {
  const is = (/** @type {string | undefined} */ wanted, /** @type {string} */ value) => !wanted || wanted === value;
  const hidesIdle = idleLeftOut() > 0;
  const threads = about.threads.map(
    (thread) =>
      is(filters.thread, threadId(thread)) &&
      is(filters.process, processId(thread)) &&
      is(filters.program, thread.process) &&
      !(hidesIdle && thread.isIdle),
  );
  const waits = about.waits.map((wait) => is(filters.wait, wait));
  const tags = about.tags.map(
    (tags) =>
      is(filters.isolate, tags.isolate) &&
      is(filters.state, tags.state) &&
      is(filters.class, tags.class) &&
      (!filters.label || tags.labels.includes(filters.label)),
  );
  const passes = new Uint8Array(rows.node.length);
  for (let row = 0; row < passes.length; row++)
    passes[row] = Number(threads[rows.thread[row]] && tags[rows.tags[row]] && waits[rows.wait[row]]);
  return passes;
}
