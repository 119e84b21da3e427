// Puts the page together, and shows it again whenever the state changes.

import { about } from "./data.js";
import { chosenCalls } from "./calls.js";
import { prepareCode, showCode } from "./code.js";
import { VIEWS, buildControls, focusView, showControls } from "./controls.js";
import { showFlame } from "./flame.js";
import { showGrid } from "./grid.js";
import { isDark, prefersDark } from "./paint.js";
import { followState, state } from "./state.js";
import { byId, element, quantity } from "./text.js";
import { showTimeline } from "./timeline.js";
import { AMOUNT } from "./weights.js";

function buildQuality() {
  const list = (/** @type {[string, string][]} */ pairs) =>
    element("dl", {}, ...pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]));
  const counters = Object.entries(about.counters).filter(([, total]) => total > 0);
  const unitOf = (/** @type {string} */ name) =>
    name.endsWith("_ns") ? "nanoseconds" : name.endsWith("_bytes") ? "bytes" : "count";
  byId("quality").append(
    element(
      "p",
      { class: "dim" },
      `This describes ${about.compared ? "both recordings together" : "the whole recording"}, whatever the filters.`,
    ),
    element("h2", {}, "Summary"),
    list(about.quality),
    element("h2", {}, "Notes"),
    ...(about.advice.length > 0
      ? about.advice.map((advice) => element("p", { class: "note" }, advice))
      : [element("p", {}, "Nothing fell short.")]),
    element("h2", {}, counters.length > 0 ? "Counters" : ""),
    list(counters.map(([name, total]) => [name, quantity(total, unitOf(name))])),
  );
}

function show() {
  if (!VIEWS.has(state.view)) state.view = "flame";
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  const isEmpty = state.view !== "quality" && chosenCalls().whole[AMOUNT] === 0;
  const shown = {
    timeline: !about.compared && !about.whyEmpty && !state.folded,
    "flame-view": state.view === "flame",
    grid: state.view !== "flame" && state.view !== "quality",
    quality: state.view === "quality",
    code: Boolean(state.function) && state.view !== "quality",
    empty: isEmpty,
  };
  for (const [id, isShown] of Object.entries(shown)) byId(id).hidden = !isShown;
  byId("empty").textContent = about.whyEmpty
    ? `There are no samples: ${about.whyEmpty}.`
    : "Nothing has this metric under these filters.";
  showControls();
  if (shown.timeline) showTimeline();
  if (shown.code) showCode();
  if (shown["flame-view"]) showFlame();
  if (shown.grid) showGrid();
}

buildControls();
buildQuality();
followState(show);
focusView();
addEventListener("resize", show);
requestAnimationFrame(prepareCode);
prefersDark.addEventListener("change", show);
document.body.dataset.ready = "true";
