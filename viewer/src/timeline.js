// A track for each thread and isolate, and for the live heap. Dragging across them chooses a range.

import { about, heap, nodes, rows, samples } from "./data.js";
import { styleOfFrame } from "./calls.js";
import { STYLE_COLOURS, drawingOn, ink, isDark, showTip, styleName, swatch } from "./paint.js";
import { go, state } from "./state.js";
import { byId, element, percent, quantity, remembering } from "./text.js";
import { chosenRange, passing, threadId } from "./weights.js";

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} note
 * @property {"thread" | "isolate" | ""} filter
 * @property {string} id What that filter is set to.
 * @property {Float64Array} heights By step and then by category.
 * @property {number} ceiling
 * @property {boolean} isOfHeap
 * @typedef {{name: string, colour: [number, number]}} Category
 */

const [TRACK_HEIGHT, TRACK_PITCH] = [22, 25];
const MAX_TRACKS = { thread: 40, isolate: 20 };
const STATE_HUES = [145, 25, 250, 90, 320, 200, 55, 285];
const [trackList, axis] = [byId("tracks"), byId("axis")];
const [rangeLayer, rangeBox] = [element("div", { id: "range" }), element("div")];
rangeLayer.append(rangeBox);

/** What a track's colours tell apart: a runtime's states if it has any, and otherwise the kinds of code at the leaf. */
const categorised = remembering(() => {
  const states = [...new Set(about.tags.map((tags) => tags.state))].filter(Boolean).slice(0, 16);
  /** @type {Category[]} */
  const categories = states.map((name, index) => ({
    name,
    colour: [STATE_HUES[index % STATE_HUES.length], index < STATE_HUES.length ? 0.12 : 0.06],
  }));
  const numberOf = (/** @type {string} */ name, /** @type {[number, number]} */ colour) => {
    const known = categories.findIndex((category) => category.name === name);
    return known >= 0 ? known : categories.push({ name, colour }) - 1;
  };
  const ofTags =
    states.length > 0
      ? about.tags.map(({ state }) =>
          numberOf(states.includes(state) ? state : state ? "other states" : "no state", [260, 0.03]),
        )
      : [];
  const ofStyle = states.length > 0 ? [] : STYLE_COLOURS.map((colour, style) => numberOf(styleName(style), colour));
  const ofRow = rows.node.map((node, row) =>
    states.length > 0 ? ofTags[rows.tags[row]] : ofStyle[styleOfFrame[nodes.frame[node]]],
  );
  categories.push({ name: "off the CPU", colour: [260, 0] });
  return { categories, ofRow };
});

/** The part of the recording that the timeline covers. */
function span() {
  const [from, to] = state.span.split("-").map((seconds) => parseFloat(seconds) * 1e9);
  return from < to ? { from, length: to - from } : { from: 0, length: Math.max(about.duration, 1) };
}

/** @param {number} steps @param {Uint8Array} passes @returns {Track[]} */
function tracksOfTime(steps, passes) {
  const [{ categories, ofRow }, { from, length }] = [categorised(), span()];
  const [byRow, stepLength] = [new Float64Array(passes.length), length / steps];
  const isTime = !about.metrics.some(({ name }) => name === "events");
  for (let at = 0; at < samples.time.length; at++)
    byRow[samples.row[at]] += passes[samples.row[at]] * (samples.cpu[at] + 1e-9 * samples.wall[at]);
  /** @type {Track[]} */
  const tracks = [];
  /** For each row, its track among those that this makes, or -1. @param {Track["filter"]} filter @param {(row: number) => number} ownerOf @param {[string, string][]} owners Ids and names. */
  const addTracks = (filter, ownerOf, owners) => {
    /** @type {Map<string, {name: string, amount: number}>} */
    const sums = new Map();
    const amounts = new Float64Array(owners.length);
    byRow.forEach((amount, row) => (amounts[ownerOf(row)] += amount));
    owners.forEach(
      ([id, name], owner) =>
        amounts[owner] > 0 && name && sums.set(id, { name, amount: amounts[owner] + (sums.get(id)?.amount ?? 0) }),
    );
    const heaviest = [...sums]
      .sort((first, second) => second[1].amount - first[1].amount)
      .slice(0, filter ? MAX_TRACKS[filter] : 1);
    const numbers = new Map(
      heaviest.map(([id, { name, amount }]) => {
        const heights = new Float64Array(steps * categories.length);
        return [
          id,
          tracks.push({
            name,
            note: isTime ? `${quantity(amount, "nanoseconds")} CPU` : quantity(amount, "count"),
            filter,
            id,
            heights,
            ceiling: 0,
            isOfHeap: false,
          }) - 1,
        ];
      }),
    );
    const ofOwner = owners.map(([id]) => numbers.get(id) ?? -1);
    return rows.node.map((_, row) => (passes[row] ? ofOwner[ownerOf(row)] : -1));
  };
  const trackOfRow = [
    addTracks("", () => 0, [["", new Set(rows.thread).size > 1 ? "All threads" : ""]]),
    addTracks(
      "isolate",
      (row) => rows.tags[row],
      about.tags.map(({ isolate }) => [isolate, isolate && `Isolate ${isolate}`]),
    ),
    addTracks(
      "thread",
      (row) => rows.thread[row],
      about.threads.map((thread) => [threadId(thread), `${thread.name} ${thread.tid}`]),
    ),
  ];
  // A sample stands for the time just before it.
  for (let at = 0; at < samples.time.length; at++) {
    const [row, cpu] = [samples.row[at], samples.cpu[at]];
    const covered = isTime ? Math.max(samples.wall[at], cpu, 1) / (samples.isAsleep[at] ? 1 : samples.count[at]) : 1;
    const off = Math.max(0, samples.wall[at] - cpu);
    const end = (samples.time[at] - from) / stepLength;
    const start = end - covered / stepLength;
    for (let step = Math.max(0, Math.floor(start)); step < end && step < steps; step++) {
      const part = (Math.min(end, step + 1) - Math.max(start, step)) / covered;
      for (let kind = 0; kind < trackOfRow.length; kind++) {
        if (trackOfRow[kind][row] < 0) continue;
        const { heights } = tracks[trackOfRow[kind][row]];
        heights[step * categories.length + ofRow[row]] += part * cpu;
        if (kind > 0) heights[(step + 1) * categories.length - 1] += part * off;
      }
    }
  }
  for (const track of tracks) {
    const heights = Float64Array.from({ length: steps }, (_, step) => heightAt(track, step, categories.length)).sort();
    // A few steps are always too high, where a long sample overlaps its neighbours.
    const usualMost = heights[Math.floor(0.98 * (steps - 1))];
    track.ceiling = !isTime
      ? heights[steps - 1]
      : track.filter === "thread"
        ? 1
        : Math.max(1, Math.ceil(usualMost - 0.5));
  }
  return tracks;
}

/** @param {Track} track @param {number} step @param {number} count Of categories. */
function heightAt({ heights }, step, count) {
  return heights.subarray(step * count, (step + 1) * count).reduce((sum, height) => sum + height, 0);
}

/** The most that is live in each step. @param {number} steps @param {Uint8Array} passes @returns {Track} */
function trackOfHeap(steps, passes) {
  const [heights, { from, length }] = [new Float64Array(steps), span()];
  for (let step = -1, at = 0, live = 0; step < steps; step++) {
    let most = live;
    for (; at < heap.time.length && heap.time[at] <= from + (length * (step + 1)) / steps; at++) {
      live += passes[heap.row[at]] * heap.liveBytes[at];
      if (heap.time[at + 1] !== heap.time[at]) most = Math.max(most, live);
    }
    if (step >= 0) heights[step] = most;
  }
  const ceiling = Math.max(...heights);
  return {
    name: "Live heap",
    note: `≤ ${quantity(ceiling, "bytes")}`,
    filter: "",
    id: "",
    heights,
    ceiling,
    isOfHeap: true,
  };
}

/** @param {Track} track */
function categoriesOf(track) {
  /** @type {Category[]} */
  const ofHeap = [{ name: "live", colour: [300, 0.1] }];
  return track.isOfHeap ? ofHeap : categorised().categories;
}

/** @param {Category} category */
function colourOfCategory({ colour }) {
  return colour[1] === 0 ? (isDark() ? "#333945" : "#dfe3ea") : ink(...colour);
}

/** @param {Track} track @param {number} width */
function trackElement(track, width) {
  const [canvas, categories] = [
    element("canvas", { role: "img", "aria-label": `${track.name} over time` }),
    categoriesOf(track),
  ];
  const [context, steps] = [drawingOn(canvas, width, TRACK_HEIGHT), track.heights.length / categories.length];
  const floors = new Float64Array(steps);
  categories.forEach((category, index) => {
    context.fillStyle = colourOfCategory(category);
    for (let step = 0; step < steps; step++) {
      const height = (TRACK_HEIGHT * track.heights[step * categories.length + index]) / track.ceiling;
      const [left, right] = [Math.round((width * step) / steps), Math.round((width * (step + 1)) / steps)];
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
    label.onclick = () => go({ [track.filter]: track.filter && state[track.filter] === track.id ? "" : track.id });
  return element("div", { class: "track" }, label, canvas);
}

/** Seconds, with no more figures than tell pixels apart. @param {number} time */
function seconds(time) {
  return String(
    Number((time / 1e9).toFixed(Math.min(9, Math.max(0, Math.ceil(-Math.log10(span().length / 1e9 / 2000)))))),
  );
}

/** @param {number} width */
function drawAxis(width) {
  const { from, length } = span();
  const least = (length * 90) / width;
  const gap =
    [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((gap) => gap >= least) ?? least;
  axis.replaceChildren();
  for (let mark = Math.ceil(from / gap); mark * gap < from + length - least / 2; mark++) {
    axis.appendChild(element("span", {}, `${seconds(mark * gap)} s`)).style.left =
      `${(100 * (mark * gap - from)) / length}%`;
  }
}

const drawn = remembering((/** @type {number} */ width, /** @type {string} */ _chosen) => {
  // Steps that are too short to have a few samples would show noise.
  const steps = Math.max(1, Math.floor(Math.min(width / 2, span().length / (3 * about.period))));
  const tracks = tracksOfTime(steps, passing({ ...state, thread: "", isolate: "" }));
  if (heap.time.length > 0) tracks.unshift(trackOfHeap(Math.ceil(width / 2), passing(state)));
  const hadFocus = [...trackList.children].findIndex((line) => line.contains(document.activeElement));
  trackList.replaceChildren(...tracks.map((track) => trackElement(track, width)), rangeLayer);
  trackList.children[hadFocus]?.querySelector("button")?.focus();
  const { categories } = categorised();
  const isUsed = (/** @type {number} */ index) =>
    tracks.some(
      (track) => !track.isOfHeap && track.heights.some((height, at) => height > 0 && at % categories.length === index),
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
  return drawn(
    Math.max(axis.clientWidth, 1),
    JSON.stringify([
      state.span,
      state.process,
      state.state,
      state.class,
      state.label,
      ofHeap,
      isDark(),
      devicePixelRatio,
    ]),
  );
}

/** @param {import("./weights.js").Range} range */
function drawRange({ from, to }) {
  const whole = span();
  const [left, right] = [from, to].map((time) =>
    Math.max(0, Math.min(100, (100 * (time - whole.from)) / whole.length)),
  );
  rangeBox.hidden = from === -Infinity && to === Infinity;
  Object.assign(rangeBox.style, { left: `${left}%`, width: `${right - left}%` });
}

export function showTimeline() {
  currentTracks().forEach(({ filter, id }, index) => {
    if (!filter) return;
    trackList.children[index].classList.toggle("left-out", Boolean(state[filter]) && state[filter] !== id);
    trackList.children[index].firstElementChild?.setAttribute("aria-pressed", String(state[filter] === id));
  });
  drawRange(chosenRange());
  const canZoom = Boolean(state.from || state.to) && state.span !== spanOfRange();
  Object.assign(byId("magnify"), {
    disabled: !canZoom && !state.span,
    textContent: canZoom ? "Zoom to range" : "Show all of the time",
  });
}

function spanOfRange() {
  return `${state.from || 0}-${state.to || about.duration / 1e9}`;
}

export function magnify() {
  go({ span: (state.from || state.to) && state.span !== spanOfRange() ? spanOfRange() : "" });
}

/** The range moved by some time, but not out of the recording. @param {number} distance */
function shifted(distance) {
  const [from, to] = [Math.max(0, chosenRange().from), Math.min(about.duration, chosenRange().to)];
  const within = Math.max(-from, Math.min(about.duration - to, distance));
  return { from: from + within, to: to + within };
}

/** @param {import("./weights.js").Range} range */
function chooseRange({ from, to }) {
  go({ from: from > 0 ? seconds(from) : "", to: to < about.duration ? seconds(to) : "" });
}

/** With no range yet, it takes a tenth at one end. @param {-1 | 1} direction */
export function stepRange(direction) {
  const { from, to } = shifted(0);
  const edge = direction > 0 ? 0 : 0.9 * about.duration;
  chooseRange(
    state.from || state.to ? shifted((direction * (to - from)) / 2) : { from: edge, to: edge + about.duration / 10 },
  );
}

/** @param {MouseEvent} event */
function timeAt({ clientX }) {
  const [{ left, width }, { from, length }] = [rangeLayer.getBoundingClientRect(), span()];
  return from + length * Math.max(0, Math.min(1, (clientX - left) / width));
}

/** @type {{x: number, rangeAt: (time: number) => import("./weights.js").Range} | undefined} */
let drag;

rangeLayer.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  const [pressed, { from, to }, { left, right }] = [timeAt(event), shifted(0), rangeBox.getBoundingClientRect()];
  const isAt = (/** @type {number} */ edge) => !rangeBox.hidden && Math.abs(event.clientX - edge) < 5;
  const anchor = isAt(left) ? to : isAt(right) ? from : pressed;
  const isMove = event.target === rangeBox && anchor === pressed;
  drag = {
    x: event.clientX,
    rangeAt: (time) =>
      isMove ? shifted(time - pressed) : { from: Math.min(anchor, time), to: Math.max(anchor, time) },
  };
  rangeLayer.setPointerCapture(event.pointerId);
});
rangeLayer.addEventListener("pointermove", (event) => {
  if (drag) {
    const range = drag.rangeAt(timeAt(event));
    drawRange(range);
    return showTip(
      [`${seconds(range.from)} s to ${seconds(range.to)} s`, quantity(range.to - range.from, "nanoseconds")],
      event,
    );
  }
  const track = currentTracks()[Math.floor((event.clientY - rangeLayer.getBoundingClientRect().top) / TRACK_PITCH)];
  if (!track) return showTip([]);
  const categories = categoriesOf(track);
  const steps = track.heights.length / categories.length;
  const step = Math.min(steps - 1, Math.floor((steps * (timeAt(event) - span().from)) / span().length));
  const isRate = about.metrics.some(({ name }) => name === "events");
  const lines = categories.map(({ name }, index) => {
    const height = track.heights[step * categories.length + index];
    return height > 0
      ? `${track.isOfHeap ? quantity(height, "bytes") : percent(height, isRate ? track.ceiling : 1)} ${name}`
      : "";
  });
  showTip([`${track.name}, at ${seconds(timeAt(event))} s`, ...lines], event);
});
rangeLayer.addEventListener("pointerup", (event) => {
  if (drag) chooseRange(Math.abs(event.clientX - drag.x) < 3 ? { from: 0, to: Infinity } : drag.rangeAt(timeAt(event)));
  drag = undefined;
  showTip([]);
});
rangeLayer.addEventListener("pointercancel", () => {
  drag = undefined;
  drawRange(chosenRange());
});
rangeLayer.addEventListener("pointerleave", () => showTip([]));
byId("magnify").onclick = magnify;
