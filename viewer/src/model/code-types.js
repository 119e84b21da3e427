// Numbers the profile's types of code. A type is a kind, such as native or guest, with a tier, and decides a colour.

import { KINDS, about, frames } from "./data.js";

/** @typedef {{kind: string, tier: string}} CodeType */

/** @type {CodeType[]} */
export const codeTypes = [{ kind: "mark", tier: "" }];
const codeTypeNumbers = new Map([[KINDS.indexOf("mark"), 0]]);
export const codeTypeOfFrame = frames.kind.map((kind, frame) => {
  const key = kind + KINDS.length * frames.tier[frame];
  if (!codeTypeNumbers.has(key))
    codeTypeNumbers.set(key, codeTypes.push({ kind: KINDS[kind], tier: about.texts[frames.tier[frame]] }) - 1);
  return codeTypeNumbers.get(key) ?? 0;
});

/** @param {number} codeType */
export function codeTypeName(codeType) {
  const { kind, tier } = codeTypes[codeType];
  return kind === "guest" ? tier || "guest" : kind === "mark" ? "unknown" : kind;
}
