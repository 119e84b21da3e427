// Sums the samples into the timeline's tracks: all threads, each isolate, each thread, and the live heap.
//
// A track is cut into steps of equal time, and each step is a stack of heights, one for each category.

import { codeTypeName, codeTypeOfFrame } from "../../model/code-types.js";
import { about, heap, HOLDING, nodes, rows, samples } from "../../model/data.js";
import { chosenLeaves, chosenRange, threadId } from "../../model/selection.js";
import { weighTime } from "../../model/weights.js";
import { quantity } from "../../util/format.js";
import { memoize } from "../../util/memoize.js";
import { CODE_TYPE_COLOURS } from "../../widgets/colours.js";
import { timelineSpan } from "./span.js";

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} note
 * @property {"thread" | "isolate" | ""} filter The filter that a click on its name sets.
 * @property {string} id What that filter is set to.
 * @property {Float64Array} heights By step and then by category.
 * @property {number} ceiling The height that fills the track.
 * @property {{category: Category, describe: (height: number) => string} | null} own For a track that is not of samples.
 * @typedef {{name: string, colour: [number, number]}} Category The colour is a hue and a chroma.
 */

const MAX_TRACKS = { thread: 40, isolate: 20 };
const STATE_HUES = [145, 25, 250, 90, 320, 200, 55, 285];
/** Waits that the program could do without are strong, and the others pale. @type {Record<string, [number, number]>} */
const WAIT_COLOURS = {
  running: [145, 0.13],
  "run-queue": [80, 0.14],
  lock: [25, 0.16],
  socket: [250, 0.1],
  pipe: [200, 0.07],
  file: [310, 0.1],
  timer: [100, 0.035],
  child: [50, 0.06],
  poll: [250, 0.035],
  signal: [330, 0.035],
  other: [260, 0.01],
};

/** Whether samples weigh a count of events, and not time. */
export const countsEvents = about.metrics.some(({ name }) => name === "events");

/**
 * What the colours tell apart. On a processor, that is a runtime's states if it has any, and otherwise the types of code at
 * the leaf. Off it, that is what a thread waited in.
 */
const categoriesFor = memoize((/** @type {Int32Array} */ leaves) => {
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
  let ofRow;
  if (states.length > 0) {
    const stateless = about.hasThreadStates ? "running" : "no state";
    const nameOf = (/** @type {string} */ state) =>
      states.includes(state) ? state : state ? "other states" : stateless;
    const ofTags = about.tags.map(({ state }) => numberOf(nameOf(state), [260, 0.03]));
    ofRow = rows.tags.map((tags) => ofTags[tags]);
  } else if (about.hasThreadStates) {
    ofRow = new Int32Array(rows.wait.length).fill(numberOf("running", WAIT_COLOURS.running));
  } else {
    const ofCodeType = CODE_TYPE_COLOURS.map((colour, codeType) => numberOf(codeTypeName(codeType), colour));
    ofRow = leaves.map((node) => ofCodeType[codeTypeOfFrame[nodes.frame[node]]]);
  }
  const names = about.waits.map((wait) => (about.hasThreadStates ? wait : "off the CPU"));
  const ofWait = names.map((name) => numberOf(name, WAIT_COLOURS[name] ?? [260, 0]));
  return { categories, ofRow, ofWait };
});

export function timeCategories() {
  return categoriesFor(chosenLeaves());
}

/** @param {Track} track */
export function categoriesOf(track) {
  return track.own ? [track.own.category] : timeCategories().categories;
}

/** @param {Track} track @param {number} step @param {number} count Of categories. */
function heightAt({ heights }, step, count) {
  return heights.subarray(step * count, (step + 1) * count).reduce((sum, height) => sum + height, 0);
}

/** @param {Track} track @param {number} steps */
function ceilingOf(track, steps) {
  const count = categoriesOf(track).length;
  const heights = Float64Array.from({ length: steps }, (_, step) => heightAt(track, step, count)).sort();
  if (countsEvents) return heights[steps - 1];
  if (track.filter === "thread") return 1;
  // A few steps are always too high, where a long sample overlaps its neighbours.
  const usualMost = heights[Math.floor(0.98 * (steps - 1))];
  return Math.max(1, Math.ceil(usualMost - 0.5));
}

/** Less than one sample's worth is not spelled out, because no sample can tell it. @param {number} amount */
function trackNote(amount) {
  if (countsEvents) return quantity(amount, "count");
  if (amount === 0) return "no CPU";
  return `${amount < about.period ? "< " : ""}${quantity(Math.max(amount, about.period), "nanoseconds")} CPU`;
}

/** @param {number} steps @param {Uint8Array} chosen @returns {Track[]} */
export function tracksOfTime(steps, chosen) {
  // Neither blame nor the time of suspended tasks, whose thread is 0, is a thread's own.
  const isOwn = (/** @type {number} */ row) =>
    rows.wait[row] !== HOLDING && !(about.hasThreadStates && about.threads[rows.thread[row]].tid === 0);
  const passes = chosen.map((passes, row) => passes & Number(isOwn(row)));
  const { categories, ofRow, ofWait } = timeCategories();
  const { from, length } = timelineSpan();
  const byRow = new Float64Array(passes.length);
  const stepLength = length / steps;

  const inRange = weighTime("cpu", chosenRange(), passes).amounts;
  // Tracks keep their order whatever the range. A little wall time orders those that never ran.
  for (let at = 0; at < samples.time.length; at++)
    byRow[samples.row[at]] += passes[samples.row[at]] * (samples.cpu[at] + 1e-9 * samples.wall[at]);
  /** @type {Track[]} */
  const tracks = [];
  /**
   * Adds tracks for the heaviest owners, and gives for each row the index of its track, or -1.
   * @param {Track["filter"]} filter @param {(row: number) => number} ownerOf
   * @param {[id: string, name: string][]} owners
   */
  const addTracks = (filter, ownerOf, owners) => {
    /** @type {Map<string, {name: string, amount: number, shown: number}>} */
    const sums = new Map();
    const [amounts, amountsInRange] = [0, 1].map(() => new Float64Array(owners.length));
    for (let row = 0; row < byRow.length; row++) {
      amounts[ownerOf(row)] += byRow[row];
      amountsInRange[ownerOf(row)] += inRange[row];
    }
    for (const [owner, [id, name]] of owners.entries()) {
      const { amount, shown } = sums.get(id) ?? { amount: 0, shown: 0 };
      if (amounts[owner] > 0 && name)
        sums.set(id, { name, amount: amount + amounts[owner], shown: shown + amountsInRange[owner] });
    }
    const heaviest = [...sums]
      .sort((first, second) => second[1].amount - first[1].amount)
      .slice(0, filter ? MAX_TRACKS[filter] : 1);
    /** @type {Map<string, number>} */
    const numbers = new Map();
    for (const [id, { name, shown }] of heaviest) {
      const heights = new Float64Array(steps * categories.length);
      numbers.set(id, tracks.length);
      tracks.push({ name, note: trackNote(shown), filter, id, heights, ceiling: 0, own: null });
    }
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
    const covered = countsEvents
      ? 1
      : Math.max(samples.wall[at], cpu, 1) / (samples.isAsleep[at] ? 1 : samples.count[at]);
    const off = Math.max(0, samples.wall[at] - cpu);
    const end = (samples.time[at] - from) / stepLength;
    const start = end - covered / stepLength;
    for (let step = Math.max(0, Math.floor(start)); step < end && step < steps; step++) {
      const part = (Math.min(end, step + 1) - Math.max(start, step)) / covered;
      for (let kind = 0; kind < trackOfRow.length; kind++) {
        if (trackOfRow[kind][row] < 0) continue;
        const { heights } = tracks[trackOfRow[kind][row]];
        heights[step * categories.length + ofRow[row]] += part * cpu;
        // The track of all threads leaves out time off the CPU.
        if (kind > 0) heights[step * categories.length + ofWait[rows.wait[row]]] += part * off;
      }
    }
  }
  for (const track of tracks) track.ceiling = ceilingOf(track, steps);
  return tracks;
}

/** A track of the most that is live in each step. @param {number} steps @param {Uint8Array} passes @returns {Track} */
export function trackOfHeap(steps, passes) {
  const heights = new Float64Array(steps);
  const { from, length } = timelineSpan();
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
    own: { category: { name: "live", colour: [300, 0.1] }, describe: (height) => `${quantity(height, "bytes")} live` },
  };
}
