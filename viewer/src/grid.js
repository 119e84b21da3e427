// The two trees and the table of functions. Only the rows in sight are elements.

import { about } from "./data.js";
import {
  bottomUp,
  choosing,
  chosenCalls,
  flat,
  follow,
  found,
  heaviestBelow,
  idOf,
  pathOf,
  placeOf,
  topDown,
} from "./calls.js";
import { STYLE_COLOURS, changeIn, ink, swatch } from "./paint.js";
import { adjust, go, state } from "./state.js";
import { byId, element, percent, quantity, remembering, signed } from "./text.js";
import { AMOUNT, chosenMetric } from "./weights.js";

/** @typedef {import("./calls.js").Branch} Branch */
/** @typedef {import("./calls.js").Calls} Calls */
/** @typedef {import("./calls.js").Weighed} Weighed */
/** @typedef {{id: string, title: string, width: string, value: (row: Weighed) => number | string, cell: (row: Weighed) => HTMLElement}} Column */

const ROW_HEIGHT = 22;
const INDENT = 14;
/** In a narrower window there is room for one amount and the name. */
const NARROW = 680;
const OPENING_SHARE = 1 / 3;
const [grid, gridHead, gridBody] = ["grid", "grid-head", "grid-body"].map(byId);

/** The open rows, each as a hash of its path, so that they stay open when the weights change. @type {Set<number>} */
const opened = new Set();
/** @type {WeakMap<Branch, number>} */
const pathHashes = new WeakMap();
let [openings, lastRevealed] = [0, ""];

/** @param {Weighed} row @returns {row is Branch} */
function isBranch(row) {
  return "children" in row;
}

/** Its parent's has been asked for before. @param {Branch} branch */
function hashOfPath(branch) {
  const above = branch.parent ? (pathHashes.get(branch.parent) ?? 0) : Number(state.view === "top-down");
  const hash = Math.imul(above + 1, 0x9e3779b1) ^ Math.imul(branch.name + 1, 0x85ebca6b) ^ (above >>> 13);
  pathHashes.set(branch, hash);
  return hash;
}

/** @param {Branch} branch */
function openUpTo(branch) {
  const ancestors = [];
  for (let at = branch.parent; at; at = at.parent) ancestors.push(at);
  for (const ancestor of ancestors.reverse()) opened.add(hashOfPath(ancestor));
  openings++;
}

/** @param {"own" | "total"} part @param {Calls} calls @returns {Column[]} */
function amountColumns(part, calls) {
  const [{ unit }, title, id] = [chosenMetric(), part === "own" ? "Self" : "Total", part === "own" ? "self" : "total"];
  if (!about.compared) {
    const cell = (/** @type {Weighed} */ row) => {
      const [amount, share] = [row[part][AMOUNT], percent(row[part][AMOUNT], calls.whole[AMOUNT])];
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
function columnsOf(calls, leftmost) {
  const [{ tree }, matches] = [calls, found(calls, state.search)?.matches];
  const nameCell = (/** @type {Weighed} */ row) => {
    const { name } = tree.names[row.name];
    const made = element(
      "div",
      { class: "cut", title: name },
      swatch(ink(...STYLE_COLOURS[row.style])),
      matches?.[row.name] && isBranch(row) ? element("mark", {}, name) : name,
    );
    if (isBranch(row)) {
      made.prepend(
        element(
          "span",
          { class: "twisty", "aria-hidden": "true" },
          row.children().length === 0 ? "" : opened.has(hashOfPath(row)) ? "▾" : "▸",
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
  const isNarrow = innerWidth < NARROW;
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

const sorted = remembering((/** @type {Calls} */ calls, /** @type {string} */ sort) => {
  const columns = columnsOf(calls, 0);
  const { value } = columns.find(({ id }) => id === sort.replace(/^-/, "")) ?? columns[0];
  const keyed = flat(calls).map((row) => ({ row, key: value(row) }));
  const direction = (sort.startsWith("-") ? -1 : 1) * (typeof keyed[0]?.key === "string" ? 1 : -1);
  keyed.sort((first, second) =>
    first.key === second.key
      ? second.row.total[AMOUNT] - first.row.total[AMOUNT]
      : first.key < second.key
        ? -direction
        : direction,
  );
  return keyed.map(({ row }) => row);
});

const listed = remembering(
  (
    /** @type {Calls} */ calls,
    /** @type {string} */ view,
    /** @type {string} */ sort,
    /** @type {string} */ search,
    /** @type {number} */ _openings,
  ) => {
    const matches = found(calls, search)?.matches;
    if (view === "functions") return sorted(calls, sort).filter((row) => matches?.[row.name] ?? true);
    /** @type {Weighed[]} */
    const shown = [];
    const root = rootOf(calls);
    opened.add(hashOfPath(root));
    for (let waiting = [root], branch; (branch = waiting.pop()); ) {
      if (branch !== root) shown.push(branch);
      const children = opened.has(hashOfPath(branch)) ? branch.children() : [];
      for (let index = children.length - 1; index >= 0; index--) waiting.push(children[index]);
    }
    return shown;
  },
);

/** @param {Calls} calls */
function rootOf(calls) {
  return (state.view === "top-down" ? topDown : bottomUp)(calls);
}

const chosenRow = remembering((/** @type {Weighed[]} */ all, /** @type {string} */ path) => {
  const { tree } = chosenCalls();
  if (state.view !== "functions") return all.indexOf(follow(rootOf(chosenCalls()), path, tree));
  return path ? all.findIndex((row) => idOf(tree.names[row.name]) === path) : -1;
});

function table() {
  const calls = chosenCalls();
  const all = listed(calls, state.view, state.sort, state.search, openings);
  return { calls, all, chosen: chosenRow(all, state.row) };
}

function drawRows() {
  const { calls, all, chosen } = table();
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
        ariaExpanded: row.children().length > 0 ? opened.has(hashOfPath(row)) : null,
      });
    return line;
  });
  gridBody.replaceChildren(...made);
  grid.setAttribute("aria-activedescendant", chosen < 0 ? "" : `row-${chosen}`);
}

/** @param {Column} column @param {number} index */
function heading({ id, title }, index) {
  const cell = element("div", { role: "columnheader", class: id === "name" || id === "place" ? "" : "number" });
  if (state.view !== "functions") return Object.assign(cell, { textContent: title });
  const isSorted = state.sort ? state.sort.replace(/^-/, "") === id : index === 0;
  const isRising = state.sort.startsWith("-") === Boolean(cell.className);
  const button = element("button", { id: `sort-${id}` }, title, isSorted ? (isRising ? " ▴" : " ▾") : "");
  button.onclick = () => {
    go({ sort: isSorted && !state.sort.startsWith("-") ? `-${id}` : id });
    byId(button.id).focus();
  };
  cell.append(button);
  return Object.assign(cell, { ariaSort: !isSorted ? null : isRising ? "ascending" : "descending" });
}

export function showGrid() {
  const [calls, isNew] = [chosenCalls(), lastRevealed !== `${state.view} ${state.row}`];
  let trunkEnd = 0;
  if (isNew && state.view !== "functions") {
    const [root, isFresh] = [rootOf(calls), !state.row && state.view === "top-down"];
    const shown = isFresh
      ? heaviestBelow(root.children()[0] ?? root, OPENING_SHARE)
      : follow(root, state.row, calls.tree);
    openUpTo(shown);
    trunkEnd = isFresh ? shown.depth + 3 : 0;
  }
  lastRevealed = `${state.view} ${state.row}`;
  const [{ all, chosen }, columns] = [table(), columnsOf(calls, 0)];
  Object.assign(grid, {
    role: state.view === "functions" ? "grid" : "treegrid",
    ariaLabel: state.view,
    ariaRowCount: all.length + 1,
  });
  grid.style.setProperty("--columns", columns.map(({ width }) => width).join(" "));
  gridHead.replaceChildren(...columns.map(heading));
  gridBody.style.height = `${all.length * ROW_HEIGHT}px`;
  const y = Math.max(chosen, trunkEnd) * ROW_HEIGHT;
  if (isNew) grid.scrollTop = Math.min(y, Math.max(grid.scrollTop, y + 2 * ROW_HEIGHT + 4 - grid.clientHeight));
  drawRows();
}

/** @param {Weighed} row */
function selecting(row) {
  const { tree } = chosenCalls();
  return { row: isBranch(row) ? pathOf(row, tree) : idOf(tree.names[row.name]) };
}

/** @param {Branch} branch */
function toggle(branch) {
  if (!opened.delete(hashOfPath(branch))) opened.add(hashOfPath(branch));
  openings++;
  adjust(selecting(branch));
}

/** @param {KeyboardEvent} event */
function moveInGrid(event) {
  const [{ calls, all, chosen }, page] = [table(), Math.floor(grid.clientHeight / ROW_HEIGHT) - 2];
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
    adjust({ ...selecting(next), ...(state.function ? choosing(next.name, calls.tree) : {}) });
  if (event.target !== grid || event.altKey || event.ctrlKey || event.metaKey || all.length === 0) return;
  if (step) moveTo(all[Math.max(0, Math.min(all.length - 1, chosen + step))]);
  else if (!row) return;
  else if (key === "Enter" || key === " ") go(choosing(row.name, calls.tree));
  else if (!isBranch(row) || !["*", "ArrowLeft", "ArrowRight"].includes(key)) return;
  else if (key === "*") moveTo(heaviestBelow(row, OPENING_SHARE));
  else if (row.children().length > 0 && opened.has(hashOfPath(row)) === (key === "ArrowLeft")) toggle(row);
  else moveTo((key === "ArrowRight" ? row.children()[0] : row.depth > 1 && row.parent) || row);
  event.preventDefault();
}

grid.addEventListener("keydown", moveInGrid);
grid.addEventListener("scroll", drawRows);
gridBody.addEventListener("click", (event) => {
  const [{ calls, all }, target] = [table(), /** @type {HTMLElement} */ (event.target)];
  const row = all[Number(target.closest("[role=row]")?.id.replace("row-", ""))];
  if (row && isBranch(row) && (target.className === "twisty" || event.detail === 2)) toggle(row);
  else if (row) go({ ...selecting(row), ...choosing(row.name, calls.tree) });
});
