// The flame graph. Only frames that are wide enough to see are ever made, and only levels in sight are drawn.

import { bottomUp, followPath, heaviestBelow, pathOf, topDown } from "../../model/branches.js";
import { chosenCalls } from "../../model/calls.js";
import { searchCalls } from "../../model/search.js";
import { changeState, state } from "../../model/state.js";
import { stateForFunction } from "../../model/tree.js";
import { AMOUNT } from "../../model/weights.js";
import { byId } from "../../util/dom.js";
import { counted } from "../../util/format.js";
import { memoize } from "../../util/memoize.js";
import { clearCanvas } from "../../widgets/canvas.js";
import { colourOf, isDark, matchColour } from "../../widgets/colours.js";
import { describeFunction } from "../../widgets/describe.js";
import { hideTip, showTip } from "../../widgets/tooltip.js";

/** @import { Branch } from "../../model/branches.js" */

/** @typedef {{branch: Branch, x: number, width: number}} Box */

const LEVEL_HEIGHT = 19;
const MIN_BOX_WIDTH = 0.75;
const flameView = byId("flame");
const [flameCanvas, flameSpacer] = /** @type {[HTMLCanvasElement, HTMLElement]} */ ([...flameView.children]);

/** The frame that the keys act on. @type {Branch | undefined} */
let focusedBranch;
/** Whether the keys have moved the focus since the last click. Only then is it outlined. */
let isUsingKeys = false;
/** @type {string | undefined} */
let lastZoom;

/** The branch at a path. The focus moves there whenever the root or the path changes. */
const zoomedBranch = memoize(
  (/** @type {Branch} */ root, /** @type {string} */ path) =>
    (focusedBranch = followPath(root, path, chosenCalls().tree)),
);

/** The boxes of each level, from the left. */
const layOutFlame = memoize((/** @type {Branch} */ zoomed, /** @type {number} */ width) => {
  /** @type {Box[][]} */
  const levels = [];
  for (let /** @type {Branch | null} */ branch = zoomed; branch; branch = branch.parent)
    levels.push([{ branch, x: 0, width }]);
  levels.reverse();
  const scale = width / zoomed.total[AMOUNT];
  for (let level = levels[zoomed.depth]; level.length > 0; ) {
    /** @type {Box[]} */
    const below = [];
    for (let { branch, x } of level) {
      for (const child of branch.children()) {
        const width = scale * child.total[AMOUNT];
        if (width < MIN_BOX_WIDTH) break;
        below.push({ branch: child, x, width });
        x += width;
      }
    }
    if (below.length > 0) levels.push(below);
    level = below;
  }
  return levels;
});

function flameScene() {
  const calls = chosenCalls();
  const zoomed = zoomedBranch((state.inverted ? bottomUp : topDown)(calls), state.zoom);
  return { calls, zoomed, levels: layOutFlame(zoomed, Math.max(flameView.clientWidth - 4, 1)) };
}

/** @param {CanvasRenderingContext2D} context @param {string} name @param {number} room */
function truncateToFit(context, name, room) {
  let text = name.slice(0, room / 3);
  for (let width; text && (width = context.measureText(text === name ? text : `${text}…`).width) > room; ) {
    text = text.slice(0, Math.min(text.length - 1, (text.length * room) / width));
  }
  return text === name ? text : text.length < 2 ? "" : `${text}…`;
}

function drawFlame() {
  if (state.view !== "flame") return;
  const { calls, zoomed, levels } = flameScene();
  const width = flameView.clientWidth;
  const height = flameView.clientHeight;
  const top = flameView.scrollTop;
  Object.assign(flameCanvas.style, { width: `${width}px`, height: `${height}px` });
  const context = clearCanvas(flameCanvas, width, height);
  const matches = searchCalls(calls, state.search)?.matches;
  const textColour = isDark() ? "#f4f5f7" : "#15171b";
  Object.assign(context, {
    font: "12px system-ui, sans-serif",
    textBaseline: "middle",
    strokeStyle: textColour,
    lineWidth: 2,
  });
  for (
    let depth = Math.floor(top / LEVEL_HEIGHT);
    depth < levels.length && depth * LEVEL_HEIGHT < top + height;
    depth++
  ) {
    const y = depth * LEVEL_HEIGHT - top;
    for (const { branch, x, width } of levels[depth]) {
      const isMatch = matches?.[branch.name];
      context.globalAlpha = isMatch ? 1 : matches ? 0.4 : depth < zoomed.depth ? 0.55 : 1;
      context.fillStyle = isMatch ? matchColour() : colourOf(branch, calls);
      context.fillRect(x, y, width - Math.min(1, width / 4), LEVEL_HEIGHT - 1);
      context.globalAlpha = Math.min(1, context.globalAlpha + 0.3);
      context.fillStyle = textColour;
      if (width > 24)
        context.fillText(
          truncateToFit(context, calls.tree.names[branch.name].name, width - 8),
          x + 4,
          y + LEVEL_HEIGHT / 2,
        );
      if (branch === focusedBranch && isUsingKeys && flameView.matches(":focus"))
        context.strokeRect(x + 1, y + 1, Math.max(width - 3, 1), LEVEL_HEIGHT - 3);
    }
  }
  const above = Math.ceil(top / LEVEL_HEIGHT);
  Object.assign(byId("above"), { hidden: above === 0, textContent: `↑ ${counted(above, "more level")}` });
  byId("focused").textContent = describeFunction(focusedBranch ?? zoomed, calls)
    .filter(Boolean)
    .join(" · ");
}

export function showFlame() {
  const { zoomed, levels } = flameScene();
  flameSpacer.style.height = `${Math.max(0, levels.length * LEVEL_HEIGHT - flameView.clientHeight)}px`;
  flameCanvas.style.height = `${flameView.clientHeight}px`;
  if (lastZoom !== state.inverted + state.zoom) {
    // A runtime's start-up makes a long trunk that tells nothing, so the graph opens where it first branches.
    const trunkEnd = state.zoom || state.inverted ? 0 : heaviestBelow(zoomed, 0.8).depth;
    const inSight = Math.floor(flameView.clientHeight / LEVEL_HEIGHT);
    flameView.scrollTop = Math.max(zoomed.depth - 3, trunkEnd - Math.floor(inSight / 2)) * LEVEL_HEIGHT;
  }
  lastZoom = state.inverted + state.zoom;
  drawFlame();
}

/** @param {MouseEvent} event */
function branchAt({ offsetX, offsetY }) {
  const level = flameScene().levels[Math.floor((offsetY + flameView.scrollTop) / LEVEL_HEIGHT)];
  return level?.find(({ x, width }) => x <= offsetX && offsetX < x + width)?.branch;
}

/** @param {Branch} branch */
function zoomTo(branch) {
  const { tree } = chosenCalls();
  focusedBranch = branch;
  changeState({ zoom: pathOf(branch, tree), ...stateForFunction(branch.name, tree) });
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const { calls, zoomed, levels } = flameScene();
  const firstInSight = levels[Math.ceil(flameView.scrollTop / LEVEL_HEIGHT)]?.[0].branch;
  const at = !isUsingKeys && !state.zoom && firstInSight ? firstInSight : (focusedBranch ?? zoomed);
  const level = levels[at.depth] ?? [];
  const index = level.findIndex(({ branch }) => branch === at);
  const moves = new Map([
    ["ArrowUp", at.parent],
    ["ArrowDown", levels[at.depth + 1]?.find(({ branch }) => branch.parent === at)?.branch],
    ["ArrowLeft", level[index - 1]?.branch],
    ["ArrowRight", level[index + 1]?.branch],
  ]);
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" || event.key === " ") zoomTo(at);
  else if (event.key === "Backspace") changeState({ zoom: pathOf(zoomed.parent ?? zoomed, calls.tree) });
  else if (moves.has(event.key)) {
    focusedBranch = moves.get(event.key) ?? at;
    isUsingKeys = true;
    const y = focusedBranch.depth * LEVEL_HEIGHT;
    flameView.scrollTop = Math.min(y, Math.max(flameView.scrollTop, y + LEVEL_HEIGHT - flameView.clientHeight));
    drawFlame();
  } else return;
  event.preventDefault();
}

byId("above").onclick = () => flameView.scrollTo(0, 0);
flameView.addEventListener("keydown", moveFocus);
for (const kind of ["scroll", "focus", "blur"]) flameView.addEventListener(kind, drawFlame);
flameCanvas.addEventListener("mouseleave", hideTip);
flameCanvas.addEventListener("mousemove", (event) => {
  const branch = branchAt(event);
  flameCanvas.style.cursor = branch ? "pointer" : "";
  if (branch) showTip(describeFunction(branch, chosenCalls()), event);
  else hideTip();
});
flameCanvas.addEventListener("click", (event) => {
  const branch = branchAt(event);
  isUsingKeys = false;
  hideTip();
  if (branch) zoomTo(branch);
});
