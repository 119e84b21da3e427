// Puts the rows' weights on the tree of functions, and sums them by node and by function.

import { memoize } from "../util/memoize.js";
import { codeTypeOfFrame, codeTypes } from "./code-types.js";
import { nodes } from "./data.js";
import { chosenLeaves } from "./selection.js";
import { state } from "./state.js";
import { mergeStacks } from "./tree.js";
import { AMOUNT, chosenWeights } from "./weights.js";

/** @import { Tree } from "./tree.js" */

/**
 * @typedef {ReturnType<typeof weighTree>} Calls A tree with its weights.
 * @typedef {{name: number, own: number[], total: number[], codeType: number}} Weighed A function, with an amount for each measure.
 */

/** Adds each node's amount to those of all its ancestors. @param {Float64Array} own @param {Int32Array} parent */
export function withDescendants(own, parent) {
  const total = own.slice();
  for (let node = total.length - 1; node > 0; node--) total[parent[node]] += total[node];
  return total;
}

/** Sums the rows' amounts by the nodes of the unmerged stacks. @param {Float64Array} byRow @param {Int32Array} leaves */
export function byNode(byRow, leaves) {
  const own = new Float64Array(nodes.parent.length);
  for (let row = 0; row < byRow.length; row++) own[leaves[row]] += byRow[row];
  return own;
}

/** Finds for each candidate the type of code that has over half of its weight, if any has (Boyer and Moore). */
class MajorityVote {
  /** @param {number} count */
  constructor(count) {
    this.winner = new Int32Array(count);
    this.lead = new Float64Array(count);
  }

  /** @param {number} candidate @param {number} codeType @param {number} weight */
  add(candidate, codeType, weight) {
    const lead = this.lead[candidate] + (this.winner[candidate] === codeType ? weight : -weight);
    if (lead < 0) this.winner[candidate] = codeType;
    this.lead[candidate] = Math.abs(lead);
  }
}

/**
 * Weighs each node. In `codeTypeAmounts`, a type has its amount at the leaf, or -1 if it is in no stack.
 * @param {Tree} tree @param {Float64Array[]} measures @param {Int32Array} leaves
 */
function weighTree(tree, measures, leaves) {
  const own = measures.map((byRow) => {
    const own = new Float64Array(tree.parent.length);
    for (let row = 0; row < byRow.length; row++) own[tree.ofNode[leaves[row]]] += byRow[row];
    return own;
  });
  const total = own.map((own) => withDescendants(own, tree.parent));
  const nodeVote = new MajorityVote(tree.parent.length);
  const nameVote = new MajorityVote(tree.names.length);
  const atNode = byNode(measures[AMOUNT], leaves);
  const codeTypeAmounts = new Float64Array(codeTypes.length).fill(-1);
  const belowNode = withDescendants(atNode, nodes.parent);
  for (let node = 1; node < belowNode.length; node++) {
    const name = tree.nameOfFrame[nodes.frame[node]];
    const codeType = codeTypeOfFrame[nodes.frame[node]];
    if (name < 0 || belowNode[node] === 0) continue;
    nodeVote.add(tree.ofNode[node], codeType, belowNode[node]);
    nameVote.add(name, codeType, belowNode[node]);
    codeTypeAmounts[codeType] = Math.max(codeTypeAmounts[codeType], 0) + atNode[node];
  }
  const whole = total.map((total) => total[0]);
  return { tree, own, total, whole, codeTypeOfNode: nodeVote.winner, codeTypeOfName: nameVote.winner, codeTypeAmounts };
}

const [lastMerged, lastWeighed] = [memoize(mergeStacks), memoize(weighTree)];

export function chosenCalls() {
  return lastWeighed(lastMerged(Boolean(state.guest), Boolean(state.tiers)), chosenWeights().measures, chosenLeaves());
}

/** Each function that has any weight. A sample counts once in a total, also under recursion. */
export const functionTotals = memoize((/** @type {Calls} */ { tree, own, total, codeTypeOfName }) => {
  const [owns, totals] = [0, 1].map(() => own.map(() => new Float64Array(tree.names.length)));
  for (let measure = 0; measure < own.length; measure++) {
    const countedUntil = new Int32Array(tree.names.length);
    for (let node = 1; node < tree.parent.length; node++) {
      const name = tree.name[node];
      owns[measure][name] += own[measure][node];
      if (node < countedUntil[name]) continue;
      totals[measure][name] += total[measure][node];
      countedUntil[name] = tree.end[node];
    }
  }
  /** @type {Weighed[]} */
  const weighed = [];
  for (let name = 0; name < tree.names.length; name++) {
    if (totals[AMOUNT][name] > 0)
      weighed.push({
        name,
        own: owns.map((own) => own[name]),
        total: totals.map((total) => total[name]),
        codeType: codeTypeOfName[name],
      });
  }
  return weighed;
});
