// Shows the tooltip beside the pointer.

import { byId, element } from "../util/dom.js";

/** @param {string[]} lines The first is the title. @param {MouseEvent} event */
export function showTip([title, ...lines], event) {
  const tip = byId("tip");
  tip.hidden = false;
  const cut = title.length > 400 ? `${title.slice(0, 400)}…` : title;
  tip.replaceChildren(element("b", {}, cut), ...lines.filter(Boolean).map((line) => element("div", {}, line)));
  const within = (/** @type {number} */ at, /** @type {number} */ size, /** @type {number} */ room) =>
    `${at + 14 + size < room ? at + 14 : Math.max(0, at - 10 - size)}px`;
  // At the left edge it has room for its full width, which is measured next.
  tip.style.left = "0";
  tip.style.top = within(event.clientY, tip.offsetHeight, innerHeight);
  tip.style.left = within(event.clientX, tip.offsetWidth, innerWidth);
}

export function hideTip() {
  byId("tip").hidden = true;
}
