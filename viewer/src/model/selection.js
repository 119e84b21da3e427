// Reads from the state which metric, which range of time, which rows and which form of their stacks are chosen.

import { about, rows } from "./data.js";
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
  return /^(alloc|live|peak)-/.test(metric.name);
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

/** For each row, 1 if it passes the filters. @param {Partial<State>} filters */
export function passingRows(filters) {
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
