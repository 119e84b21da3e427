// The stacks merged by function, and the ways of reading them: from the roots, from the leaves, and flat.

import { KINDS, about, endsOf, frames, functions, nodes, rows } from "./data.js";
import { state } from "./state.js";
import { fileName, hashOf, remembering } from "./text.js";
import { AMOUNT, chosenWeights } from "./weights.js";

/**
 * @typedef {{name: string, place: string}} Name What makes two frames the same.
 * @typedef {{kind: string, tier: string}} Style
 * @typedef {ReturnType<typeof mergeStacks>} Tree
 * @typedef {ReturnType<typeof weighTree>} Calls
 * @typedef {{name: number, own: number[], total: number[], style: number}} Weighed Amounts are by measure.
 * @typedef {Weighed & {parent: Branch | null, depth: number, children: () => Branch[]}} Branch Children are heaviest first.
 */

/** @type {Style[]} */
export const styles = [{ kind: "mark", tier: "" }];
const styleNumbers = new Map([[KINDS.indexOf("mark"), 0]]);
export const styleOfFrame = frames.kind.map((kind, frame) => {
  const key = kind + KINDS.length * frames.tier[frame];
  if (!styleNumbers.has(key))
    styleNumbers.set(key, styles.push({ kind: KINDS[kind], tier: about.texts[frames.tier[frame]] }) - 1);
  return styleNumbers.get(key) ?? 0;
});

const [ALL, NATIVE_CODE] = [0, 1];

/** Each frame's name, or -1 if it is hidden. @param {boolean} hidesNative @param {boolean} splitsTiers */
function nameFrames(hidesNative, splitsTiers) {
  /** @type {Name[]} */
  const names = [
    { name: "all", place: "" },
    { name: "[native code]", place: "" },
  ];
  /** @type {Map<number, number>} */
  const numbers = new Map();
  const nameOfFrame = frames.function.map((called, frame) => {
    if (hidesNative && frames.isRuntimesOwn[frame]) return -1;
    const tier = splitsTiers ? frames.tier[frame] : 0;
    const key = (about.compared ? functions.stableName[called] : called) * about.texts.length + tier;
    if (!numbers.has(key)) {
      const name = about.texts[(about.compared ? functions.stableName : functions.name)[called]];
      const place = about.texts[functions.module[called] || functions.file[called]];
      numbers.set(key, names.push({ name: tier ? `${name} [${about.texts[tier]}]` : name, place }) - 1);
    }
    return numbers.get(key) ?? -1;
  });
  return { names, nameOfFrame };
}

/** Each node of the result comes just before its descendants. @param {boolean} hidesNative @param {boolean} splitsTiers */
function mergeStacks(hidesNative, splitsTiers) {
  const { names, nameOfFrame } = nameFrames(hidesNative, splitsTiers);
  const most = nodes.parent.length + 1;
  const [parents, named, placed] = [0, 1, 2].map(() => new Int32Array(most));
  // A hash table with open addressing, because a Map takes too long for a million.
  const slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * most)));
  let count = 1;
  const childOf = (/** @type {number} */ parent, /** @type {number} */ name) => {
    const mixed = Math.imul(parent, 0x9e3779b1) ^ Math.imul(name, 0x85ebca6b);
    for (let slot = mixed ^ (mixed >>> 15); ; slot++) {
      const found = (slots[slot & (slots.length - 1)] ||= count);
      if (found === count) [parents[count], named[count++]] = [parent, name];
      if (parents[found] === parent && named[found] === name) return found;
    }
  };
  for (let node = 1; node < nodes.parent.length; node++) {
    const [parent, name] = [placed[nodes.parent[node]], nameOfFrame[nodes.frame[node]]];
    placed[node] = name < 0 ? parent : childOf(parent, name);
  }
  const nativeCode = childOf(0, NATIVE_CODE);

  const [sizes, numbers, free] = [new Int32Array(count).fill(1), new Int32Array(count), new Int32Array(count).fill(1)];
  for (let node = count - 1; node > 0; node--) sizes[parents[node]] += sizes[node];
  const [parent, name] = [new Int32Array(count), new Int32Array(count).fill(ALL)];
  for (let node = 1; node < count; node++) {
    const number = (numbers[node] = numbers[parents[node]] + free[parents[node]]);
    free[parents[node]] += sizes[node];
    parent[number] = numbers[parents[node]];
    name[number] = named[node];
  }
  return {
    names,
    nameOfFrame,
    parent,
    name,
    end: endsOf(parent),
    ofNode: placed.map((node) => numbers[node || nativeCode]),
  };
}

/** Adds each node's amount to those of all its ancestors. @param {Float64Array} own @param {Int32Array} parent */
export function withDescendants(own, parent) {
  const total = own.slice();
  for (let node = total.length - 1; node > 0; node--) total[parent[node]] += total[node];
  return total;
}

/** By the stacks' own nodes. @param {Float64Array} byRow */
export function byNode(byRow) {
  const own = new Float64Array(nodes.parent.length);
  for (let row = 0; row < byRow.length; row++) own[rows.node[row]] += byRow[row];
  return own;
}

/** Keeps for each candidate the style that has most of its weight, if any has. */
class Vote {
  /** @param {number} count */
  constructor(count) {
    this.winner = new Int32Array(count);
    this.lead = new Float64Array(count);
  }

  /** @param {number} candidate @param {number} style @param {number} weight */
  add(candidate, style, weight) {
    const lead = this.lead[candidate] + (this.winner[candidate] === style ? weight : -weight);
    if (lead < 0) this.winner[candidate] = style;
    this.lead[candidate] = Math.abs(lead);
  }
}

/** @param {Tree} tree @param {Float64Array[]} measures */
function weighTree(tree, measures) {
  const own = measures.map((byRow) => {
    const own = new Float64Array(tree.parent.length);
    for (let row = 0; row < byRow.length; row++) own[tree.ofNode[rows.node[row]]] += byRow[row];
    return own;
  });
  const total = own.map((own) => withDescendants(own, tree.parent));
  const [nodeVote, nameVote] = [new Vote(tree.parent.length), new Vote(tree.names.length)];
  const [atNode, styleAmounts] = [byNode(measures[AMOUNT]), new Float64Array(styles.length).fill(-1)];
  const belowNode = withDescendants(atNode, nodes.parent);
  for (let node = 1; node < belowNode.length; node++) {
    const [name, style] = [tree.nameOfFrame[nodes.frame[node]], styleOfFrame[nodes.frame[node]]];
    if (name < 0 || belowNode[node] === 0) continue;
    nodeVote.add(tree.ofNode[node], style, belowNode[node]);
    nameVote.add(name, style, belowNode[node]);
    styleAmounts[style] = Math.max(styleAmounts[style], 0) + atNode[node];
  }
  const whole = total.map((total) => total[0]);
  return { tree, own, total, whole, styleOfNode: nodeVote.winner, styleOfName: nameVote.winner, styleAmounts };
}

const [lastMerged, lastWeighed] = [remembering(mergeStacks), remembering(weighTree)];

export function chosenCalls() {
  return lastWeighed(lastMerged(Boolean(state.guest), Boolean(state.tiers)), chosenWeights().measures);
}

/** @param {Weighed} weighed @param {Branch | null} parent @param {(self: Branch) => Branch[]} findChildren @returns {Branch} */
function branchOf({ name, own, total, style }, parent, findChildren) {
  /** @type {Branch[] | undefined} */
  let found;
  const children = () =>
    (found ??= findChildren(self).sort(
      (first, second) => second.total[AMOUNT] - first.total[AMOUNT] || first.name - second.name,
    ));
  const self = { name, own, total, style, parent, depth: parent ? parent.depth + 1 : 0, children };
  return self;
}

/** Branches are made only when they are asked for. */
export const topDown = remembering((/** @type {Calls} */ { tree, own, total, styleOfNode }) => {
  /** @type {(node: number, parent: Branch | null) => Branch} */
  const at = (node, parent) => {
    const weighed = {
      name: tree.name[node],
      own: own.map((own) => own[node]),
      total: total.map((total) => total[node]),
      style: styleOfNode[node],
    };
    return branchOf(weighed, parent, (self) => {
      const children = [];
      for (let child = node + 1; child < tree.end[node]; child = tree.end[child])
        if (total[AMOUNT][child] > 0) children.push(at(child, self));
      return children;
    });
  };
  return at(0, null);
});

/** The leaves, and under each its callers. A total is what the leaf spent on that path. */
export const bottomUp = remembering((/** @type {Calls} */ { tree, own, whole, styleOfNode }) => {
  /** @type {(paths: number[], parent: Branch) => Branch[]} Paths are pairs of a leaf and the node that it has got to. */
  const group = (paths, parent) => {
    /** @type {Map<number, {above: number[], total: number[], heaviest: number, style: number}>} */
    const groups = new Map();
    for (let at = 0; at < paths.length; at += 2) {
      const [leaf, node] = [paths[at], paths[at + 1]];
      let found = groups.get(tree.name[node]);
      if (!found) groups.set(tree.name[node], (found = { above: [], total: own.map(() => 0), heaviest: 0, style: 0 }));
      for (let measure = 0; measure < own.length; measure++) found.total[measure] += own[measure][leaf];
      if (own[AMOUNT][leaf] > found.heaviest) [found.heaviest, found.style] = [own[AMOUNT][leaf], styleOfNode[node]];
      if (tree.parent[node] !== 0) found.above.push(leaf, tree.parent[node]);
    }
    return Array.from(groups, ([name, { above, total, style }]) =>
      branchOf({ name, own: parent.depth === 0 ? total : none, total, style }, parent, (self) => group(above, self)),
    );
  };
  const none = own.map(() => 0);
  return branchOf({ name: ALL, own: none, total: whole, style: 0 }, null, (self) => {
    const leaves = [];
    for (let node = 1; node < tree.parent.length; node++) if (own[AMOUNT][node] > 0) leaves.push(node, node);
    return group(leaves, self);
  });
});

/** The end of the path on which each branch has more than a share of its parent's.
 * @param {Branch} branch @param {number} share
 */
export function heaviestBelow(branch, share) {
  let at = branch;
  while (at.children()[0]?.total[AMOUNT] > share * at.total[AMOUNT]) at = at.children()[0];
  return at;
}

/** One entry for each name. A sample counts once in a total, also under recursion. */
export const flat = remembering((/** @type {Calls} */ { tree, own, total, styleOfName }) => {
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
  const entries = [];
  totals[AMOUNT].forEach((amount, name) => {
    if (amount > 0)
      entries.push({
        name,
        own: owns.map((own) => own[name]),
        total: totals.map((total) => total[name]),
        style: styleOfName[name],
      });
  });
  return entries;
});

/** Which names the search finds, and how much has any of them in its stack. Names are full of brackets, so it also looks for plain text. */
export const found = remembering((/** @type {Calls} */ { tree, total }, /** @type {string} */ search) => {
  if (!search) return null;
  const flags = search === search.toLowerCase() ? "i" : "";
  const patterns = [new RegExp(search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags)];
  try {
    patterns.push(new RegExp(search, flags));
  } catch {
    // It is only text.
  }
  const matches = new Uint8Array(tree.names.length);
  for (let name = ALL + 1; name < matches.length; name++)
    matches[name] = Number(patterns.some((pattern) => pattern.test(tree.names[name].name)));
  let [amount, heaviest] = [0, 0];
  for (let node = 1; node < tree.parent.length; node = matches[tree.name[node]] ? tree.end[node] : node + 1) {
    if (!matches[tree.name[node]]) continue;
    amount += total[AMOUNT][node];
    if (total[AMOUNT][node] > (heaviest ? total[AMOUNT][heaviest] : 0)) heaviest = node;
  }
  const path = [];
  for (let node = heaviest; node !== 0; node = tree.parent[node]) path.push(idOf(tree.names[tree.name[node]]));
  return { matches, amount, heaviestName: tree.name[heaviest], heaviestPath: path.reverse().join(".") };
});

/** Short, for the address. @param {Name} name */
export function idOf({ name, place }) {
  return hashOf(about.compared ? name : `${name}\n${place}`).toString(36);
}

/** @param {Branch} branch @param {Tree} tree */
export function pathOf(branch, tree) {
  const ids = [];
  for (let at = branch; at.parent; at = at.parent) ids.push(idOf(tree.names[at.name]));
  return ids.reverse().join(".");
}

/** As far along a path as there are branches. @param {Branch} root @param {string} path @param {Tree} tree */
export function follow(root, path, tree) {
  let at = root;
  for (const id of path ? path.split(".") : []) {
    const next = at.children().find((child) => idOf(tree.names[child.name]) === id);
    if (!next) break;
    at = next;
  }
  return at;
}

/** The part of the state that shows a function's code. @param {number} name @param {Tree} tree */
export function choosing(name, tree) {
  return name === ALL ? {} : { function: tree.names[name].name, in: tree.names[name].place, version: "" };
}

/** Where its code is, briefly. @param {Weighed} weighed @param {Tree} tree */
export function placeOf({ name, style }, tree) {
  const marks = [styles[style].tier, styles[style].kind === "collected" ? "collected" : ""].filter(Boolean);
  return [fileName(tree.names[name].place), marks.length ? `(${marks.join(", ")})` : ""].filter(Boolean).join(" ");
}
