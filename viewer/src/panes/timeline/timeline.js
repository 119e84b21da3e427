// The timeline. It draws the tracks, the axis and the legend, and describes the step under the pointer.

import { about, heap } from "../../model/data.js";
import { chosenRange, idleLeftOut, passingRows } from "../../model/selection.js";
import { changeState, state } from "../../model/state.js";
import { byId, element } from "../../util/dom.js";
import { percent } from "../../util/format.js";
import { memoize } from "../../util/memoize.js";
import { clearCanvas } from "../../widgets/canvas.js";
import { isDark, markColour, swatch } from "../../widgets/colours.js";
import { hideTip, showTip } from "../../widgets/tooltip.js";
import { tracksOfMarks } from "./marks.js";
import { drawRange, isDragging, rangeLayer, timeAt } from "./range.js";
import { canZoomToRange, secondsText, timelineSpan, toggleTimelineZoom } from "./span.js";
import { categoriesOf, countsEvents, timeCategories, trackOfHeap, tracksOfTime } from "./tracks.js";

/** @import { Category, Track } from "./tracks.js" */

const [TRACK_HEIGHT, TRACK_PITCH] = [22, 25];
const [trackList, axis] = [byId("tracks"), byId("axis")];

/** @param {Category} category */
function colourOfCategory({ colour }) {
  return colour[1] === 0 ? (isDark() ? "#333945" : "#dfe3ea") : markColour(...colour);
}

/** @param {Track} track @param {number} width */
function trackElement(track, width) {
  const canvas = element("canvas", { role: "img", "aria-label": `${track.name} over time` });
  const categories = categoriesOf(track);
  const context = clearCanvas(canvas, width, TRACK_HEIGHT);
  const steps = track.heights.length / categories.length;
  const floors = new Float64Array(steps);
  categories.forEach((category, index) => {
    context.fillStyle = colourOfCategory(category);
    for (let step = 0; step < steps; step++) {
      const exact = (TRACK_HEIGHT * track.heights[step * categories.length + index]) / track.ceiling;
      // A brief span has to be seen all the same.
      const height = track.own && exact > 0 ? Math.max(exact, 2) : exact;
      const left = Math.round((width * step) / steps);
      const right = Math.round((width * (step + 1)) / steps);
      if (height > 0) context.fillRect(left, TRACK_HEIGHT - (floors[step] += height), right - left, height);
    }
  });
  const label = element(
    track.filter ? "button" : "div",
    { title: track.name },
    element("span", { class: "cut" }, track.name),
    element("span", { class: "dim" }, track.note),
  );
  if (track.filter)
    label.onclick = () =>
      changeState({ [track.filter]: track.filter && state[track.filter] === track.id ? "" : track.id });
  return element("div", { class: "track" }, label, canvas);
}

/** @param {number} width */
function drawAxis(width) {
  const { from, length } = timelineSpan();
  const least = (length * 90) / width;
  const gap =
    [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((gap) => gap >= least) ?? least;
  axis.replaceChildren();
  for (let mark = Math.ceil(from / gap); mark * gap < from + length - least / 2; mark++) {
    axis.appendChild(element("span", {}, `${secondsText(mark * gap)} s`)).style.left =
      `${(100 * (mark * gap - from)) / length}%`;
  }
}

const drawTracks = memoize((/** @type {number} */ width, /** @type {string} */ _chosen) => {
  // Steps that are too short to have a few samples would show noise.
  const steps = Math.max(1, Math.floor(Math.min(width / 2, timelineSpan().length / (3 * about.period))));
  const tracks = tracksOfTime(steps, passingRows({ ...state, thread: "", isolate: "" }));
  tracks.unshift(...tracksOfMarks(Math.ceil(width / 2)));
  if (heap.time.length > 0) tracks.unshift(trackOfHeap(Math.ceil(width / 2), passingRows(state)));
  const hadFocus = [...trackList.children].findIndex((line) => line.contains(document.activeElement));
  trackList.replaceChildren(...tracks.map((track) => trackElement(track, width)), rangeLayer);
  trackList.children[hadFocus]?.querySelector("button")?.focus();
  const { categories } = timeCategories();
  const isUsed = (/** @type {number} */ index) =>
    tracks.some(
      (track) => !track.own && track.heights.some((height, at) => height > 0 && at % categories.length === index),
    );
  byId("states").replaceChildren(
    ...categories
      .filter((_, index) => isUsed(index))
      .map((category) => element("span", {}, swatch(colourOfCategory(category)), category.name)),
  );
  drawAxis(width);
  return tracks;
});

function currentTracks() {
  const ofHeap = heap.time.length > 0 ? [state.thread, state.isolate] : [];
  return drawTracks(
    Math.max(axis.clientWidth, 1),
    JSON.stringify([
      state.span,
      state.from,
      state.to,
      state.program,
      state.process,
      state.state,
      state.wait,
      idleLeftOut(),
      state.class,
      state.label,
      state.runtime,
      ofHeap,
      isDark(),
      devicePixelRatio,
    ]),
  );
}

export function showTimeline() {
  for (const [index, { filter, id }] of currentTracks().entries()) {
    if (!filter) continue;
    trackList.children[index].classList.toggle("left-out", Boolean(state[filter]) && state[filter] !== id);
    trackList.children[index].firstElementChild?.setAttribute("aria-pressed", String(state[filter] === id));
  }
  drawRange(chosenRange());
  const canZoom = canZoomToRange();
  Object.assign(byId("magnify"), {
    disabled: !canZoom && !state.span,
    textContent: canZoom ? "Zoom to range" : "Show all of the time",
  });
}

/** @param {PointerEvent} event */
function showStepTip(event) {
  if (isDragging()) return;
  const track = currentTracks()[Math.floor((event.clientY - rangeLayer.getBoundingClientRect().top) / TRACK_PITCH)];
  if (!track) return hideTip();
  const categories = categoriesOf(track);
  const steps = track.heights.length / categories.length;
  const { from, length } = timelineSpan();
  const step = Math.min(steps - 1, Math.floor((steps * (timeAt(event) - from)) / length));
  const lines = categories.map(({ name }, index) => {
    const height = track.heights[step * categories.length + index];
    if (height === 0) return "";
    return track.own?.describe(height) ?? `${percent(height, countsEvents ? track.ceiling : 1)} ${name}`;
  });
  showTip([`${track.name}, at ${secondsText(timeAt(event))} s`, ...lines], event);
}

rangeLayer.addEventListener("pointermove", showStepTip);
rangeLayer.addEventListener("pointerleave", hideTip);
byId("magnify").onclick = toggleTimelineZoom;
