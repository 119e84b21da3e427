// The grid's columns: which a view has, how their cells look, and what they are sorted by.

import { changeIn } from "../../model/change.js";
import { about } from "../../model/data.js";
import { searchCalls } from "../../model/search.js";
import { chosenMetric } from "../../model/selection.js";
import { changeState, state } from "../../model/state.js";
import { AMOUNT } from "../../model/weights.js";
import { byId, element } from "../../util/dom.js";
import { percent, quantity, signed } from "../../util/format.js";
import { CODE_TYPE_COLOURS, markColour, swatch } from "../../widgets/colours.js";
import { placeOf } from "../../widgets/describe.js";
import { isOpen } from "./open-rows.js";

/** @import { Branch } from "../../model/branches.js" */
/** @import { Calls, Weighed } from "../../model/calls.js" */

/** @typedef {{id: string, title: string, width: string, value: (row: Weighed) => number | string, cell: (row: Weighed) => HTMLElement}} Column */

export const INDENT = 14;
/** In a narrower window there is room for one amount and the name. */
const NARROW_WINDOW_WIDTH = 680;

/** Whether a row is of a tree, and not of the table of functions. @param {Weighed} row @returns {row is Branch} */
export function isBranch(row) {
  return "children" in row;
}

/** @param {"own" | "total"} part @param {Calls} calls @returns {Column[]} */
function amountColumns(part, calls) {
  const { unit } = chosenMetric();
  const title = part === "own" ? "Self" : "Total";
  const id = part === "own" ? "self" : "total";
  if (!about.compared) {
    const cell = (/** @type {Weighed} */ row) => {
      const amount = row[part][AMOUNT];
      const share = percent(row[part][AMOUNT], calls.whole[AMOUNT]);
      const made = element(
        "div",
        { class: `number bar ${part}` },
        ...(amount > 0 ? [quantity(amount, unit), " ", element("span", { class: "dim" }, share)] : []),
      );
      made.style.setProperty("--share", share);
      return made;
    };
    return [{ id, title, width: "156px", value: (row) => row[part][AMOUNT], cell }];
  }
  const change = (/** @type {Weighed} */ row) => changeIn(row[part], calls);
  const growth = (/** @type {Weighed} */ row) => {
    const { growth, isReal, noise } = change(row);
    const attributes = {
      class: `number ${!isReal ? "dim" : growth > 0 ? "grew" : "shrank"}`,
      title: `The noise is ±${quantity(noise, unit)}`,
    };
    return element("div", attributes, growth === 0 ? "" : `${isReal ? "" : "≈ "}${signed(growth, unit)}`);
  };
  /** @type {(side: "before" | "after") => Column} */
  const ofSide = (side) => ({
    id: `${id}-${side}`,
    title: side === "before" ? "Before" : "After",
    width: "92px",
    value: (row) => change(row)[side],
    cell: (row) => element("div", { class: "number" }, row[part][AMOUNT] > 0 ? quantity(change(row)[side], unit) : ""),
  });
  // What is beyond noise comes first.
  const value = (/** @type {Weighed} */ row) =>
    change(row).isReal ? Math.abs(change(row).growth) : -1 / (1 + Math.abs(change(row).growth));
  return [{ id, title: `${title} change`, width: "124px", value, cell: growth }, ofSide("before"), ofSide("after")];
}

/** @param {Calls} calls @param {number} leftmost The depth that is not indented. @returns {Column[]} */
export function columnsOf(calls, leftmost) {
  const { tree } = calls;
  const matches = searchCalls(calls, state.search)?.matches;
  const nameCell = (/** @type {Weighed} */ row) => {
    const { name } = tree.names[row.name];
    const made = element(
      "div",
      { class: "cut", title: name },
      swatch(markColour(...CODE_TYPE_COLOURS[row.codeType])),
      matches?.[row.name] && isBranch(row) ? element("mark", {}, name) : name,
    );
    if (isBranch(row)) {
      made.prepend(
        element(
          "span",
          { class: "twisty", "aria-hidden": "true" },
          row.children().length === 0 ? "" : isOpen(row) ? "▾" : "▸",
        ),
      );
      made.style.paddingLeft = `${6 + INDENT * Math.max(0, row.depth - leftmost)}px`;
    }
    return made;
  };
  /** @type {("own" | "total")[]} */
  const parts =
    state.view === "functions" ? ["own", "total"] : state.view === "top-down" ? ["total", "own"] : ["total"];
  const place = (/** @type {Weighed} */ row) => placeOf(row, tree);
  const isNarrow = innerWidth < NARROW_WINDOW_WIDTH;
  /** @type {Column[]} */
  const columns = [
    ...parts.flatMap((part) => amountColumns(part, calls)).slice(0, isNarrow ? 1 : Infinity),
    {
      id: "name",
      title: state.view === "bottom-up" ? "Function, then its callers" : "Function",
      width: "minmax(200px, 4fr)",
      value: (row) => tree.names[row.name].name,
      cell: nameCell,
    },
    {
      id: "place",
      title: "Where",
      width: "minmax(80px, 1fr)",
      value: place,
      cell: (row) => element("div", { class: "cut dim", title: tree.names[row.name].place }, place(row)),
    },
  ];
  return isNarrow ? columns.slice(0, 2) : columns;
}

/** @param {Column} column @param {number} index */
export function columnHeading({ id, title }, index) {
  const cell = element("div", { role: "columnheader", class: id === "name" || id === "place" ? "" : "number" });
  if (state.view !== "functions") return Object.assign(cell, { textContent: title });
  const isSorted = state.sort ? state.sort.replace(/^-/, "") === id : index === 0;
  const isRising = state.sort.startsWith("-") === Boolean(cell.className);
  const button = element("button", { id: `sort-${id}` }, title, isSorted ? (isRising ? " ▴" : " ▾") : "");
  button.onclick = () => {
    changeState({ sort: isSorted && !state.sort.startsWith("-") ? `-${id}` : id });
    byId(button.id).focus();
  };
  cell.append(button);
  return Object.assign(cell, { ariaSort: !isSorted ? null : isRising ? "ascending" : "descending" });
}
