// The keys that work anywhere on the page. The dialog in page.html lists them for the user.

import { changeState, state } from "./model/state.js";
import { closeCode } from "./panes/code/code.js";
import { nextMetric } from "./panes/filters.js";
import { refresh, showKeys, toggleTheme, toggleTimeline } from "./panes/header.js";
import { stepRange } from "./panes/timeline/range.js";
import { toggleTimelineZoom } from "./panes/timeline/span.js";
import { VIEWS, focusView, goToMatch, openView, searchBox, startSearch, toggleSetting } from "./panes/toolbar.js";

function undoLastChoice() {
  if (state.search) changeState({ search: "" });
  else if (state.zoom && state.view === "flame") changeState({ zoom: "" });
  else if (state.function) closeCode();
  else changeState({ from: "", to: "", span: "" });
  focusView();
}

/** @type {Map<string, () => void>} */
const SHORTCUTS = new Map([
  ["/", startSearch],
  ["?", showKeys],
  ["d", toggleTheme],
  ["r", refresh],
  ["i", () => toggleSetting("inverted")],
  ["u", () => toggleSetting("runtime")],
  ["n", () => toggleSetting("guest")],
  ["t", () => toggleSetting("tiers")],
  ["f", toggleTimeline],
  ["m", nextMetric],
  ["z", toggleTimelineZoom],
  ["[", () => stepRange(-1)],
  ["]", () => stepRange(1)],
  ["Escape", undoLastChoice],
]);
for (const [index, view] of [...VIEWS.keys()].entries()) {
  SHORTCUTS.set(String(index + 1), () => {
    openView(view);
    focusView();
  });
}

/** @param {KeyboardEvent} event */
export function pressKey(event) {
  const isTyping =
    /** @type {HTMLElement} */ (event.target).matches("select, input:not([type=checkbox])") && event.key !== "Escape";
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  let action = isTyping ? undefined : SHORTCUTS.get(event.key);
  if (event.target === searchBox && event.key === "Enter") action = goToMatch;
  if (!action || isChord || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  action();
}
