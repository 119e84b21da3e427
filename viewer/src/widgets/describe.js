// Describes a function in words, for tooltips, headings and cells.

import { changeIn } from "../model/change.js";
import { codeTypes } from "../model/code-types.js";
import { about } from "../model/data.js";
import { chosenMetric } from "../model/selection.js";
import { AMOUNT } from "../model/weights.js";
import { fileName, percent, quantity, signed } from "../util/format.js";

/** @import { Calls, Weighed } from "../model/calls.js" */
/** @import { Tree } from "../model/tree.js" */

/** Says briefly where a function's code is, and in which tier. @param {Weighed} weighed @param {Tree} tree */
export function placeOf({ name, codeType }, tree) {
  const marks = [codeTypes[codeType].tier, codeTypes[codeType].kind === "collected" ? "collected" : ""].filter(Boolean);
  return [fileName(tree.names[name].place), marks.length ? `(${marks.join(", ")})` : ""].filter(Boolean).join(" ");
}

/** Lines with a function's name, its place and its amounts. @param {Weighed} weighed @param {Calls} calls */
export function describeFunction(weighed, calls) {
  const { unit } = chosenMetric();
  const amounts = (/** @type {number[]} */ measures) => {
    if (!about.compared)
      return `${quantity(measures[AMOUNT], unit)} (${percent(measures[AMOUNT], calls.whole[AMOUNT])})`;
    const { before, after, growth, isReal } = changeIn(measures, calls);
    return `${quantity(before, unit)} → ${quantity(after, unit)} (${signed(growth, unit)}${isReal ? "" : ", within noise"})`;
  };
  const own = weighed.own[AMOUNT] > 0 ? [`Self ${amounts(weighed.own)}`] : [];
  return [calls.tree.names[weighed.name].name, placeOf(weighed, calls.tree), `Total ${amounts(weighed.total)}`, ...own];
}
