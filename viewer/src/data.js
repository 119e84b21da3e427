// The profile that is embedded in the page. Times are nanoseconds from its start, and texts are numbers in `about.texts`.

import { byId } from "./text.js";

/**
 * @typedef {{name: string, title: string, unit: string}} Metric
 * @typedef {{name: string, tid: number, process: string, pid: number, isBefore: boolean}} Thread
 * @typedef {{isolate: string, state: string, class: string, labels: string[]}} Tags
 * @typedef {object} About
 * @property {string} command
 * @property {number} startUnixMs
 * @property {number} duration
 * @property {number} period
 * @property {number} heapInterval
 * @property {number | null} liveAt
 * @property {number} peakAt
 * @property {string} metric
 * @property {Metric[]} metrics
 * @property {[string, string][]} quality
 * @property {string[]} advice
 * @property {Record<string, number>} counters
 * @property {string | null} whyEmpty
 * @property {boolean} isLive
 * @property {[string, string] | null} compared
 * @property {Thread[]} threads
 * @property {Tags[]} tags
 * @property {Record<number, string | Record<number, string>>} sources By file: its lines, or why it has none.
 * @property {string[]} texts
 *
 * @typedef {[offset: number, length: number, text: string, target: string | null, file: number, line: number, inlined: number, loops: number]} Instruction
 * @typedef {{name: string, kind: string, tier: string, start: string, from: number, until: number | null, missing: string | null, instructions: Instruction[]}} Listing
 */

/** @param {string} id */
async function unpack(id) {
  const text = atob(byId(id).textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/** columns.rs describes the encoding. @param {Uint8Array} bytes */
function readColumns(bytes) {
  /** @type {Map<string, Float64Array>} */
  const columns = new Map();
  let at = 0;
  const next = () => {
    let [number, scale] = [0, 1];
    for (; bytes[at] >= 0x80; scale *= 0x80) number += (bytes[at++] - 0x80) * scale;
    return number + bytes[at++] * scale;
  };
  while (at < bytes.length) {
    const length = bytes[at++];
    const name = String.fromCharCode(...bytes.subarray(at, (at += length)));
    const column = new Float64Array(next());
    for (let index = 0, last = 0; index < column.length; index++) {
      const isNegative = bytes[at] & 1;
      const step = (next() - isNegative) / 2;
      column[index] = last += isNegative ? -step : step;
    }
    columns.set(name, column);
  }
  return columns;
}

const [aboutBody, columnsBody] = await Promise.all([unpack("about"), unpack("columns")]);
const allColumns = readColumns(new Uint8Array(await columnsBody.arrayBuffer()));

/** @param {string} name */
const amountsOf = (name) => /** @type {Float64Array} */ (allColumns.get(name));
/** @param {string} name */
const numbersOf = (name) => new Int32Array(amountsOf(name));

/** @type {About} */
export const about = await aboutBody.json();

export const functions = {
  name: numbersOf("functions.name"),
  stableName: numbersOf("functions.stableName"),
  module: numbersOf("functions.module"),
  file: numbersOf("functions.file"),
};

export const KINDS = ["guest", "collected", "native", "unknown", "mark"];

/** A function at a sampled address. An inlined one's node is the child of its caller's, at the same address. */
export const frames = {
  function: numbersOf("frames.function"),
  kind: numbersOf("frames.kind"),
  tier: numbersOf("frames.tier"),
  file: numbersOf("frames.file"),
  line: numbersOf("frames.line"),
  isInlined: numbersOf("frames.isInlined"),
  isRuntimesOwn: numbersOf("frames.isRuntimesOwn"),
  listing: numbersOf("frames.listing"),
  offset: amountsOf("frames.offset"),
};

/** For a tree in which each node comes just before its descendants, the number after each one's last.
 * @param {Int32Array} parent
 */
export function endsOf(parent) {
  const end = new Int32Array(parent.length);
  for (let node = parent.length - 1; node >= 0; node--) {
    end[node] ||= node + 1;
    end[parent[node]] = Math.max(end[parent[node]], end[node]);
  }
  return end;
}

const nodeParents = numbersOf("nodes.parent");

/** The tree of stacks. Node 0 is the empty one. */
export const nodes = { parent: nodeParents, frame: numbersOf("nodes.frame"), end: endsOf(nodeParents) };

/** What samples have in common. */
export const rows = { thread: numbersOf("rows.thread"), tags: numbersOf("rows.tags"), node: numbersOf("rows.node") };

/** A sleeper's stands for all of its wall time, up to its own. */
export const samples = {
  time: amountsOf("samples.time"),
  row: numbersOf("samples.row"),
  count: amountsOf("samples.count"),
  cpu: amountsOf("samples.cpu"),
  wall: amountsOf("samples.wall"),
  isAsleep: numbersOf("samples.isAsleep"),
};

/** Changes, in order. Those with one time happen together. */
export const heap = {
  time: amountsOf("heap.time"),
  row: numbersOf("heap.row"),
  blocks: amountsOf("heap.blocks"),
  bytes: amountsOf("heap.bytes"),
  objects: amountsOf("heap.objects"),
  liveBlocks: amountsOf("heap.liveBlocks"),
  liveBytes: amountsOf("heap.liveBytes"),
  liveObjects: amountsOf("heap.liveObjects"),
  isProcessEnd: numbersOf("heap.isProcessEnd"),
};

allColumns.clear();

/** @type {Promise<string[]> | undefined} */
let listingLines;

/** They are unpacked only when one is first wanted. @returns {Promise<(number: number) => Listing>} */
export async function listings() {
  const lines = await (listingLines ??= unpack("listings").then(async (body) => (await body.text()).split("\n")));
  return (number) => JSON.parse(lines[number]);
}
