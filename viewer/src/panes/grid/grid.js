// The grid, which shows the two call trees and the table of functions. Only the rows in sight are elements.

import { followPath, heaviestBelow } from "../../model/branches.js";
import { chosenCalls } from "../../model/calls.js";
import { adjustState, changeRemembered, changeState, state } from "../../model/state.js";
import { stateForFunction } from "../../model/tree.js";
import { byId, element } from "../../util/dom.js";
import { INDENT, columnHeading, columnsOf, isBranch } from "./columns.js";
import { isOpen, listOpenRows, openUpTo, toggleOpen } from "./open-rows.js";
import { gridContents, rootOf, stateForRow } from "./rows.js";

/** @import { Branch } from "../../model/branches.js" */
/** @import { Weighed } from "../../model/calls.js" */

const ROW_HEIGHT = 22;
/** A tree opens along the path on which each row has more than this share of its parent. */
const OPENING_SHARE = 1 / 3;
const [grid, gridHead, gridBody] = ["grid", "grid-head", "grid-body"].map(byId);

/** The view and the row that were last scrolled into sight. */
let lastRevealed = "";

function drawRows() {
  const { calls, all, chosen } = gridContents();
  const first = Math.max(0, Math.floor(grid.scrollTop / ROW_HEIGHT) - 2);
  const inSight = all.slice(first, first + grid.clientHeight / ROW_HEIGHT + 5);
  // Deep in a tree, the rows move left to stay in sight.
  const depths = inSight.map((row) => (isBranch(row) ? row.depth : 1));
  const columns = columnsOf(calls, Math.max(1, Math.max(...depths) - Math.floor(grid.clientWidth / 3 / INDENT)));
  const made = inSight.map((row, offset) => {
    const index = first + offset;
    const line = element("div", {
      id: `row-${index}`,
      role: "row",
      "aria-rowindex": String(index + 2),
      "aria-selected": String(index === chosen),
    });
    line.append(...columns.map((column) => Object.assign(column.cell(row), { role: "gridcell" })));
    line.style.top = `${index * ROW_HEIGHT}px`;
    if (isBranch(row))
      Object.assign(line, {
        ariaLevel: row.depth,
        ariaExpanded: row.children().length > 0 ? isOpen(row) : null,
      });
    return line;
  });
  gridBody.replaceChildren(...made);
  grid.setAttribute("aria-activedescendant", chosen < 0 ? "" : `row-${chosen}`);
}

export function showGrid() {
  const calls = chosenCalls();
  const isNew = lastRevealed !== `${state.view} ${state.row}`;
  let trunkEnd = 0;
  if (isNew && state.view !== "functions") {
    const root = rootOf(calls);
    const isFresh = !state.row && state.view === "top-down";
    const shown = isFresh
      ? heaviestBelow(root.children()[0] ?? root, OPENING_SHARE)
      : followPath(root, state.row, calls.tree);
    openUpTo(shown);
    trunkEnd = isFresh ? shown.depth + 3 : 0;
  }
  lastRevealed = `${state.view} ${state.row}`;
  const { all, chosen } = gridContents();
  const columns = columnsOf(calls, 0);
  Object.assign(grid, {
    role: state.view === "functions" ? "grid" : "treegrid",
    ariaLabel: state.view,
    ariaRowCount: all.length + 1,
  });
  grid.style.setProperty("--columns", columns.map(({ width }) => width).join(" "));
  gridHead.replaceChildren(...columns.map(columnHeading));
  gridBody.style.height = `${all.length * ROW_HEIGHT}px`;
  const y = Math.max(chosen, trunkEnd) * ROW_HEIGHT;
  if (isNew) grid.scrollTop = Math.min(y, Math.max(grid.scrollTop, y + 2 * ROW_HEIGHT + 4 - grid.clientHeight));
  drawRows();
}

/** A key that is held would make more steps than a browser allows. @param {Branch} branch @param {boolean} isHeld */
function toggleRow(branch, isHeld) {
  const before = listOpenRows();
  toggleOpen(branch);
  if (isHeld) adjustState(stateForRow(branch));
  else changeRemembered(stateForRow(branch), before, listOpenRows());
}

/** @param {KeyboardEvent} event */
function moveInGrid(event) {
  const { calls, all, chosen } = gridContents();
  const page = Math.floor(grid.clientHeight / ROW_HEIGHT) - 2;
  const [row, key] = [all[chosen], event.key];
  const step = new Map([
    ["ArrowDown", 1],
    ["ArrowUp", -1],
    ["PageDown", page],
    ["PageUp", -page],
    ["End", Infinity],
    ["Home", -Infinity],
  ]).get(key);
  const moveTo = (/** @type {Weighed} */ next) =>
    adjustState({ ...stateForRow(next), ...(state.function ? stateForFunction(next.name, calls.tree) : {}) });
  if (event.target !== grid || event.altKey || event.ctrlKey || event.metaKey || all.length === 0) return;
  if (step) moveTo(all[Math.max(0, Math.min(all.length - 1, chosen + step))]);
  else if (!row) return;
  else if (key === "Enter" || key === " ") changeState(stateForFunction(row.name, calls.tree));
  else if (!isBranch(row) || !["*", "ArrowLeft", "ArrowRight"].includes(key)) return;
  else if (key === "*") moveTo(heaviestBelow(row, OPENING_SHARE));
  else if (row.children().length > 0 && isOpen(row) === (key === "ArrowLeft")) toggleRow(row, event.repeat);
  else moveTo((key === "ArrowRight" ? row.children()[0] : row.depth > 1 && row.parent) || row);
  event.preventDefault();
}

grid.addEventListener("keydown", moveInGrid);
grid.addEventListener("scroll", drawRows);
gridBody.addEventListener("click", (event) => {
  const { calls, all } = gridContents();
  const target = /** @type {HTMLElement} */ (event.target);
  const row = all[Number(target.closest("[role=row]")?.id.replace("row-", ""))];
  if (!row) return;
  if (isBranch(row) && (target.className === "twisty" || event.detail === 2)) toggleRow(row, false);
  else changeState({ ...stateForRow(row), ...stateForFunction(row.name, calls.tree) });
});
