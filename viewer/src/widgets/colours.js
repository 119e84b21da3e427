// Chooses the colours of functions and of types of code, for the light and the dark theme.

import { changeIn } from "../model/change.js";
import { codeTypes } from "../model/code-types.js";
import { about } from "../model/data.js";
import { state } from "../model/state.js";
import { AMOUNT } from "../model/weights.js";
import { element } from "../util/dom.js";
import { hashOf } from "../util/hash.js";

/** @import { Calls, Weighed } from "../model/calls.js" */

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return state.theme ? state.theme === "dark" : prefersDark.matches;
}

/**
 * A colour that text can be read on.
 * @param {number} hue @param {number} chroma @param {number} [shade] From -1 to 1.
 */
export function fillColour(hue, chroma, shade = 0) {
  return `oklch(${(isDark() ? 0.47 : 0.83) + 0.03 * shade} ${chroma * (isDark() ? 0.85 : 1)} ${hue})`;
}

/** The colour of a frame that the search finds. */
export function matchColour() {
  return fillColour(320, 0.17, -1);
}

/** A stronger colour, for marks that have no text on them. @param {number} hue @param {number} chroma */
export function markColour(hue, chroma) {
  return `oklch(${isDark() ? 0.66 : 0.72} ${1.2 * chroma} ${hue})`;
}

/** The hues go from blue to green as code gets faster. @type {Record<string, number>} */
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
const tierNames = [...new Set(codeTypes.filter(({ kind }) => kind === "guest").map(({ tier }) => tier))];
const spareHues = OTHER_HUES.filter(
  (hue) => !tierNames.some((tier) => Object.hasOwn(TIER_HUES, tier) && TIER_HUES[tier] === hue),
);
const otherTiers = tierNames.filter((tier) => !Object.hasOwn(TIER_HUES, tier));

/** The hue and chroma of each type of code. @type {[number, number][]} */
export const CODE_TYPE_COLOURS = codeTypes.map(({ kind, tier }) => {
  if (kind !== "guest") return kind === "native" ? [65, 0.11] : kind === "collected" ? [5, 0.06] : [260, 0.01];
  if (Object.hasOwn(TIER_HUES, tier)) return [TIER_HUES[tier], tier === "builtin" ? 0.06 : 0.11];
  return [spareHues[otherTiers.indexOf(tier) % spareHues.length], 0.11];
});

export const [GREW_HUE, SHRANK_HUE] = [25, 255];

/** @param {Weighed} weighed @param {Calls} calls */
export function colourOf({ name, codeType, total }, calls) {
  if (about.compared) {
    const { growth, isReal } = changeIn(total, calls);
    return isReal
      ? fillColour(growth > 0 ? GREW_HUE : SHRANK_HUE, 0.04 + 0.11 * Math.sqrt(Math.abs(growth) / total[AMOUNT]), -0.5)
      : fillColour(0, 0, isDark() ? -3 : 2);
  }
  const [hue, chroma] = CODE_TYPE_COLOURS[codeType];
  const named = calls.tree.names[name];
  const byModule = codeTypes[codeType].kind === "native" ? 6 * ((hashOf(named.place) % 5) - 2) : 0;
  return fillColour(hue + byModule, chroma, (hashOf(named.name) % 5) / 2 - 1);
}

/** A small square of a colour, for legends and rows. @param {string} colour */
export function swatch(colour) {
  const made = element("span", { class: "swatch" });
  made.style.background = colour;
  return made;
}
