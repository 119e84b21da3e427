// The span of time that the timeline covers: the whole recording, or a range that was zoomed to.

import { about } from "../../model/data.js";
import { changeState, state } from "../../model/state.js";

export function timelineSpan() {
  const [from, to] = state.span.split("-").map((seconds) => parseFloat(seconds) * 1e9);
  return from < to ? { from, length: to - from } : { from: 0, length: Math.max(about.duration, 1) };
}

/** A time in seconds, with no more figures than tell pixels apart. @param {number} time */
export function secondsText(time) {
  const decimals = Math.ceil(-Math.log10(timelineSpan().length / 1e9 / 2000));
  return String(Number((time / 1e9).toFixed(Math.min(9, Math.max(0, decimals)))));
}

function spanOfRange() {
  return `${state.from || 0}-${state.to || about.duration / 1e9}`;
}

export function canZoomToRange() {
  return Boolean(state.from || state.to) && state.span !== spanOfRange();
}

export function toggleTimelineZoom() {
  changeState({ span: canZoomToRange() ? spanOfRange() : "" });
}
