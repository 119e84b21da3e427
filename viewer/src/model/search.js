// Searches the functions' names. Names are full of brackets, so a search is a pattern only if no name has it as text.

import { memoize } from "../util/memoize.js";
import { ALL, idOf } from "./tree.js";
import { AMOUNT } from "./weights.js";

/** @import { Calls } from "./calls.js" */

/** @param {string} search @param {string} flags */
function patternOf(search, flags) {
  // As a pattern, a mark such as [kernel] would match any name that has one of its letters.
  if (/^\[[^\]]*\]$/.test(search)) return null;
  try {
    return new RegExp(search, flags);
  } catch {
    return null;
  }
}

/** Which names match, how much has any of them in its stack, and where the heaviest match is. */
export const searchCalls = memoize((/** @type {Calls} */ { tree, own, total }, /** @type {string} */ typed) => {
  const search = typed.trim();
  if (!search) return null;
  const flags = search === search.toLowerCase() ? "i" : "";
  const matching = (/** @type {RegExp} */ test) =>
    Uint8Array.from(tree.names, ({ name }, number) => Number(number !== ALL && test.test(name)));
  const asText = matching(new RegExp(search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags));
  const pattern = asText.includes(1) ? null : patternOf(search, flags);
  const matches = pattern ? matching(pattern) : asText;
  let [amount, heaviest] = [0, 0];
  for (let node = 1; node < tree.parent.length; node = matches[tree.name[node]] ? tree.end[node] : node + 1) {
    if (!matches[tree.name[node]]) continue;
    amount += total[AMOUNT][node];
    if (total[AMOUNT][node] > (heaviest ? total[AMOUNT][heaviest] : 0)) heaviest = node;
  }
  const path = [];
  for (let node = heaviest; node !== 0; node = tree.parent[node]) path.push(idOf(tree.names[tree.name[node]]));
  // Read from the leaves, a function with no time of its own is found above its heaviest callee.
  const fromLeaf = [];
  let leaf = heaviest;
  if (!own[AMOUNT].some((amount, node) => amount > 0 && tree.name[node] === tree.name[heaviest]))
    for (let node = heaviest; node < tree.end[heaviest]; node++) if (own[AMOUNT][node] > own[AMOUNT][leaf]) leaf = node;
  for (let node = leaf; node !== tree.parent[heaviest]; node = tree.parent[node])
    fromLeaf.push(idOf(tree.names[tree.name[node]]));
  return {
    matches,
    isPattern: pattern !== null,
    amount,
    heaviestName: tree.name[heaviest],
    heaviestPath: path.reverse().join("."),
    pathFromLeaf: fromLeaf.join("."),
  };
});
