// The Memory view: each process's resident set over time, divided into its parts.

import { about } from "../model/data.js";
import { chosenRange } from "../model/selection.js";
import { state } from "../model/state.js";
import { byId, element } from "../util/dom.js";
import { percent, quantity } from "../util/format.js";
import { clearCanvas } from "../widgets/canvas.js";
import { swatch } from "../widgets/colours.js";
import { hideTip, showTip } from "../widgets/tooltip.js";

/** @import { Reading, ResidentHistory } from "../model/data.js" */

const PART_COLOURS = ["#4c9f70", "#e08a3c", "#f2cf9b", "#8a6fc9", "#d16a8c", "#5b9bd5", "#9aa1ab"];
const MEMORY_CHART_HEIGHT = 220;
/** The room beside the chart for its table, if the two fit side by side. */
const MEMORY_TABLE_WIDTH = 440;

/** @param {Reading} reading */
const residentIn = (reading) => reading.parts.reduce((sum, bytes) => sum + bytes, 0);

/** Draws each part on top of those before it. @param {Reading[]} readings @param {number} most @param {number} width */
function partsChart(readings, most, width) {
  const canvas = element("canvas", { role: "img", "aria-label": "Resident memory over time, by part" });
  Object.assign(canvas.style, { width: `${width}px`, height: `${MEMORY_CHART_HEIGHT}px` });
  const context = clearCanvas(canvas, width, MEMORY_CHART_HEIGHT);
  const [first, length] = [readings[0].time, readings[readings.length - 1].time - readings[0].time];
  for (let part = PART_COLOURS.length - 1; part >= 0; part--) {
    context.beginPath();
    context.moveTo(0, MEMORY_CHART_HEIGHT);
    for (const { time, parts } of readings) {
      const y = MEMORY_CHART_HEIGHT * (1 - residentIn({ time, parts: parts.slice(0, part + 1) }) / most);
      // A single reading fills the width.
      for (const x of length > 0 ? [(width * (time - first)) / length] : [0, width]) context.lineTo(x, y);
    }
    context.lineTo(width, MEMORY_CHART_HEIGHT);
    context.fillStyle = PART_COLOURS[part];
    context.fill();
  }
  return canvas;
}

/** @param {string[]} titles @param {Reading[]} columns The last reading and the peak. */
function partsTable(titles, columns) {
  const cells = (/** @type {(reading: Reading) => string} */ text) =>
    columns.map((reading) => element("td", {}, text(reading)));
  const partRows = titles.map((title, part) =>
    element(
      "tr",
      {},
      element("th", {}, swatch(PART_COLOURS[part]), title),
      ...cells((reading) => (reading.parts[part] > 0 ? quantity(reading.parts[part], "bytes") : "·")),
    ),
  );
  const headings = columns.map(({ time }, index) =>
    element("td", {}, `${index === 0 ? "Last" : "Peak"}, ${quantity(time, "nanoseconds")}`),
  );
  const totals = cells((reading) => quantity(residentIn(reading), "bytes"));
  return element(
    "table",
    {},
    element("tr", { class: "dim" }, element("th"), ...headings),
    ...partRows.reverse(),
    element("tr", { class: "total" }, element("th", {}, "Resident"), ...totals),
  );
}

/** @param {ResidentHistory} history @param {number} room */
function memorySection({ name, pid, titles, readings }, room) {
  const [first, last] = [readings[0], readings[readings.length - 1]];
  const peak = readings.reduce((most, next) => (residentIn(next) > residentIn(most) ? next : most));
  const width = room > 2 * MEMORY_TABLE_WIDTH ? room - MEMORY_TABLE_WIDTH : room;
  const chart = partsChart(readings, residentIn(peak), width);
  chart.onmouseleave = hideTip;
  chart.onmousemove = (event) => {
    const time = first.time + ((last.time - first.time) * event.offsetX) / width;
    const near = readings.reduce((best, next) =>
      Math.abs(next.time - time) < Math.abs(best.time - time) ? next : best,
    );
    const total = residentIn(near);
    const lines = near.parts.map((bytes, part) =>
      bytes > 0 ? `${titles[part]}: ${quantity(bytes, "bytes")} (${percent(bytes, total)})` : "",
    );
    showTip([`${quantity(total, "bytes")} at ${quantity(near.time, "nanoseconds")}`, ...lines.reverse()], event);
  };
  const ends = [first, last].map(({ time }) => element("span", {}, quantity(time, "nanoseconds")));
  return element(
    "section",
    {},
    element("h2", {}, `${name}, pid ${pid}`),
    element("figure", {}, chart, element("figcaption", { class: "dim" }, ...ends)),
    partsTable(titles, [last, peak]),
  );
}

export function showMemory() {
  const pane = byId("memory");
  const { from, to } = chosenRange();
  const style = getComputedStyle(pane);
  const room = pane.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
  const sections = about.memory
    .filter(({ pid }) => !state.process || String(pid) === state.process)
    .map((history) => ({ ...history, readings: history.readings.filter(({ time }) => time >= from && time < to) }))
    .filter(({ readings }) => readings.length > 0)
    .map((history) => memorySection(history, room));
  const scope = "The parts add up to what the kernel reports. Of the filters, only the process and the range apply.";
  pane.replaceChildren(
    element("p", { class: "dim" }, sections.length > 0 ? scope : "No reading passes these filters."),
    ...sections,
  );
}
