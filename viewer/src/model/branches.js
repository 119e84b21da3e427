// Reads the weighted tree from the roots or from the leaves, as branches that are made only when they are asked for.
//
// A path names a branch in the address: it is the ids of the names from the root down, with dots between them.

import { memoize } from "../util/memoize.js";
import { ALL, idOf } from "./tree.js";
import { AMOUNT } from "./weights.js";

/** @import { Calls, Weighed } from "./calls.js" */
/** @import { Tree } from "./tree.js" */

/** @typedef {Weighed & {parent: Branch | null, depth: number, children: () => Branch[]}} Branch Children are heaviest first. */

/** @param {Weighed} weighed @param {Branch | null} parent @param {(self: Branch) => Branch[]} findChildren @returns {Branch} */
function branchOf({ name, own, total, codeType }, parent, findChildren) {
  /** @type {Branch[] | undefined} */
  let found;
  const children = () =>
    (found ??= findChildren(self).sort(
      (first, second) => second.total[AMOUNT] - first.total[AMOUNT] || first.name - second.name,
    ));
  const self = { name, own, total, codeType, parent, depth: parent ? parent.depth + 1 : 0, children };
  return self;
}

/** The outermost callers, and under each its callees. */
export const topDown = memoize((/** @type {Calls} */ { tree, own, total, codeTypeOfNode }) => {
  /** @type {(node: number, parent: Branch | null) => Branch} */
  const at = (node, parent) => {
    const weighed = {
      name: tree.name[node],
      own: own.map((own) => own[node]),
      total: total.map((total) => total[node]),
      codeType: codeTypeOfNode[node],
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
export const bottomUp = memoize((/** @type {Calls} */ { tree, own, whole, codeTypeOfNode }) => {
  /** @type {(paths: number[], parent: Branch) => Branch[]} Paths are pairs of a leaf and the node that it has got to. */
  const group = (paths, parent) => {
    /** @type {Map<number, {above: number[], total: number[], heaviest: number, codeType: number}>} */
    const groups = new Map();
    for (let at = 0; at < paths.length; at += 2) {
      const [leaf, node] = [paths[at], paths[at + 1]];
      let found = groups.get(tree.name[node]);
      if (!found)
        groups.set(tree.name[node], (found = { above: [], total: own.map(() => 0), heaviest: 0, codeType: 0 }));
      for (let measure = 0; measure < own.length; measure++) found.total[measure] += own[measure][leaf];
      if (own[AMOUNT][leaf] > found.heaviest)
        [found.heaviest, found.codeType] = [own[AMOUNT][leaf], codeTypeOfNode[node]];
      if (tree.parent[node] !== 0) found.above.push(leaf, tree.parent[node]);
    }
    return Array.from(groups, ([name, { above, total, codeType }]) =>
      branchOf({ name, own: parent.depth === 0 ? total : none, total, codeType }, parent, (self) => group(above, self)),
    );
  };
  const none = own.map(() => 0);
  return branchOf({ name: ALL, own: none, total: whole, codeType: 0 }, null, (self) => {
    const leaves = [];
    for (let node = 1; node < tree.parent.length; node++) if (own[AMOUNT][node] > 0) leaves.push(node, node);
    return group(leaves, self);
  });
});

/**
 * The end of the path on which each branch has more than a share of its parent's.
 * @param {Branch} branch @param {number} share
 */
export function heaviestBelow(branch, share) {
  let at = branch;
  while (at.children()[0]?.total[AMOUNT] > share * at.total[AMOUNT]) at = at.children()[0];
  return at;
}

/** @param {Branch} branch @param {Tree} tree */
export function pathOf(branch, tree) {
  const ids = [];
  for (let at = branch; at.parent; at = at.parent) ids.push(idOf(tree.names[at.name]));
  return ids.reverse().join(".");
}

/** Goes as far along a path as there are branches. @param {Branch} root @param {string} path @param {Tree} tree */
export function followPath(root, path, tree) {
  let at = root;
  for (const id of path ? path.split(".") : []) {
    const next = at.children().find((child) => idOf(tree.names[child.name]) === id);
    if (!next) break;
    at = next;
  }
  return at;
}
