// The profile that is embedded in the page, as tables with an array for each column.
//
// Times are nanoseconds from its start. A text is an index into `about.texts`, and text 0 is the empty one.

import { readColumns, unpack } from "./decode.js";

/**
 * @typedef {{name: string, title: string, unit: string}} Metric
 * @typedef {{name: string, tid: number, process: string, title: string, pid: number, isBefore: boolean, isIdle: boolean}} Thread
 * @typedef {{isolate: string, state: string, class: string, labels: string[]}} Tags
 * @typedef {{name: string, kind: "span" | "instant" | "counter", pid: number}} Series The marks of one name in one process.
 * @typedef {{time: number, parts: number[]}} Reading The resident bytes of each part.
 * @typedef {{name: string, pid: number, titles: string[], readings: Reading[]}} ResidentHistory
 * @typedef {{summary: [string, string][], advice: string[], counters: [title: string, amount: string, meaning: string][]}} Quality
 * @typedef {object} About
 * @property {string} command
 * @property {number} startUnixMs
 * @property {number} duration
 * @property {number} period
 * @property {number | null} liveAt
 * @property {number} peakAt
 * @property {ResidentHistory[]} memory
 * @property {Series[]} series
 * @property {string} metric
 * @property {Metric[]} metrics
 * @property {Quality[]} qualities One for each side of a comparison.
 * @property {string | null} filterNote What the command's filters left of the recording.
 * @property {boolean} hasEveryEvent Whether each event has a sample, so that there is no noise.
 * @property {{time: string, heap: string}} denserSampling How to get more samples.
 * @property {string | null} whyEmpty
 * @property {string[]} waits The meanings of `rows.wait`.
 * @property {boolean} hasThreadStates Whether rows say what they waited in.
 * @property {boolean} canFold Whether some stack has a runtime's machinery to fold.
 * @property {boolean} showsRuntime Whether the page opens with that unfolded.
 * @property {boolean} isLive
 * @property {[string, string] | null} compared In a comparison, the names of the earlier and the later recording.
 * @property {Thread[]} threads
 * @property {Tags[]} tags
 * @property {Record<number, string | Record<number, string>>} sources By file: its lines, or why it has none.
 * @property {number[]} newerSources The files that were written after the recording began.
 * @property {string[]} texts
 *
 * @typedef {[offset: number, length: number, text: string, target: string | null, file: number, line: number, inlined: number, loops: number]} Instruction
 * @typedef {{name: string, kind: string, tier: string, start: string, from: number, until: number | null, missing: string | null, instructions: Instruction[]}} Listing
 */

const [aboutBody, columnsBody] = await Promise.all([unpack("about"), unpack("columns")]);
const allColumns = readColumns(new Uint8Array(await columnsBody.arrayBuffer()));

/** @param {string} name */
const floatColumn = (name) => /** @type {Float64Array} */ (allColumns.get(name));
/** @param {string} name */
const integerColumn = (name) => new Int32Array(floatColumn(name));

/** @type {About} */
export const about = await aboutBody.json();

/** Each column is a text. Only a comparison has stable names, by which it matches the functions of its two sides. */
export const functions = {
  name: integerColumn("functions.name"),
  stableName: integerColumn("functions.stableName"),
  module: integerColumn("functions.module"),
  file: integerColumn("functions.file"),
};

/** The meanings of `frames.kind`. A mark is no code, but a note such as `[truncated]`. */
export const KINDS = ["guest", "collected", "native", "unknown", "mark"];

/** A frame is a function at a sampled address. An inlined one's node is a child of its caller's. */
export const frames = {
  function: integerColumn("frames.function"),
  kind: integerColumn("frames.kind"),
  tier: integerColumn("frames.tier"),
  file: integerColumn("frames.file"),
  line: integerColumn("frames.line"),
  isInlined: integerColumn("frames.isInlined"),
  isRuntimesOwn: integerColumn("frames.isRuntimesOwn"),
  listing: integerColumn("frames.listing"),
  offset: floatColumn("frames.offset"),
};

/** For each node of a tree in preorder, the number after that of its last descendant. @param {Int32Array} parent */
export function endsOf(parent) {
  const end = new Int32Array(parent.length);
  for (let node = parent.length - 1; node >= 0; node--) {
    end[node] ||= node + 1;
    end[parent[node]] = Math.max(end[parent[node]], end[node]);
  }
  return end;
}

const nodeParents = integerColumn("nodes.parent");

/** The tree of stacks, in preorder. Node 0 is the empty stack. */
export const nodes = { parent: nodeParents, frame: integerColumn("nodes.frame"), end: endsOf(nodeParents) };

/** A row is what samples can have in common: a thread, tags, a wait and a stack, which is also there with the runtime folded. */
export const rows = {
  thread: integerColumn("rows.thread"),
  tags: integerColumn("rows.tags"),
  node: integerColumn("rows.node"),
  foldedNode: integerColumn("rows.foldedNode"),
  wait: integerColumn("rows.wait"),
};

/** A row that is holding a lock has no time of its own. Its wall time is what others waited. */
export const HOLDING = about.waits.indexOf("holding");

/** A sleeping thread's sample covers all of its wall time, which ends at the sample's time. */
export const samples = {
  time: floatColumn("samples.time"),
  row: integerColumn("samples.row"),
  count: floatColumn("samples.count"),
  cpu: floatColumn("samples.cpu"),
  wall: floatColumn("samples.wall"),
  isAsleep: integerColumn("samples.isAsleep"),
};

/** The changes to the heap, in order. Those with one time happen together. */
export const heap = {
  time: floatColumn("heap.time"),
  row: integerColumn("heap.row"),
  blocks: floatColumn("heap.blocks"),
  bytes: floatColumn("heap.bytes"),
  objects: floatColumn("heap.objects"),
  liveBlocks: floatColumn("heap.liveBlocks"),
  liveBytes: floatColumn("heap.liveBytes"),
  liveObjects: floatColumn("heap.liveObjects"),
  temporaryBlocks: floatColumn("heap.temporaryBlocks"),
  temporaryBytes: floatColumn("heap.temporaryBytes"),
  temporaryObjects: floatColumn("heap.temporaryObjects"),
  isProcessEnd: integerColumn("heap.isProcessEnd"),
};

/** For each row of a profile that has a heap, the variance that sampling gives to one of its bytes. */
export const variancePerByte = floatColumn("noise.variancePerByte");

/** What is left out of the live heap at its moment, as garbage that no collection has looked at yet. */
export const garbage = {
  row: integerColumn("garbage.row"),
  blocks: floatColumn("garbage.blocks"),
  bytes: floatColumn("garbage.bytes"),
  objects: floatColumn("garbage.objects"),
};

/** The changes to what the program has mapped, in order. */
export const mappings = {
  time: floatColumn("mappings.time"),
  row: integerColumn("mappings.row"),
  blocks: floatColumn("mappings.blocks"),
  bytes: floatColumn("mappings.bytes"),
};

/** What a runtime has put on the timeline. A span ends at its time, and its value is its length. A row can sum several. */
export const marks = {
  time: floatColumn("marks.time"),
  series: integerColumn("marks.series"),
  count: floatColumn("marks.count"),
  value: floatColumn("marks.value"),
};

allColumns.clear();

/** @type {Promise<string[]> | undefined} */
let listingLines;

/** Gives a reader of disassembly, which is unpacked when first wanted. @returns {Promise<(number: number) => Listing>} */
export async function loadListings() {
  const lines = await (listingLines ??= unpack("listings").then(async (body) => (await body.text()).split("\n")));
  return (number) => JSON.parse(lines[number]);
}
