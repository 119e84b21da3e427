// Lists the chosen function's callers and callees.

import { about } from "../../model/data.js";
import { changeState } from "../../model/state.js";
import { stateForFunction } from "../../model/tree.js";
import { AMOUNT, BEFORE } from "../../model/weights.js";
import { byId, element } from "../../util/dom.js";
import { counted, percent } from "../../util/format.js";

/** @import { Calls } from "../../model/calls.js" */

const MAX_NEIGHBOURS = 50;
/** A smaller share than this is only the error of a subtraction. */
const ROUNDING = 1e-12;
export const neighbourPane = byId("neighbours");

/** @param {Calls} calls @param {number} name */
export function showNeighbours({ tree, total }, name) {
  const later = (/** @type {number} */ node) => total[AMOUNT][node] - (about.compared ? total[BEFORE][node] : 0);
  /** @type {Map<number, {amount: number, countedUntil: number}>[]} */
  const [callers, callees] = [new Map(), new Map()];
  let [whole, wholeUntil] = [0, 0];
  /** @type {(sums: typeof callers, other: number, node: number) => void} */
  const add = (sums, other, node) => {
    const { amount, countedUntil } = sums.get(other) ?? { amount: 0, countedUntil: 0 };
    if (node >= countedUntil && later(node) > total[AMOUNT][node] * ROUNDING)
      sums.set(other, { amount: amount + later(node), countedUntil: tree.end[node] });
  };
  for (let node = 1; node < tree.parent.length; node++) {
    const above = tree.name[tree.parent[node]];
    if (tree.name[node] === name && node >= wholeUntil) [whole, wholeUntil] = [whole + later(node), tree.end[node]];
    if (tree.name[node] === name && tree.parent[node] !== 0) add(callers, above, node);
    if (above === name) add(callees, tree.name[node], node);
  }
  const list = (/** @type {string} */ title, /** @type {typeof callers} */ sums) => {
    const buttons = [...sums]
      .sort((first, second) => second[1].amount - first[1].amount)
      .slice(0, MAX_NEIGHBOURS)
      .map(([other, { amount }]) => {
        const button = element(
          "button",
          { title: tree.names[other].name },
          element("span", { class: "number dim" }, percent(amount, whole)),
          element("span", { class: "cut" }, tree.names[other].name),
        );
        button.onclick = () => {
          changeState(stateForFunction(other, tree));
          neighbourPane.focus();
        };
        return button;
      });
    let more = sums.size === 0 ? "None" : "";
    if (sums.size > MAX_NEIGHBOURS) more = `… and ${counted(sums.size - MAX_NEIGHBOURS, "other")}`;
    return element(
      "div",
      {},
      element("h3", {}, title, about.compared ? ", after" : ""),
      ...buttons,
      more && element("p", {}, more),
    );
  };
  neighbourPane.replaceChildren(list("Callers", callers), list("Callees", callees));
}
