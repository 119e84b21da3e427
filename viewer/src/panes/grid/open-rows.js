// Remembers which rows of the call trees are open.

import { followRemembered, state } from "../../model/state.js";

/** @import { Branch } from "../../model/branches.js" */

/** Each open row as a hash of its path, so that it stays open when the weights change. @type {Set<number>} */
let openRows = new Set();
/** @type {WeakMap<Branch, number>} */
const pathHashes = new WeakMap();
/** Grows whenever rows open or close, which makes the list of rows stale. */
export let openRowsVersion = 0;

/** The hash of the branch's parent must have been taken before. @param {Branch} branch */
function hashOfPath(branch) {
  const above = branch.parent ? (pathHashes.get(branch.parent) ?? 0) : Number(state.view === "top-down");
  const hash = Math.imul(above + 1, 0x9e3779b1) ^ Math.imul(branch.name + 1, 0x85ebca6b) ^ (above >>> 13);
  pathHashes.set(branch, hash);
  return hash;
}

/** @param {Branch} branch */
export function isOpen(branch) {
  return openRows.has(hashOfPath(branch));
}

/** The root has no row, and is always open. @param {Branch} root */
export function openRoot(root) {
  openRows.add(hashOfPath(root));
}

/** @param {Branch} branch */
export function openUpTo(branch) {
  const ancestors = [];
  for (let at = branch.parent; at; at = at.parent) ancestors.push(at);
  for (const ancestor of ancestors.reverse()) openRows.add(hashOfPath(ancestor));
  openRowsVersion++;
}

/** @param {Branch} branch */
export function toggleOpen(branch) {
  if (!openRows.delete(hashOfPath(branch))) openRows.add(hashOfPath(branch));
  openRowsVersion++;
}

export function listOpenRows() {
  return [...openRows];
}

followRemembered((remembered) => {
  openRows = new Set(remembered);
  openRowsVersion++;
});
