// The header: the command, a summary of what is shown, and the buttons for the page as a whole.

import { chosenCalls } from "../model/calls.js";
import { changeIn } from "../model/change.js";
import { about } from "../model/data.js";
import { chosenMetric, idleLeftOut, isOfHeap, isRuntimeFolded } from "../model/selection.js";
import { changeState, state } from "../model/state.js";
import { AMOUNT, chosenWeights } from "../model/weights.js";
import { byId } from "../util/dom.js";
import { counted, quantity, signed } from "../util/format.js";
import { isDark } from "../widgets/colours.js";

/** Asks the server first, because a reload that failed would lose what may be the user's only copy of the profile. */
export async function refresh() {
  if (!about.isLive) return;
  const answer = await fetch(`isolates${location.search}`).catch(() => null);
  if (answer && answer.status !== 409) location.reload();
  else byId("refresh").textContent = "Profiling has ended. Try again";
}

export function toggleTheme() {
  changeState({ theme: isDark() ? "light" : "dark" });
}

export function toggleTimeline() {
  changeState({ folded: state.folded ? "" : "1" });
}

export function showKeys() {
  /** @type {HTMLDialogElement} */ (byId("keys")).showModal();
}

function summaryText() {
  const calls = chosenCalls();
  const { title, unit } = chosenMetric();
  if (about.compared) {
    const { before, after, growth, isReal } = changeIn(calls.whole, calls);
    return `${title}: ${quantity(before, unit)} → ${quantity(after, unit)} (${state.shares ? "scaled" : signed(growth, unit) + (isReal ? "" : ", within noise")})`;
  }
  const began = new Date(about.startUnixMs).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  const recorded = `${about.isLive ? "live, the last" : "recorded for"} ${quantity(about.duration, "nanoseconds")}, from ${began}`;
  const source = chosenMetric().name === "samples" ? "" : ` in ${counted(chosenWeights().sampleCount, "sample")}`;
  return `${title}: ${quantity(calls.whole[AMOUNT], unit)}${source} · ${recorded}`;
}

/** The rule is that of a report's note, in crates/analysis. */
function thinnessNote() {
  const { deviation, sampleCount } = chosenWeights();
  const points = Math.min(100, Math.round((100 * deviation) / chosenCalls().whole[AMOUNT]));
  if (!(points > 10)) return "";
  const remedy = about.denserSampling[isOfHeap(chosenMetric()) ? "heap" : "time"];
  const samples = counted(Math.round(sampleCount), "sample");
  return `These figures rest on ${samples}, so a share can be off by ${points} points. Show more, record for longer, or ${remedy}.`;
}

export function buildHeader() {
  const title = about.compared ? `${about.compared[0]} → ${about.compared[1]}` : about.command || "Tickscope";
  Object.assign(byId("command"), { textContent: title, title });
  byId("refresh").onclick = refresh;
  byId("theme").onclick = toggleTheme;
  byId("fold").onclick = toggleTimeline;
  byId("show-keys").onclick = showKeys;
  byId("refresh").hidden = !about.isLive;
  byId("fold").hidden = Boolean(about.compared || about.whyEmpty);
}

export function showHeader() {
  const idle = idleLeftOut() > 0 ? ` · leaves out ${counted(idleLeftOut(), "idle thread")}` : "";
  byId("summary").textContent =
    summaryText() + idle + (isRuntimeFolded() ? " · the runtime's frames are folded into their callers" : "");
  const caveats = [about.filterNote, thinnessNote()].filter(Boolean).join(" ");
  Object.assign(byId("caveats"), { textContent: caveats, hidden: !caveats });
  byId("theme").textContent = isDark() ? "Light" : "Dark";
  byId("fold").textContent = state.folded ? "Show timeline" : "Hide timeline";
}
