// Merges the stacks, which differ by address, into a tree whose nodes differ by function.

import { hashOf } from "../util/hash.js";
import { about, endsOf, frames, functions, nodes } from "./data.js";

/**
 * @typedef {{name: string, place: string}} Name What makes two frames the same. The place is a module or a file.
 * @typedef {ReturnType<typeof mergeStacks>} Tree
 */

/** The numbers of two names: the root's, and that of a stack whose frames are all hidden. */
export const [ALL, NATIVE_CODE] = [0, 1];

/**
 * Gives each frame the number of its name, or -1 if it is hidden.
 * @param {boolean} hidesNative @param {boolean} splitsTiers
 */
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

/**
 * The result is in preorder, and its `ofNode` says where each of the stacks' nodes went.
 * @param {boolean} hidesNative @param {boolean} splitsTiers
 */
export function mergeStacks(hidesNative, splitsTiers) {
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
      if (found === count) {
        parents[count] = parent;
        named[count++] = name;
      }
      if (parents[found] === parent && named[found] === name) return found;
    }
  };
  for (let node = 1; node < nodes.parent.length; node++) {
    const parent = placed[nodes.parent[node]];
    const name = nameOfFrame[nodes.frame[node]];
    placed[node] = name < 0 ? parent : childOf(parent, name);
  }
  const nativeCode = childOf(0, NATIVE_CODE);

  // Renumbers the nodes in preorder. `free` is how far after a node its next child goes.
  const sizes = new Int32Array(count).fill(1);
  const numbers = new Int32Array(count);
  const free = new Int32Array(count).fill(1);
  for (let node = count - 1; node > 0; node--) sizes[parents[node]] += sizes[node];
  const parent = new Int32Array(count);
  const name = new Int32Array(count).fill(ALL);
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

/** A short id of a name, for the address. @param {Name} name */
export function idOf({ name, place }) {
  return hashOf(about.compared ? name : `${name}\n${place}`).toString(36);
}

/** The settings that show a function's code. @param {number} name @param {Tree} tree */
export function stateForFunction(name, tree) {
  return name === ALL ? {} : { function: tree.names[name].name, in: tree.names[name].place, version: "" };
}
