// Finds the lines of the user's own code that cost most, with all the library code that they call.

import { memoize } from "../util/memoize.js";
import { about, frames, functions, nodes } from "./data.js";

/** @import { Tree } from "./tree.js" */

const DEPENDENCY_FILE = /(^|\/)(site-packages|dist-packages|node_modules|vendor|gems|\.cargo|\.rustup|pkg\/mod)\//;
/** Users keep code in such places too. It is theirs if they have let the page show it. */
const SYSTEM_FILE =
  /^(<|node:|dart:|\/usr\/(include|lib|share|local\/(go|include|lib))\/|\/rustc\/)|(^|\/)(go\/src|lib\/(python|ruby|perl)[\d.t]*)\//;
const LIBRARY_MODULE =
  /^(ld-linux|lib(c|m|pthread|stdc\+\+|gcc_s|jvm)\.so|(lib)?(python|node|ruby|php|perl|lua|luajit|dart)([\d.-]|$))/;
const LIBRARY_FUNCTION = /^(java|javax|jdk|sun|runtime)[./]/;

/** @param {number} file */
function isOfLibrary(file) {
  const path = about.texts[file];
  return DEPENDENCY_FILE.test(path) || (SYSTEM_FILE.test(path) && typeof about.sources[file] !== "object");
}

/** For each node, the innermost frame of its stack that is the user's, or -1. */
const ownFrameOfNode = memoize((/** @type {Tree} */ { nameOfFrame }) => {
  const isLibraryFile = new Map([...new Set(frames.file)].map((file) => [file, isOfLibrary(file)]));
  const isLibrary = functions.name.map((name, called) =>
    Number(LIBRARY_FUNCTION.test(about.texts[name]) || LIBRARY_MODULE.test(about.texts[functions.module[called]])),
  );
  const isOwn = frames.line.map((line, frame) =>
    Number(
      line > 0 &&
        nameOfFrame[frame] >= 0 &&
        !isLibrary[frames.function[frame]] &&
        !isLibraryFile.get(frames.file[frame]),
    ),
  );
  const ownFrames = new Int32Array(nodes.frame.length).fill(-1);
  for (let node = 1; node < ownFrames.length; node++)
    ownFrames[node] = isOwn[nodes.frame[node]] ? nodes.frame[node] : ownFrames[nodes.parent[node]];
  return ownFrames;
});

/** Heaviest first. Each has one of the frames that are on the line. */
export const ownLines = memoize(
  (/** @type {Tree} */ tree, /** @type {Float64Array} */ byRow, /** @type {Int32Array} */ leaves) => {
    const ownFrames = ownFrameOfNode(tree);
    const byFrame = new Float64Array(frames.line.length);
    for (let row = 0; row < byRow.length; row++)
      if (ownFrames[leaves[row]] >= 0) byFrame[ownFrames[leaves[row]]] += byRow[row];
    /** @type {Map<string, {frame: number, amount: number}>} */
    const lines = new Map();
    for (let frame = 0; frame < byFrame.length; frame++) {
      if (byFrame[frame] === 0) continue;
      const key = `${tree.nameOfFrame[frame]} ${frames.file[frame]} ${frames.line[frame]}`;
      lines.set(key, { frame, amount: byFrame[frame] + (lines.get(key)?.amount ?? 0) });
    }
    return [...lines.values()].sort((first, second) => second.amount - first.amount);
  },
);
