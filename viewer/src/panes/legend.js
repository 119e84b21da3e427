// The legend under the flame graph and the grid: each type of code with its share, or the colours of a comparison.

import { chosenCalls } from "../model/calls.js";
import { codeTypeName } from "../model/code-types.js";
import { about } from "../model/data.js";
import { state } from "../model/state.js";
import { AMOUNT } from "../model/weights.js";
import { byId, element } from "../util/dom.js";
import { percent } from "../util/format.js";
import { CODE_TYPE_COLOURS, GREW_HUE, SHRANK_HUE, fillColour, matchColour, swatch } from "../widgets/colours.js";

/** @import { Calls } from "../model/calls.js" */

/** @param {Calls} calls */
function codeLegend(calls) {
  if (about.compared && state.view === "flame") {
    const entries = [
      [fillColour(GREW_HUE, 0.12), "grew"],
      [fillColour(SHRANK_HUE, 0.12), "shrank"],
      [fillColour(0, 0), "within noise"],
    ];
    return [
      ...entries.map(([colour, text]) => element("span", {}, swatch(colour), text)),
      element("span", {}, "A width is before plus after"),
    ];
  }
  /** @type {Map<string, {codeType: number, amount: number}>} */
  const kinds = new Map();
  for (const [codeType, amount] of calls.codeTypeAmounts.entries()) {
    const name = codeTypeName(codeType);
    const isShown = amount > 0 || (amount === 0 && codeType !== 0);
    if (isShown) kinds.set(name, { codeType, amount: amount + (kinds.get(name)?.amount ?? 0) });
  }
  const entries = [...kinds]
    .sort((first, second) => second[1].amount - first[1].amount)
    .map(([name, { codeType, amount }]) =>
      element(
        "span",
        { title: "Its share at the leaf" },
        swatch(fillColour(...CODE_TYPE_COLOURS[codeType])),
        `${name} ${percent(amount, calls.whole[AMOUNT])}`,
      ),
    );
  return [element("span", {}, "Self:"), ...entries];
}

export function showLegend() {
  const marksMatches = state.search.trim() && state.view !== "functions";
  const ofSearch = marksMatches ? [element("span", {}, swatch(matchColour()), "matches the search")] : [];
  byId("legend").replaceChildren(...codeLegend(chosenCalls()), ...ofSearch);
}
