// Sums one function's weights by line of source and by instruction.

import { memoize } from "../util/memoize.js";
import { byNode, withDescendants } from "./calls.js";
import { frames, nodes } from "./data.js";
import { chosenLeaves } from "./selection.js";
import { chosenWeights } from "./weights.js";

/** @import { Calls } from "./calls.js" */

/** @typedef {{own: number, total: number, ticks: number, countedUntil: number}} Tally Nodes before `countedUntil` are in the total already. */
/** @typedef {Map<number, Map<number, Tally>>} Tallies By file and line, or by listing and offset. */

/** Amounts and samples by node: at the leaf, at the running instruction, and anywhere. */
export const nodeWeights = memoize(
  (/** @type {ReturnType<typeof chosenWeights>} */ { latest, counts }, /** @type {Int32Array} */ leaves) => {
    const [own, ticks] = [byNode(latest, leaves), byNode(counts, leaves)];
    const running = [own.slice(), ticks.slice()];
    for (let node = own.length - 1; node > 0; node--) {
      if (frames.isInlined[nodes.frame[node]]) for (const sums of running) sums[nodes.parent[node]] += sums[node];
    }
    return { atLeaf: [own, ticks], running, total: withDescendants(own, nodes.parent) };
  },
);

/** @param {Calls} calls @param {number} name */
export function tallyFunction({ tree }, name) {
  const { atLeaf, running, total } = nodeWeights(chosenWeights(), chosenLeaves());
  /** @type {Tallies[]} */
  const [lines, instructions] = [new Map(), new Map()];
  /** @type {(tallies: Tallies, outer: number, inner: number, node: number, own: Float64Array[]) => void} */
  const add = (tallies, outer, inner, node, [own, ticks]) => {
    const within = tallies.get(outer) ?? new Map();
    const sum = within.get(inner) ?? { own: 0, total: 0, ticks: 0, countedUntil: 0 };
    tallies.set(outer, within.set(inner, sum));
    // A function can be inlined into itself, and then both nodes are at one instruction.
    if (own === atLeaf[0] || !isInlinedInto(node, name)) {
      sum.own += own[node];
      sum.ticks += ticks[node];
    }
    if (node >= sum.countedUntil) {
      sum.total += total[node];
      sum.countedUntil = nodes.end[node];
    }
  };
  const isInlinedInto = (/** @type {number} */ node, /** @type {number} */ name) => {
    for (let at = node; frames.isInlined[nodes.frame[at]]; )
      if (tree.nameOfFrame[nodes.frame[(at = nodes.parent[at])]] === name) return true;
    return false;
  };
  let [whole, countedUntil] = [0, 0];
  for (let node = 1; node < total.length; node++) {
    const frame = nodes.frame[node];
    if (tree.nameOfFrame[frame] !== name || total[node] === 0) continue;
    if (node >= countedUntil) [whole, countedUntil] = [whole + total[node], nodes.end[node]];
    if (frames.line[frame] > 0) add(lines, frames.file[frame], frames.line[frame], node, atLeaf);
    if (frames.listing[frame] >= 0) add(instructions, frames.listing[frame], frames.offset[frame], node, running);
  }
  return { lines, instructions, whole };
}

/** @param {Tallies} tallies */
export function heaviestFirst(tallies) {
  const weighed = [...tallies].map(([key, within]) => ({
    key,
    within,
    amount: [...within.values()].reduce((sum, { total }) => sum + total, 0),
  }));
  return weighed.sort((first, second) => second.amount - first.amount);
}
