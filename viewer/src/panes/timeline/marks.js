// Makes a track for each series of a runtime's spans, instants and counters.

import { about, marks } from "../../model/data.js";
import { chosenRange } from "../../model/selection.js";
import { state } from "../../model/state.js";
import { percent, quantity } from "../../util/format.js";
import { timelineSpan } from "./span.js";

/** @import { Track } from "./tracks.js" */

const MARK_HUES = { span: 25, instant: 85, counter: 200 };

/** @param {number} value */
const counterText = (value) => (value < 0 ? "−" : "") + quantity(Math.abs(value), "count");

/** The share of each step that spans cover, and their time within the chosen range. @param {number[]} ofSeries @param {Float64Array} heights */
function fillSpans(ofSeries, heights) {
  const [{ from, length }, range] = [timelineSpan(), chosenRange()];
  const stepLength = length / heights.length;
  let [count, total] = [0, 0];
  for (const at of ofSeries) {
    const [start, end] = [marks.time[at] - marks.value[at], marks.time[at]];
    const inRange = Math.min(end, range.to) - Math.max(start, range.from);
    if (inRange >= 0) [count, total] = [count + marks.count[at], total + inRange];
    const [first, last] = [(start - from) / stepLength, (end - from) / stepLength];
    for (let step = Math.max(0, Math.floor(first)); step < last && step < heights.length; step++)
      heights[step] += Math.min(last, step + 1) - Math.max(first, step);
  }
  return `${quantity(count, "count")} in ${quantity(total, "nanoseconds")}`;
}

/** How many instants each step has. @param {number[]} ofSeries @param {Float64Array} heights */
function fillInstants(ofSeries, heights) {
  const [{ from, length }, range] = [timelineSpan(), chosenRange()];
  let count = 0;
  for (const at of ofSeries) {
    const share = (marks.time[at] - from) / length;
    if (share >= 0 && share <= 1)
      heights[Math.min(Math.floor(share * heights.length), heights.length - 1)] += marks.count[at];
    if (marks.time[at] >= range.from && marks.time[at] < range.to) count += marks.count[at];
  }
  return quantity(count, "count");
}

/** The highest value in each step, and the value at the end of the chosen range. @param {number[]} ofSeries @param {Float64Array} heights */
function fillCounter(ofSeries, heights) {
  const { from, length } = timelineSpan();
  for (let step = -1, next = 0, value = 0; step < heights.length; step++) {
    let most = value;
    for (
      ;
      next < ofSeries.length && marks.time[ofSeries[next]] <= from + (length * (step + 1)) / heights.length;
      next++
    )
      most = Math.max(most, (value = marks.value[ofSeries[next]]));
    if (step >= 0) heights[step] = most;
  }
  const last = ofSeries.findLast((at) => marks.time[at] < chosenRange().to);
  return last === undefined ? "" : counterText(marks.value[last]);
}

/** @param {number} steps @returns {Track[]} */
export function tracksOfMarks(steps) {
  const bySeries = about.series.map(() => /** @type {number[]} */ ([]));
  for (let at = 0; at < marks.time.length; at++) bySeries[marks.series[at]].push(at);
  const hasProcesses = new Set(about.series.map(({ pid }) => pid)).size > 1;
  return about.series.flatMap(({ name, kind, pid }, series) => {
    if (state.process && state.process !== String(pid)) return [];
    const heights = new Float64Array(steps);
    const note = { span: fillSpans, instant: fillInstants, counter: fillCounter }[kind](bySeries[series], heights);
    const describe = {
      span: (/** @type {number} */ height) => `${percent(height, 1)} of the time`,
      instant: (/** @type {number} */ height) => `${quantity(height, "count")} here`,
      counter: counterText,
    }[kind];
    const own = {
      category: { name: kind, colour: /** @type {[number, number]} */ ([MARK_HUES[kind], 0.14]) },
      describe,
    };
    const title = hasProcesses ? `${name} ${pid}` : name;
    return [{ name: title, note, filter: "", id: "", heights, ceiling: Math.max(1, ...heights), own }];
  });
}
