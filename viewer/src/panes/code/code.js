// The code pane: the chosen function's callers, callees, source and disassembly, under the same filters as the rest.

import { chosenCalls, functionTotals } from "../../model/calls.js";
import { loadListings } from "../../model/data.js";
import { chosenLeaves, isRuntimeFolded } from "../../model/selection.js";
import { changeState, state } from "../../model/state.js";
import { nodeWeights, tallyFunction } from "../../model/tallies.js";
import { chosenWeights } from "../../model/weights.js";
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

const fillCode = memoize(
  (
    /** @type {Calls} */ calls,
    /** @type {string} */ name,
    /** @type {string} */ place,
    /** @type {string} */ _version,
  ) => {
    const named = functionTotals(calls).filter((weighed) => calls.tree.names[weighed.name].name === name);
    const weighed = named.find((weighed) => calls.tree.names[weighed.name].place === place) ?? named[0];
    const filling = ++codeFillings;
    Object.assign(byId("code-name"), { textContent: name, title: name });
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
