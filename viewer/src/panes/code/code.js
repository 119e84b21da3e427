// The code pane: the chosen function's callers, callees, source and disassembly, under the same filters as the rest.

import { chosenCalls, functionTotals } from "../../model/calls.js";
import { codeTypes } from "../../model/code-types.js";
import { loadListings } from "../../model/data.js";
import { chosenLeaves, isRuntimeFolded } from "../../model/selection.js";
import { changeState, state } from "../../model/state.js";
import { nodeWeights, tallyFunction } from "../../model/tallies.js";
import { AMOUNT, chosenWeights } from "../../model/weights.js";
import { byId } from "../../util/dom.js";
import { memoize } from "../../util/memoize.js";
import { describeFunction } from "../../widgets/describe.js";
import { showDisassembly } from "./disassembly.js";
import { neighbourPane, showNeighbours } from "./neighbours.js";
import { showSource } from "./source.js";
import { disassemblyPane, sourcePane } from "./table.js";

/** @import { Calls } from "../../model/calls.js" */

/** Counts the fillings of the pane, so that disassembly which arrives after the next one is dropped. */
let codeFillings = 0;

/**
 * Heaviest first. If tiers have been split or joined since the name was chosen, it stands for the same function still.
 * @param {Calls} calls @param {string} name
 */
function functionsNamed(calls, name) {
  const all = functionTotals(calls);
  const tiers = codeTypes.map(({ tier }) => ` [${tier}]`);
  const withoutTier = (/** @type {string} */ text) =>
    tiers.some((tier) => text.endsWith(tier)) ? text.slice(0, text.lastIndexOf(" [")) : text;
  let named = all.filter((weighed) => calls.tree.names[weighed.name].name === name);
  if (named.length === 0)
    named = all.filter((weighed) => withoutTier(calls.tree.names[weighed.name].name) === withoutTier(name));
  return named.sort((first, second) => second.total[AMOUNT] - first.total[AMOUNT]);
}

const fillCode = memoize(
  (
    /** @type {Calls} */ calls,
    /** @type {string} */ name,
    /** @type {string} */ place,
    /** @type {string} */ _version,
  ) => {
    const named = functionsNamed(calls, name);
    const weighed = named.find((weighed) => calls.tree.names[weighed.name].place === place) ?? named[0];
    const filling = ++codeFillings;
    const shownName = weighed ? calls.tree.names[weighed.name].name : name;
    Object.assign(byId("code-name"), { textContent: shownName, title: shownName });
    byId("code-about").textContent = weighed
      ? describeFunction(weighed, calls).slice(1).filter(Boolean).join(" · ")
      : `It has nothing under this metric and these filters${isRuntimeFolded() ? ", or needs Show runtime" : ""}.`;
    if (!weighed) {
      for (const pane of [neighbourPane, sourcePane, disassemblyPane]) pane.replaceChildren();
      return;
    }
    const { lines, instructions, whole } = tallyFunction(calls, weighed.name);
    showNeighbours(calls, weighed.name);
    // An interpreted function has no machine code, so its source takes that room too.
    disassemblyPane.hidden = instructions.size === 0 && lines.size > 0;
    showSource(lines, whole);
    disassemblyPane.ariaBusy = "true";
    loadListings().then((listingOf) => {
      if (filling !== codeFillings) return;
      showDisassembly(instructions, whole, listingOf);
      disassemblyPane.ariaBusy = "false";
    });
  },
);

/** Fills, while the user is still looking, the caches that the first click on a frame would have to wait for. */
export function prepareCode() {
  setTimeout(async () => {
    await loadListings();
    nodeWeights(chosenWeights(), chosenLeaves());
    functionTotals(chosenCalls());
  }, 100);
}

export function showCode() {
  fillCode(chosenCalls(), state.function, state.in, state.version);
}

export function closeCode() {
  changeState({ function: "", in: "", version: "" });
}

byId("close-code").onclick = closeCode;
