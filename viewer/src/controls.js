// The heading, the filters, the tabs, the search and the keys.

import { about, rows } from "./data.js";
import { choosing, chosenCalls, found, idOf, styles } from "./calls.js";
import { changeIn, isDark } from "./paint.js";
import { adjust, go, state } from "./state.js";
import { byId, counted, element, percent, quantity, signed } from "./text.js";
import { magnify, stepRange } from "./timeline.js";
import { AMOUNT, chosenMetric, chosenWeights, isOfHeap, processId, threadId } from "./weights.js";

/** @typedef {keyof import("./state.js").State} Setting */

export const VIEWS = new Map([
  ["flame", "Flame graph"],
  ["top-down", "Top down"],
  ["bottom-up", "Bottom up"],
  ["functions", "Functions"],
  ["quality", "Quality"],
]);
const NO_FILTERS = {
  process: "",
  thread: "",
  isolate: "",
  state: "",
  class: "",
  label: "",
  from: "",
  to: "",
  span: "",
};
const MAX_OPTIONS = 2000;

/** Each brings a control into line with the state. @type {(() => void)[]} */
const updaters = [];
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));

/** @param {Setting} setting @param {string} title @param {[string, string][]} choices Values and texts. */
function addFilter(setting, title, choices) {
  const distinct = [...new Map(choices)]
    .filter(([value]) => value)
    .sort((first, second) => first[1].localeCompare(second[1], "en", { numeric: true }));
  const menu = element(
    "select",
    { id: `filter-${setting}` },
    new Option("All", ""),
    ...distinct.slice(0, MAX_OPTIONS).map(([value, text]) => new Option(text, value)),
  );
  const label = byId("filters").appendChild(element("label", {}, title, menu));
  const hasChoice = new Set(choices.map(([value]) => value)).size > 1;
  menu.onchange = () => go({ [setting]: menu.value });
  updaters.push(() => {
    if (![...menu.options].some(({ value }) => value === state[setting]))
      menu.add(new Option(state[setting], state[setting]));
    Object.assign(menu, { value: state[setting], className: state[setting] ? "set" : "" });
    label.hidden = !state[setting] && (!hasChoice || (setting === "class" && !isOfHeap(chosenMetric())));
  });
}

/** @param {"from" | "to"} setting @param {string} title @param {number} placeholder */
function addTime(setting, title, placeholder) {
  const field = element("input", {
    id: setting,
    inputmode: "decimal",
    placeholder: String(Number(placeholder.toFixed(3))),
    title: "Seconds from the start",
  });
  byId("filters").append(element("label", {}, title, field));
  field.onchange = () => {
    const range = { from: state.from, to: state.to };
    range[setting] = parseFloat(field.value) >= 0 ? String(parseFloat(field.value)) : "";
    // The newer end wins over one that it has passed.
    if (parseFloat(range.from) > parseFloat(range.to)) range[setting === "from" ? "to" : "from"] = "";
    go(range);
  };
  updaters.push(() => Object.assign(field, { value: state[setting], className: state[setting] ? "set" : "" }));
}

/** @param {Setting} setting */
function flip(setting) {
  go({ [setting]: state[setting] ? "" : "1", ...(setting === "shares" ? {} : { zoom: "", row: "" }) });
}

/** @param {Setting} setting @param {string} title @param {() => boolean} applies */
function addSwitch(setting, title, applies) {
  const box = element("input", { id: setting, type: "checkbox" });
  const label = byId("switches").appendChild(element("label", {}, box, title));
  box.onchange = () => flip(setting);
  updaters.push(
    () =>
      ([box.checked, label.hidden] = [
        Boolean(state[setting]),
        state.view === "quality" || !(applies() || (setting !== "inverted" && state[setting])),
      ]),
  );
}

/** @param {string} id @param {string} title @param {HTMLElement} parent @param {Partial<import("./state.js").State>} changes */
function addReset(id, title, parent, changes) {
  const button = parent.appendChild(element("button", { id }, title));
  button.onclick = () => go(changes);
  updaters.push(
    () =>
      (button.hidden =
        (id === "reset-zoom" && state.view !== "flame") ||
        Object.keys(changes).every((setting) => !state[/** @type {Setting} */ (setting)])),
  );
}

/** @param {string} view */
function openView(view) {
  go({ view, row: view === state.view ? state.row : "" });
}

export function focusView() {
  byId(state.view === "flame" ? "flame" : state.view === "quality" ? "quality" : "grid").focus();
}

function addTabs() {
  const names = [...VIEWS.keys()];
  names.forEach((view, index) => {
    const notes = view === "quality" && about.advice.length > 0 ? ` (${counted(about.advice.length, "note")})` : "";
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
    updaters.push(() =>
      Object.assign(tab, { ariaSelected: state.view === view, tabIndex: state.view === view ? 0 : -1 }),
    );
  });
}

function goToMatch() {
  const calls = chosenCalls();
  const match = found(calls, state.search);
  if (!match?.heaviestPath) return;
  const place =
    state.view === "top-down"
      ? { row: match.heaviestPath }
      : state.view === "flame"
        ? { zoom: match.heaviestPath, inverted: "" }
        : { row: idOf(calls.tree.names[match.heaviestName]) };
  go({ ...place, ...choosing(match.heaviestName, calls.tree) });
  focusView();
}

function undoOne() {
  if (state.search) go({ search: "" });
  else if (state.zoom && state.view === "flame") go({ zoom: "" });
  else if (state.function) go({ function: "", in: "", version: "" });
  else go({ from: "", to: "", span: "" });
  focusView();
}

function startSearch() {
  searchBox.focus();
  searchBox.select();
}

/** A reload that failed would lose the only copy of the profile that the user may have. */
async function refresh() {
  const answer = await fetch(`isolates${location.search}`).catch(() => null);
  if (answer && answer.status !== 409) location.reload();
  else byId("refresh").textContent = "Profiling has ended. Try again";
}

function nextMetric() {
  go({ metric: about.metrics[(about.metrics.indexOf(chosenMetric()) + 1) % about.metrics.length]?.name ?? "" });
}

/** @type {Map<string, () => void>} */
const KEYS = new Map([
  ["/", startSearch],
  ["?", () => /** @type {HTMLDialogElement} */ (byId("keys")).showModal()],
  ["d", () => go({ theme: isDark() ? "light" : "dark" })],
  ["r", () => about.isLive && refresh()],
  ["i", () => flip("inverted")],
  ["n", () => flip("guest")],
  ["t", () => flip("tiers")],
  ["f", () => go({ folded: state.folded ? "" : "1" })],
  ["m", nextMetric],
  ["z", magnify],
  ["[", () => stepRange(-1)],
  ["]", () => stepRange(1)],
  ["Escape", undoOne],
]);
[...VIEWS.keys()].forEach((view, index) =>
  KEYS.set(String(index + 1), () => {
    openView(view);
    focusView();
  }),
);

/** @param {KeyboardEvent} event */
function pressKey(event) {
  const isTyping =
    /** @type {HTMLElement} */ (event.target).matches("select, input:not([type=checkbox])") && event.key !== "Escape";
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  const action =
    event.target === searchBox && event.key === "Enter" ? goToMatch : isTyping ? undefined : KEYS.get(event.key);
  if (!action || isChord || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  action();
}

function summary() {
  const [calls, { title, unit }] = [chosenCalls(), chosenMetric()];
  if (about.compared) {
    const { before, after, growth, isReal } = changeIn(calls.whole, calls);
    return `${title}: ${quantity(before, unit)} → ${quantity(after, unit)} (${state.shares ? "scaled" : signed(growth, unit) + (isReal ? "" : ", within noise")})`;
  }
  const began = new Date(about.startUnixMs).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  const recorded = `${about.isLive ? "live, the last" : "recorded for"} ${quantity(about.duration, "nanoseconds")}, from ${began}`;
  const source = chosenMetric().name === "samples" ? "" : ` in ${counted(chosenWeights().sampleCount, "sample")}`;
  return `${title}: ${quantity(calls.whole[AMOUNT], unit)}${source} · ${recorded}`;
}

export function showControls() {
  for (const update of updaters) update();
  if (searchBox.value !== state.search) searchBox.value = state.search;
  const calls = chosenCalls();
  const match = found(calls, state.search);
  byId("matched").textContent = !match
    ? ""
    : match.amount > 0
      ? `${percent(match.amount, calls.whole[AMOUNT])} matches`
      : "No match";
  byId("summary").textContent = summary();
  byId("theme").textContent = isDark() ? "Light" : "Dark";
  byId("fold").textContent = state.folded ? "Show timeline" : "Hide timeline";
}

export function buildControls() {
  const title = about.compared ? `${about.compared[0]} → ${about.compared[1]}` : about.command || "Tickscope";
  Object.assign(byId("command"), { textContent: title, title });
  const metrics = element(
    "select",
    { id: "metric" },
    ...about.metrics.map(({ name, title }) => new Option(title, name)),
  );
  byId("filters").append(element("label", {}, "Metric", metrics));
  metrics.onchange = () => go({ metric: metrics.value });
  updaters.push(() => (metrics.value = chosenMetric().name));

  const threads = [...new Set(rows.thread)].map((thread) => about.threads[thread]);
  addFilter(
    "process",
    "Process",
    threads.map((thread) => [processId(thread), about.compared ? thread.process : `${thread.process} ${thread.pid}`]),
  );
  addFilter(
    "thread",
    "Thread",
    threads.map((thread) => [threadId(thread), about.compared ? thread.name : `${thread.name} ${thread.tid}`]),
  );
  for (const [setting, title] of /** @type {const} */ ([
    ["isolate", "Isolate"],
    ["state", "State"],
    ["class", "Class"],
  ])) {
    addFilter(
      setting,
      title,
      about.tags.map((tags) => [tags[setting], tags[setting]]),
    );
  }
  addFilter(
    "label",
    "Label",
    about.tags.flatMap(({ labels }) =>
      (labels.length > 0 ? labels : [""]).map((label) => /** @type {[string, string]} */ ([label, label])),
    ),
  );
  if (!about.compared) {
    addTime("from", "From", 0);
    addTime("to", "To", about.duration / 1e9);
  }
  addReset("clear-filters", "Clear filters", byId("filters"), NO_FILTERS);

  addTabs();
  addSwitch("inverted", "Invert", () => state.view === "flame");
  addSwitch("guest", "Hide native", () => styles.some(({ kind }) => kind === "guest" || kind === "collected"));
  addSwitch("tiers", "Split tiers", () => styles.some(({ tier }) => tier));
  addSwitch("shares", "As shares", () => about.compared !== null);
  addReset("reset-zoom", "Reset zoom", byId("switches"), { zoom: "" });
  searchBox.oninput = () => adjust({ search: searchBox.value });
  for (const [id, key] of [
    ["refresh", "r"],
    ["theme", "d"],
    ["fold", "f"],
    ["show-keys", "?"],
  ])
    byId(id).onclick = KEYS.get(key) ?? null;
  byId("refresh").hidden = !about.isLive;
  byId("fold").hidden = Boolean(about.compared || about.whyEmpty);
  addEventListener("keydown", pressKey);
}
