// Puts the page together, and shows it again whenever the state changes.

import { chosenCalls } from "./model/calls.js";
import { about } from "./model/data.js";
import { followState, state } from "./model/state.js";
import { AMOUNT } from "./model/weights.js";
import { prepareCode, showCode } from "./panes/code/code.js";
import { buildFilters } from "./panes/filters.js";
import { showFlame } from "./panes/flame/flame.js";
import { showGrid } from "./panes/grid/grid.js";
import { buildHeader, showHeader } from "./panes/header.js";
import { hotLines, showHotLines } from "./panes/hot-lines.js";
import { showLegend } from "./panes/legend.js";
import { showMemory } from "./panes/memory.js";
import { showPrograms } from "./panes/programs.js";
import { buildQuality } from "./panes/quality.js";
import { showTimeline } from "./panes/timeline/timeline.js";
import { VIEWS, buildToolbar, focusView, showSearch, showsStacks } from "./panes/toolbar.js";
import { pressKey } from "./shortcuts.js";
import { byId } from "./util/dom.js";
import { isDark, prefersDark } from "./widgets/colours.js";
import { updateControls } from "./widgets/controls.js";
import { addSplitter } from "./widgets/splitter.js";

function show() {
  if (!VIEWS.has(state.view)) state.view = "flame";
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  const isEmpty = showsStacks() && chosenCalls().whole[AMOUNT] === 0;
  const shown = {
    timeline: !about.compared && !about.whyEmpty && !state.folded,
    "flame-view": state.view === "flame",
    grid: state.view !== "flame" && showsStacks(),
    quality: state.view === "quality",
    memory: state.view === "memory",
    programs: state.view === "programs",
    footer: showsStacks(),
    focused: state.view === "flame",
    above: false, // The flame graph shows it when it is scrolled.
    hot: !state.function && showsStacks() && hotLines().length > 0,
    code: Boolean(state.function) && showsStacks(),
    empty: isEmpty,
  };
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  byId("empty").textContent = about.whyEmpty
    ? `There are no samples: ${about.whyEmpty}.`
    : "Nothing has this metric under these filters.";
  updateControls();
  showSearch();
  showHeader();
  if (shown.timeline) showTimeline();
  if (shown.footer) showLegend();
  if (shown.hot) showHotLines();
  if (shown.code) showCode();
  if (shown["flame-view"]) showFlame();
  if (shown.grid) showGrid();
  if (shown.memory) showMemory();
  if (shown.programs) showPrograms();
}

buildHeader();
buildFilters();
buildToolbar();
buildQuality();
addSplitter(byId("track-list"), "bottom", show);
addSplitter(byId("code"), "top", show);
addSplitter(byId("neighbours"), "right", show);
addSplitter(byId("assembly"), "left", show);
addEventListener("keydown", pressKey);
followState(show);
focusView();
addEventListener("resize", show);
requestAnimationFrame(prepareCode);
prefersDark.addEventListener("change", show);
document.body.dataset.ready = "true";
