// The chosen range of time. It is drawn over the tracks, and set by dragging across them or by keys.

import { about } from "../../model/data.js";
import { chosenRange } from "../../model/selection.js";
import { changeState, state } from "../../model/state.js";
import { element } from "../../util/dom.js";
import { quantity } from "../../util/format.js";
import { hideTip, showTip } from "../../widgets/tooltip.js";
import { secondsText, timelineSpan } from "./span.js";

/** @import { TimeRange } from "../../model/selection.js" */

/** The layer over the tracks, which takes the pointer's events. */
export const rangeLayer = element("div", { id: "range" });
const rangeBox = rangeLayer.appendChild(element("div"));

/** @type {{x: number, rangeAt: (time: number) => TimeRange} | undefined} */
let drag;

export function isDragging() {
  return drag !== undefined;
}

/** @param {TimeRange} range */
export function drawRange({ from, to }) {
  const whole = timelineSpan();
  const [left, right] = [from, to].map((time) =>
    Math.max(0, Math.min(100, (100 * (time - whole.from)) / whole.length)),
  );
  rangeBox.hidden = from === -Infinity && to === Infinity;
  Object.assign(rangeBox.style, { left: `${left}%`, width: `${right - left}%` });
}

/** The chosen range moved by some time, but not out of the recording. @param {number} distance */
function shiftedRange(distance) {
  const from = Math.max(0, chosenRange().from);
  const to = Math.min(about.duration, chosenRange().to);
  const within = Math.max(-from, Math.min(about.duration - to, distance));
  return { from: from + within, to: to + within };
}

/** @param {TimeRange} range */
function chooseRange({ from, to }) {
  changeState({ from: from > 0 ? secondsText(from) : "", to: to < about.duration ? secondsText(to) : "" });
}

/**
 * Moves the range by half its length. With no range yet, it takes a tenth of the recording at one end.
 * @param {-1 | 1} direction
 */
export function stepRange(direction) {
  const { from, to } = shiftedRange(0);
  const edge = direction > 0 ? 0 : 0.9 * about.duration;
  chooseRange(
    state.from || state.to
      ? shiftedRange((direction * (to - from)) / 2)
      : { from: edge, to: edge + about.duration / 10 },
  );
}

/** @param {MouseEvent} event */
export function timeAt({ clientX }) {
  const { left, width } = rangeLayer.getBoundingClientRect();
  const { from, length } = timelineSpan();
  return from + length * Math.max(0, Math.min(1, (clientX - left) / width));
}

/**
 * A drag moves the edge that it begins on, moves the range that it begins in, or makes a new one.
 * @param {PointerEvent} event
 */
function beginDrag(event) {
  if (event.button !== 0) return;
  const pressed = timeAt(event);
  const { from, to } = shiftedRange(0);
  const { left, right } = rangeBox.getBoundingClientRect();
  const isAt = (/** @type {number} */ edge) => !rangeBox.hidden && Math.abs(event.clientX - edge) < 5;
  const anchor = isAt(left) ? to : isAt(right) ? from : pressed;
  const isMove = event.target === rangeBox && anchor === pressed;
  drag = {
    x: event.clientX,
    rangeAt: (time) =>
      isMove ? shiftedRange(time - pressed) : { from: Math.min(anchor, time), to: Math.max(anchor, time) },
  };
  rangeLayer.setPointerCapture(event.pointerId);
}

/** @param {PointerEvent} event */
function continueDrag(event) {
  if (!drag) return;
  const range = drag.rangeAt(timeAt(event));
  drawRange(range);
  const title = `${secondsText(range.from)} s to ${secondsText(range.to)} s`;
  showTip([title, quantity(range.to - range.from, "nanoseconds")], event);
}

/** A click that does not move clears the range. @param {PointerEvent} event */
function endDrag(event) {
  if (drag) chooseRange(Math.abs(event.clientX - drag.x) < 3 ? { from: 0, to: Infinity } : drag.rangeAt(timeAt(event)));
  drag = undefined;
  hideTip();
}

rangeLayer.addEventListener("pointerdown", beginDrag);
rangeLayer.addEventListener("pointermove", continueDrag);
rangeLayer.addEventListener("pointerup", endDrag);
rangeLayer.addEventListener("pointercancel", () => {
  drag = undefined;
  drawRange(chosenRange());
});
