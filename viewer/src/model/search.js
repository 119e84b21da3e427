// Searches the functions' names. Names are full of brackets, so a search is tried as plain text and as a pattern.

import { memoize } from "../util/memoize.js";
import { ALL, idOf } from "./tree.js";
import { AMOUNT } from "./weights.js";

/** @import { Calls } from "./calls.js" */

/** Which names match, how much has any of them in its stack, and where the heaviest match is. */
export const searchCalls = memoize((/** @type {Calls} */ { tree, total }, /** @type {string} */ search) => {
  if (!search) return null;
  const flags = search === search.toLowerCase() ? "i" : "";
  const patterns = [new RegExp(search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags)];
  try {
    patterns.push(new RegExp(search, flags));
  } catch {
    // The search is no regular expression.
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
