"use strict";

/** @param {string} id */
const byId = (id) => /** @type {Element} */ (document.getElementById(id));

const boxes = Array.from(byId("frames").children, (element) => {
  /** @param {string} name */
  const number = (name) => Number(element.getAttribute(name));
  const start = number("data-start");
  const name = element.querySelector("text")?.textContent ?? "";
  return { element, name, start, end: start + number("data-total"), y: number("y") };
});
const heading = byId("details").textContent;

/** @param {(typeof boxes)[number]} focus */
function zoom(focus) {
  for (const { element, start, end, y } of boxes) {
    const [left, right] = [Math.max(start, focus.start), Math.min(end, focus.end)];
    const scale = 100 / (focus.end - focus.start);
    element.classList.toggle("hidden", left >= right);
    element.classList.toggle("above", y < focus.y);
    if (left < right) {
      element.setAttribute("x", `${(left - focus.start) * scale}%`);
      element.setAttribute("width", `${(right - left) * scale}%`);
    }
  }
  byId("reset").classList.toggle("hidden", focus === boxes[0]);
}

/** @param {string} text */
function search(text) {
  let [matched, coveredUntil] = [0, 0];
  // Boxes come parent first and left to right, so a match inside another is counted once.
  for (const { element, name, start, end } of boxes.slice(1)) {
    const matches = text !== "" && name.toLowerCase().includes(text.toLowerCase());
    element.classList.toggle("match", matches);
    if (matches && start >= coveredUntil) {
      [matched, coveredUntil] = [matched + end - start, end];
    }
  }
  byId("matched").textContent = text === "" ? "" : `${((100 * matched) / (boxes[0].end || 1)).toFixed(1)}% matched`;
}

const ask = () => search(prompt("Mark the functions whose names contain:") ?? "");

for (const box of boxes) {
  box.element.addEventListener("click", () => zoom(box));
  box.element.addEventListener("mouseenter", () => {
    byId("details").textContent = box.element.querySelector("title")?.textContent ?? "";
  });
}
byId("frames").addEventListener("mouseleave", () => (byId("details").textContent = heading));
byId("reset").addEventListener("click", () => zoom(boxes[0]));
byId("search").addEventListener("click", ask);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    zoom(boxes[0]);
    search("");
  } else if (event.key === "/") {
    event.preventDefault();
    ask();
  }
});
