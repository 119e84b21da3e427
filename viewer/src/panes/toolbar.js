// The bar above the main view: the tabs, the switches and the search box.

import { chosenCalls } from "../model/calls.js";
import { codeTypes } from "../model/code-types.js";
import { about } from "../model/data.js";
import { searchCalls } from "../model/search.js";
import { canHideIdle, isRuntimeFolded } from "../model/selection.js";
import { adjustState, changeState, state } from "../model/state.js";
import { idOf, stateForFunction } from "../model/tree.js";
import { AMOUNT } from "../model/weights.js";
import { byId, element } from "../util/dom.js";
import { counted, percent } from "../util/format.js";
import { addResetButton, controlUpdaters } from "../widgets/controls.js";
import { hasPrograms } from "./programs.js";

/** @import { Setting } from "../model/state.js" */

export const VIEWS = new Map([
  ["flame", "Flame graph"],
  ["top-down", "Top down"],
  ["bottom-up", "Bottom up"],
  ["functions", "Functions"],
  ["quality", "Quality"],
]);
if (about.memory.length > 0 && !about.compared) VIEWS.set("memory", "Memory");
if (hasPrograms) VIEWS.set("programs", "Programs");

/** Whether the view is one of those that show functions. */
export const showsStacks = () => !["quality", "memory", "programs"].includes(state.view);

export const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

/** @param {string} view */
export function openView(view) {
  changeState({ view, row: view === state.view ? state.row : "" });
}

export function focusView() {
  byId(state.view === "flame" || !showsStacks() ? state.view : "grid").focus();
}

function addTabs() {
  const names = [...VIEWS.keys()];
  const noteCount = about.qualities.flatMap(({ advice }) => advice).length;
  for (const [index, view] of names.entries()) {
    const notes = view === "quality" && noteCount > 0 ? ` (${counted(noteCount, "note")})` : "";
    const tab = byId("tabs").appendChild(
      element("button", { id: `tab-${view}`, role: "tab" }, VIEWS.get(view) + notes),
    );
    tab.onclick = () => openView(view);
    tab.onkeydown = ({ key }) => {
      const next = names[index + Number(key === "ArrowRight") - Number(key === "ArrowLeft")];
      if (!next || next === view) return;
      openView(next);
      byId(`tab-${next}`).focus();
    };
    controlUpdaters.push(() =>
      Object.assign(tab, { ariaSelected: state.view === view, tabIndex: state.view === view ? 0 : -1 }),
    );
  }
}

/** Any switch but `shares` changes the tree, so paths in it are dropped. @param {Setting} setting */
export function toggleSetting(setting) {
  changeState({ [setting]: state[setting] ? "" : "1", ...(setting === "shares" ? {} : { zoom: "", row: "" }) });
}

/** @param {Setting} setting @param {string} title @param {() => boolean} applies */
function addSwitch(setting, title, applies) {
  const box = element("input", { id: setting, type: "checkbox" });
  const label = byId("switches").appendChild(element("label", {}, box, title));
  box.onchange = () => toggleSetting(setting);
  controlUpdaters.push(() => {
    box.checked = Boolean(state[setting]);
    // A switch that is on stays in sight, unless it has no effect on this view.
    const isShown = applies() || (setting !== "inverted" && box.checked);
    label.hidden = !showsStacks() || !isShown;
  });
}

export function startSearch() {
  if (!showsStacks()) openView("functions");
  searchBox.focus();
  searchBox.select();
}

export function goToMatch() {
  const calls = chosenCalls();
  const match = searchCalls(calls, state.search);
  if (!match?.heaviestPath) return;
  const chosen = stateForFunction(match.heaviestName, calls.tree);
  if (state.view === "flame") changeState({ ...chosen, zoom: match.heaviestPath, inverted: "" });
  else if (state.view === "top-down") changeState({ ...chosen, row: match.heaviestPath });
  else if (state.view === "bottom-up") changeState({ ...chosen, row: match.pathFromLeaf });
  else changeState({ ...chosen, row: idOf(calls.tree.names[match.heaviestName]) });
  focusView();
}

export function buildToolbar() {
  const isFlame = () => state.view === "flame";
  addTabs();
  addSwitch("inverted", "Invert", isFlame);
  addSwitch("runtime", "Show runtime", () => about.canFold);
  addSwitch("guest", "Hide native", () => codeTypes.some(({ kind }) => kind === "guest" || kind === "collected"));
  addSwitch("idle", "Idle threads", canHideIdle);
  addSwitch("tiers", "Split tiers", () => codeTypes.some(({ tier }) => tier));
  addSwitch("shares", "As shares", () => about.compared !== null);
  addResetButton("reset-zoom", "Reset zoom", byId("switches"), ["zoom"], isFlame);
  searchBox.oninput = () => adjustState({ search: searchBox.value });
}

export function showSearch() {
  if (searchBox.value !== state.search) searchBox.value = state.search;
  const calls = chosenCalls();
  const match = searchCalls(calls, state.search);
  let text = "";
  if (match)
    text =
      match.amount > 0
        ? `${percent(match.amount, calls.whole[AMOUNT])} matches${match.isPattern ? " the pattern" : ""}`
        : "No match";
  // Every function of the page has a name in the tree, also one that is in no folded stack.
  if (match?.amount === 0 && isRuntimeFolded() && match.matches.includes(1)) text += "; try Show runtime";
  byId("matched").textContent = text;
  searchBox.hidden = byId("matched").hidden = !showsStacks();
}
