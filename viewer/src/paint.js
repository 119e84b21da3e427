// Colours, legends, canvases and the tooltip.

import { about } from "./data.js";
import { flat, placeOf, styles } from "./calls.js";
import { state } from "./state.js";
import { byId, element, hashOf, percent, quantity, signed } from "./text.js";
import { AMOUNT, changeOf, chosenMetric } from "./weights.js";

/** @typedef {import("./calls.js").Calls} Calls */
/** @typedef {import("./calls.js").Weighed} Weighed */

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return state.theme ? state.theme === "dark" : prefersDark.matches;
}

/** Text can be read on all of these. @param {number} hue @param {number} chroma @param {number} [shade] From -1 to 1. */
export function tint(hue, chroma, shade = 0) {
  return `oklch(${(isDark() ? 0.47 : 0.83) + 0.03 * shade} ${chroma * (isDark() ? 0.85 : 1)} ${hue})`;
}

/** For marks that have no text on them. @param {number} hue @param {number} chroma */
export function ink(hue, chroma) {
  return `oklch(${isDark() ? 0.66 : 0.72} ${1.2 * chroma} ${hue})`;
}

/** From blue to green as code gets faster. @type {Record<string, number>} */
const TIER_HUES = {
  interpreted: 250,
  baseline: 205,
  C1: 205,
  liftoff: 205,
  maglev: 175,
  optimized: 145,
  C2: 145,
  turbofan: 145,
  builtin: 295,
  "native wrapper": 100,
};
const OTHER_HUES = [145, 190, 115, 220, 165, 275];
const tierNames = [...new Set(styles.filter(({ kind }) => kind === "guest").map(({ tier }) => tier))];
const spareHues = OTHER_HUES.filter(
  (hue) => !tierNames.some((tier) => Object.hasOwn(TIER_HUES, tier) && TIER_HUES[tier] === hue),
);
const otherTiers = tierNames.filter((tier) => !Object.hasOwn(TIER_HUES, tier));

/** Each style's hue and chroma. @type {[number, number][]} */
export const STYLE_COLOURS = styles.map(({ kind, tier }) => {
  if (kind !== "guest") return kind === "native" ? [65, 0.11] : kind === "collected" ? [5, 0.06] : [260, 0.01];
  if (Object.hasOwn(TIER_HUES, tier)) return [TIER_HUES[tier], tier === "builtin" ? 0.06 : 0.11];
  return [spareHues[otherTiers.indexOf(tier) % spareHues.length], 0.11];
});

/** @param {number} style */
export function styleName(style) {
  const { kind, tier } = styles[style];
  return kind === "guest" ? tier || "guest" : kind === "mark" ? "unknown" : kind;
}

const [GREW, SHRANK] = [25, 255];

/** @param {number[]} measures @param {Calls} calls */
export function changeIn(measures, calls) {
  return changeOf(measures, flat(calls).length);
}

/** @param {Weighed} weighed @param {Calls} calls */
export function colourOf({ name, style, total }, calls) {
  if (about.compared) {
    const { growth, isReal } = changeIn(total, calls);
    return isReal
      ? tint(growth > 0 ? GREW : SHRANK, 0.04 + 0.11 * Math.sqrt(Math.abs(growth) / total[AMOUNT]), -0.5)
      : tint(0, 0, isDark() ? -3 : 2);
  }
  const [[hue, chroma], named] = [STYLE_COLOURS[style], calls.tree.names[name]];
  const byModule = styles[style].kind === "native" ? 6 * ((hashOf(named.place) % 5) - 2) : 0;
  return tint(hue + byModule, chroma, (hashOf(named.name) % 5) / 2 - 1);
}

/** @param {string} colour */
export function swatch(colour) {
  const made = element("span", { class: "swatch" });
  made.style.background = colour;
  return made;
}

/** @param {Calls} calls */
export function legendOf(calls) {
  if (about.compared) {
    const entries = [
      [tint(GREW, 0.12), "grew"],
      [tint(SHRANK, 0.12), "shrank"],
      [tint(0, 0), "within noise"],
    ];
    return [
      ...entries.map(([colour, text]) => element("span", {}, swatch(colour), text)),
      element("span", {}, "A width is before plus after"),
    ];
  }
  /** @type {Map<string, {style: number, amount: number}>} */
  const kinds = new Map();
  calls.styleAmounts.forEach((amount, style) => {
    const isShown = amount > 0 || (amount === 0 && style !== 0);
    if (isShown) kinds.set(styleName(style), { style, amount: amount + (kinds.get(styleName(style))?.amount ?? 0) });
  });
  const entries = [...kinds]
    .sort((first, second) => second[1].amount - first[1].amount)
    .map(([name, { style, amount }]) =>
      element(
        "span",
        { title: "Its share at the leaf" },
        swatch(tint(...STYLE_COLOURS[style])),
        `${name} ${percent(amount, calls.whole[AMOUNT])}`,
      ),
    );
  return [element("span", {}, "Self:"), ...entries];
}

/** Its name, where it is, and then its amounts. @param {Weighed} weighed @param {Calls} calls */
export function describe(weighed, calls) {
  const { unit } = chosenMetric();
  const amounts = (/** @type {number[]} */ measures) => {
    if (!about.compared)
      return `${quantity(measures[AMOUNT], unit)} (${percent(measures[AMOUNT], calls.whole[AMOUNT])})`;
    const { before, after, growth, isReal } = changeIn(measures, calls);
    return `${quantity(before, unit)} → ${quantity(after, unit)} (${signed(growth, unit)}${isReal ? "" : ", within noise"})`;
  };
  const own = weighed.own[AMOUNT] > 0 ? [`Self ${amounts(weighed.own)}`] : [];
  return [calls.tree.names[weighed.name].name, placeOf(weighed, calls.tree), `Total ${amounts(weighed.total)}`, ...own];
}

/** With no lines it goes away. @param {string[]} lines @param {MouseEvent} [event] */
export function showTip([title, ...lines], event) {
  const tip = byId("tip");
  tip.hidden = !event || title === undefined;
  if (!event || tip.hidden) return;
  const cut = title.length > 400 ? `${title.slice(0, 400)}…` : title;
  tip.replaceChildren(element("b", {}, cut), ...lines.filter(Boolean).map((line) => element("div", {}, line)));
  const within = (/** @type {number} */ at, /** @type {number} */ size, /** @type {number} */ room) =>
    `${at + 14 + size < room ? at + 14 : Math.max(0, at - 10 - size)}px`;
  tip.style.left = "0";
  tip.style.top = within(event.clientY, tip.offsetHeight, innerHeight);
  tip.style.left = within(event.clientX, tip.offsetWidth, innerWidth);
}

/** Clears it, for drawing in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function drawingOn(canvas, width, height) {
  [canvas.width, canvas.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}
