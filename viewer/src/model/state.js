// The settings that say what is shown. They are kept in the address after the #, and go by names and not by numbers,
// so a link also suits a later profile of the program.

import { about } from "./data.js";

/** All are texts. A switch is on unless it is empty. */
const DEFAULTS = {
  view: "flame",
  metric: "",
  from: "",
  to: "",
  span: "", // The seconds that the timeline covers, as FROM-TO.
  program: "",
  process: "",
  thread: "",
  isolate: "",
  state: "",
  wait: "",
  idle: "", // Keeps the threads that only waited for work.
  class: "",
  label: "",
  search: "",
  inverted: "",
  guest: "", // Hides native frames.
  runtime: about.showsRuntime ? "1" : "", // Unfolds the runtime's own frames.
  tiers: "", // Splits functions by tier.
  shares: "", // Scales the earlier side of a comparison to the later one's total.
  sort: "", // A column's id, with a minus sign for the opposite order.
  zoom: "", // The path of the frame that fills the flame graph's width.
  row: "", // The path of the grid's chosen row.
  function: "", // The function in the code pane.
  in: "", // That function's module or file.
  version: "", // Which of its compiled versions is disassembled.
  theme: "",
  folded: "", // Hides the timeline.
};

/** @typedef {typeof DEFAULTS} State */
/** @typedef {keyof State} Setting */

/** @type {State} */
export const state = { ...DEFAULTS };

const STATE_NAMES = /** @type {Setting[]} */ (Object.keys(DEFAULTS));
let onStateChange = () => {};
/** Takes what a step of the history has that the address has not. @type {(remembered: number[]) => void} */
let onRemembered = () => {};
/** The timer that will write the state to the address, or 0. */
let pendingAddress = 0;
/** The setting that the latest step in the history has been adjusting, if any. */
let adjusted = "";

function readAddress() {
  clearTimeout(pendingAddress);
  pendingAddress = 0;
  adjusted = "";
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of STATE_NAMES) state[name] = given.get(name) ?? DEFAULTS[name];
  if (history.state) onRemembered(history.state);
  onStateChange();
}

/** @param {"pushState" | "replaceState"} how */
function writeAddress(how) {
  clearTimeout(pendingAddress);
  pendingAddress = 0;
  const set = STATE_NAMES.filter((name) => state[name] !== DEFAULTS[name]);
  const hash = `#${new URLSearchParams(set.map((name) => [name, state[name]]))}`;
  const isNew = hash !== (location.hash || "#");
  if (isNew) history[how](how === "replaceState" ? history.state : null, "", hash);
  return isNew;
}

/** Makes a change that Back undoes. @param {Partial<State>} changes */
export function changeState(changes) {
  if (pendingAddress) writeAddress("replaceState");
  Object.assign(state, changes);
  writeAddress("pushState");
  adjusted = "";
  onStateChange();
}

/**
 * Like `changeState`, for a step that also changes what is too long for the address.
 * @param {Partial<State>} changes @param {number[]} before @param {number[]} after
 */
export function changeRemembered(changes, before, after) {
  if (pendingAddress) writeAddress("replaceState");
  history.replaceState(before, "");
  history.pushState(after, "");
  Object.assign(state, changes);
  writeAddress("replaceState");
  adjusted = "";
  onStateChange();
}

/** Calls `restore` with one of those lists, when Back or Forward comes to it. @param {typeof onRemembered} restore */
export function followRemembered(restore) {
  onRemembered = restore;
}

/**
 * Makes one of many small changes, as in typing. Back undoes a run of them together. After the first, the address
 * follows later, because browsers limit how often it can change.
 * @param {Partial<State>} changes
 */
export function adjustState(changes) {
  const [setting] = Object.keys(changes);
  if (setting !== adjusted && pendingAddress) writeAddress("replaceState");
  Object.assign(state, changes);
  if (setting === adjusted) pendingAddress ||= setTimeout(() => writeAddress("replaceState"), 350);
  else if (writeAddress("pushState")) adjusted = setting;
  onStateChange();
}

/** Calls `show` now, and after each change. @param {() => void} show */
export function followState(show) {
  onStateChange = show;
  addEventListener("popstate", readAddress);
  readAddress();
}
