// A splitter is a bar beside a pane that resizes it, by dragging or by the arrow keys.

import { element } from "../util/dom.js";

const SPLITTER_STEP = 24;
const SMALLEST_PANE = 48;
/** A pane leaves at least this share of the window to the others. */
const SHARE_FOR_OTHERS = 0.3;

/** @param {HTMLElement} pane @param {"left" | "right" | "top" | "bottom"} side @param {() => void} redraw */
export function addSplitter(pane, side, redraw) {
  const isUpright = side === "left" || side === "right";
  const growth = side === "right" || side === "bottom" ? 1 : -1;
  const bar = element("div", {
    class: "splitter",
    role: "separator",
    tabindex: "0",
    "aria-label": `Resize ${pane.ariaLabel}`,
    "aria-orientation": isUpright ? "vertical" : "horizontal",
  });
  pane[growth > 0 ? "after" : "before"](bar);
  const sizeNow = () => (isUpright ? pane.offsetWidth : pane.offsetHeight);
  const resize = (/** @type {number} */ size) => {
    const most = (1 - SHARE_FOR_OTHERS) * (isUpright ? innerWidth : innerHeight);
    pane.style.setProperty("--size", `${Math.max(SMALLEST_PANE, Math.min(most, size))}px`);
    pane.classList.add("resized");
    redraw();
  };
  const position = (/** @type {PointerEvent} */ event) => growth * (isUpright ? event.clientX : event.clientY);
  bar.onpointerdown = (pressed) => {
    const offset = sizeNow() - position(pressed);
    bar.setPointerCapture(pressed.pointerId);
    bar.onpointermove = (moved) => resize(offset + position(moved));
    pressed.preventDefault();
  };
  bar.addEventListener("lostpointercapture", () => (bar.onpointermove = null));
  bar.onkeydown = (event) => {
    const [back, forward] = isUpright ? ["ArrowLeft", "ArrowRight"] : ["ArrowUp", "ArrowDown"];
    const direction = Number(event.key === forward) - Number(event.key === back);
    if (direction === 0 || event.altKey) return;
    event.preventDefault();
    resize(sizeNow() + growth * direction * SPLITTER_STEP);
  };
}
