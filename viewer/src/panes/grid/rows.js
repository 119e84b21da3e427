// Lists the grid's rows: the open part of a call tree, or the functions in sorted order.

import { bottomUp, followPath, pathOf, topDown } from "../../model/branches.js";
import { chosenCalls, functionTotals } from "../../model/calls.js";
import { searchCalls } from "../../model/search.js";
import { state } from "../../model/state.js";
import { idOf } from "../../model/tree.js";
import { AMOUNT } from "../../model/weights.js";
import { memoize } from "../../util/memoize.js";
import { columnsOf, isBranch } from "./columns.js";
import { isOpen, openRoot, openRowsVersion } from "./open-rows.js";

/** @import { Calls, Weighed } from "../../model/calls.js" */

/** @param {Calls} calls */
export function rootOf(calls) {
  return (state.view === "top-down" ? topDown : bottomUp)(calls);
}

const sortedFunctions = memoize((/** @type {Calls} */ calls, /** @type {string} */ sort) => {
  const columns = columnsOf(calls, 0);
  const { value } = columns.find(({ id }) => id === sort.replace(/^-/, "")) ?? columns[0];
  const keyed = functionTotals(calls).map((row) => ({ row, key: value(row) }));
  const direction = (sort.startsWith("-") ? -1 : 1) * (typeof keyed[0]?.key === "string" ? 1 : -1);
  keyed.sort((first, second) => {
    if (first.key === second.key) return second.row.total[AMOUNT] - first.row.total[AMOUNT];
    return first.key < second.key ? -direction : direction;
  });
  return keyed.map(({ row }) => row);
});

const listedRows = memoize(
  (
    /** @type {Calls} */ calls,
    /** @type {string} */ view,
    /** @type {string} */ sort,
    /** @type {string} */ search,
    /** @type {number} */ _openRowsVersion,
  ) => {
    const matches = searchCalls(calls, search)?.matches;
    if (view === "functions") return sortedFunctions(calls, sort).filter((row) => matches?.[row.name] ?? true);
    /** @type {Weighed[]} */
    const shown = [];
    const root = rootOf(calls);
    openRoot(root);
    for (let waiting = [root], branch; (branch = waiting.pop()); ) {
      if (branch !== root) shown.push(branch);
      const children = isOpen(branch) ? branch.children() : [];
      for (let index = children.length - 1; index >= 0; index--) waiting.push(children[index]);
    }
    return shown;
  },
);

const chosenRow = memoize((/** @type {Weighed[]} */ all, /** @type {string} */ path) => {
  const { tree } = chosenCalls();
  if (state.view !== "functions") return all.indexOf(followPath(rootOf(chosenCalls()), path, tree));
  return path ? all.findIndex((row) => idOf(tree.names[row.name]) === path) : -1;
});

/** All the rows, and the index of the chosen one or -1. */
export function gridContents() {
  const calls = chosenCalls();
  const all = listedRows(calls, state.view, state.sort, state.search, openRowsVersion);
  return { calls, all, chosen: chosenRow(all, state.row) };
}

/** The setting that chooses a row. @param {Weighed} row */
export function stateForRow(row) {
  const { tree } = chosenCalls();
  return { row: isBranch(row) ? pathOf(row, tree) : idOf(tree.names[row.name]) };
}
