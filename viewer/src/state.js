// What is shown. All of it is in the address after the #, by name, so a link also suits a later profile of the program.

const DEFAULTS = {
  view: "flame",
  metric: "",
  from: "",
  to: "",
  span: "",
  process: "",
  thread: "",
  isolate: "",
  state: "",
  class: "",
  label: "",
  search: "",
  inverted: "",
  guest: "",
  tiers: "",
  shares: "",
  sort: "",
  zoom: "",
  row: "",
  function: "",
  in: "",
  version: "",
  theme: "",
  folded: "",
};

/** @typedef {typeof DEFAULTS} State */

/** @type {State} */
export const state = { ...DEFAULTS };

const STATE_NAMES = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));
let onStateChange = () => {};
let pendingAddress = 0;

function readAddress() {
  clearTimeout(pendingAddress);
  pendingAddress = 0;
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of STATE_NAMES) state[name] = given.get(name) ?? DEFAULTS[name];
  onStateChange();
}

/** @param {"pushState" | "replaceState"} how */
function writeAddress(how) {
  clearTimeout(pendingAddress);
  pendingAddress = 0;
  const set = STATE_NAMES.filter((name) => state[name] !== DEFAULTS[name]);
  const hash = `#${new URLSearchParams(set.map((name) => [name, state[name]]))}`;
  if (hash !== (location.hash || "#")) history[how](null, "", hash);
}

/** A step that Back undoes. @param {Partial<State>} changes */
export function go(changes) {
  if (pendingAddress) writeAddress("replaceState");
  Object.assign(state, changes);
  writeAddress("pushState");
  onStateChange();
}

/** One of many small steps, as in typing. Browsers limit how often the address can change. @param {Partial<State>} changes */
export function adjust(changes) {
  Object.assign(state, changes);
  pendingAddress ||= setTimeout(() => writeAddress("replaceState"), 350);
  onStateChange();
}

/** @param {() => void} show */
export function followState(show) {
  onStateChange = show;
  addEventListener("hashchange", readAddress);
  readAddress();
}
