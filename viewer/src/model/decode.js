// Decodes the parts of the profile that crates/export/src/html has embedded in the page.

import { byId } from "../util/dom.js";

/** Inflates the base 64 text of an element. @param {string} id */
export async function unpack(id) {
  const text = atob(byId(id).textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/** Reads columns of numbers by name. The header of columns.rs describes the encoding. @param {Uint8Array} bytes */
export function readColumns(bytes) {
  /** @type {Map<string, Float64Array>} */
  const columns = new Map();
  let at = 0;
  const next = () => {
    let [number, scale] = [0, 1];
    for (; bytes[at] >= 0x80; scale *= 0x80) number += (bytes[at++] - 0x80) * scale;
    return number + bytes[at++] * scale;
  };
  while (at < bytes.length) {
    const length = bytes[at++];
    const name = String.fromCharCode(...bytes.subarray(at, (at += length)));
    const column = new Float64Array(next());
    for (let index = 0, last = 0; index < column.length; index++) {
      const isNegative = bytes[at] & 1;
      const step = (next() - isNegative) / 2;
      column[index] = last += isNegative ? -step : step;
    }
    columns.set(name, column);
  }
  return columns;
}
