// Works out how an amount differs between two recordings, and whether that is beyond noise.

import { functionTotals } from "./calls.js";
import { AMOUNT, BEFORE, VARIANCE } from "./weights.js";

/** @import { Calls } from "./calls.js" */

/** The formula is that of `tickscope diff`, in crates/analysis. @param {number[]} measures @param {Calls} calls */
export function changeIn(measures, calls) {
  const before = measures[BEFORE];
  const after = Math.max(0, measures[AMOUNT] - measures[BEFORE]);
  const noise = Math.sqrt(2 * Math.log(Math.max(functionTotals(calls).length, 1) / 0.01) * measures[VARIANCE]);
  return { before, after, growth: after - before, noise, isReal: Math.abs(after - before) > Math.max(noise, 0.5) };
}
