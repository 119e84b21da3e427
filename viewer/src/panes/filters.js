// The row of filters: the metric, the menus that narrow the samples, and the range of time.

import { about, HOLDING, rows } from "../model/data.js";
import { chosenMetric, isOfHeap, processId, threadId } from "../model/selection.js";
import { changeState, state } from "../model/state.js";
import { byId, element } from "../util/dom.js";
import { quantity } from "../util/format.js";
import { parseTime } from "../util/time.js";
import { addResetButton, controlUpdaters } from "../widgets/controls.js";

/** @import { Tags } from "../model/data.js" */
/** @import { Setting } from "../model/state.js" */

/** @type {Setting[]} */
const FILTER_SETTINGS = [
  "program",
  "process",
  "thread",
  "isolate",
  "state",
  "wait",
  "class",
  "label",
  "from",
  "to",
  "span",
];
const MAX_OPTIONS = 2000;
const timeError = element("span", { id: "time-error", role: "alert" });

function addMetricMenu() {
  const menu = element("select", { id: "metric" }, ...about.metrics.map(({ name, title }) => new Option(title, name)));
  byId("filters").append(element("label", {}, "Metric", menu));
  menu.onchange = () => changeState({ metric: menu.value });
  controlUpdaters.push(() => (menu.value = chosenMetric().name));
}

export function nextMetric() {
  changeState({
    metric: about.metrics[(about.metrics.indexOf(chosenMetric()) + 1) % about.metrics.length]?.name ?? "",
  });
}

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
  menu.onchange = () => changeState({ [setting]: menu.value });
  controlUpdaters.push(() => {
    if (![...menu.options].some(({ value }) => value === state[setting]))
      menu.add(new Option(state[setting], state[setting]));
    Object.assign(menu, { value: state[setting], className: state[setting] ? "set" : "" });
    label.hidden = !state[setting] && (!hasChoice || (setting === "class" && !isOfHeap(chosenMetric())));
  });
}

/** @param {"from" | "to"} setting @param {string} title @param {number} placeholder */
function addTimeField(setting, title, placeholder) {
  const field = element("input", {
    id: setting,
    placeholder: String(Number(placeholder.toFixed(3))),
    title: "Time from the start, such as 1.5, 1500ms or 1:30",
  });
  byId("filters").append(element("label", {}, title, field));
  field.onchange = () => {
    const isBlank = field.value.trim() === "";
    let seconds = isBlank ? 0 : parseTime(field.value);
    if (setting === "from" && typeof seconds === "number" && seconds * 1e9 > about.duration)
      seconds = `The recording lasts only ${quantity(about.duration, "nanoseconds")}`;
    if (typeof seconds === "string") {
      timeError.textContent = seconds;
      field.ariaInvalid = "true";
      return;
    }
    const range = { from: state.from, to: state.to, [setting]: isBlank ? "" : String(seconds) };
    // The newer end wins over one that it has passed.
    if (parseFloat(range.from) > parseFloat(range.to)) range[setting === "from" ? "to" : "from"] = "";
    changeState(range);
  };
  controlUpdaters.push(() =>
    Object.assign(field, { value: state[setting], className: state[setting] ? "set" : "", ariaInvalid: null }),
  );
}

export function buildFilters() {
  addMetricMenu();
  const threads = [...new Set(rows.thread)]
    .sort((first, second) => first - second)
    .map((thread) => about.threads[thread]);
  /** @type {(id: string, name: string) => [string, string]} In a comparison, the id is the name. */
  const choice = (id, name) => [id, about.compared ? name : `${name} ${id}`];
  /** @type {Map<string, string[]>} The sampled programs of each process. Threads are numbered in order of time. */
  const programs = new Map();
  for (const thread of threads) {
    const names = programs.get(processId(thread)) ?? [];
    const name = about.compared ? thread.process : thread.title;
    if (names.at(-1) !== name) names.push(name);
    programs.set(processId(thread), names);
  }
  const processChoices = [...programs].map(([id, names]) => choice(id, names.join(" → ")));
  const threadChoices = threads.map((thread) => choice(threadId(thread), thread.name));
  const programChoices = threads.map(({ process }) => /** @type {[string, string]} */ ([process, process]));
  if (!about.compared) addFilter("program", "Program", programChoices);
  addFilter("process", "Process", processChoices);
  addFilter("thread", "Thread", threadChoices);

  /** @type {(textsOf: (tags: Tags) => string[]) => [string, string][]} */
  const tagChoices = (textsOf) => about.tags.flatMap(textsOf).map((text) => [text, text]);
  const isolates = tagChoices((tags) => [tags.isolate]);
  const states = tagChoices((tags) => [tags.state]);
  const classes = tagChoices((tags) => [tags.class]);
  const labels = tagChoices((tags) => (tags.labels.length > 0 ? tags.labels : [""]));
  addFilter("isolate", "Isolate", isolates);
  addFilter("state", "State", states);
  const waits = [...new Set(about.hasThreadStates ? rows.wait : [])].filter((wait) => wait !== HOLDING);
  addFilter(
    "wait",
    "Spent in",
    waits.map((wait) => [about.waits[wait], about.waits[wait]]),
  );
  addFilter("class", "Class", classes);
  addFilter("label", "Label", labels);

  if (!about.compared) {
    addTimeField("from", "From", 0);
    addTimeField("to", "To", about.duration / 1e9);
    byId("filters").append(timeError);
    controlUpdaters.push(() => (timeError.textContent = ""));
  }
  addResetButton("clear-filters", "Clear filters", byId("filters"), FILTER_SETTINGS);
}
