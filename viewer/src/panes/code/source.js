// Shows the chosen function's sampled lines of source, with a few lines around each.

import { about } from "../../model/data.js";
import { heaviestFirst } from "../../model/tallies.js";
import { element } from "../../util/dom.js";
import { fileName } from "../../util/format.js";
import { codeRow, codeTable, disassemblyPane, linkToLine, remarkRow, scrollToHottest, sourcePane } from "./table.js";

/** @import { Tallies } from "../../model/tallies.js" */

const CONTEXT_LINES = 6;

/** @param {Tallies} lines @param {number} whole */
export function showSource(lines, whole) {
  const files = heaviestFirst(lines).map(({ key: file, within }) => {
    const source = about.sources[file] ?? "";
    const near = [...within.keys()].flatMap((line) =>
      Array.from({ length: 2 * CONTEXT_LINES + 1 }, (_, step) => line - CONTEXT_LINES + step),
    );
    const shown = [...new Set(near)]
      .filter((line) => within.has(line) || (typeof source === "object" && line in source))
      .sort((first, second) => first - second);
    const made = shown.flatMap((line, index) => {
      const text = typeof source === "object" ? (source[line] ?? "") : "";
      const row = codeRow(
        within.get(line),
        whole,
        element("td", { class: "number dim" }, String(line)),
        element("td", {}, text),
      );
      linkToLine(row, file, line, disassemblyPane);
      if (within.has(line)) row.tabIndex = 0;
      return index > 0 && shown[index - 1] < line - 1 && typeof source === "object"
        ? [remarkRow("⋯", "dim"), row]
        : [row];
    });
    const why = typeof source === "string" ? element("p", {}, `The text is not shown. ${source}`) : "";
    return element(
      "div",
      {},
      element("h3", { title: about.texts[file] }, fileName(about.texts[file]) || "Source"),
      why,
      about.newerSources.includes(file)
        ? element("p", { class: "note" }, "This file is newer than the recording, so its lines may have moved.")
        : "",
      codeTable(made),
    );
  });
  sourcePane.replaceChildren(
    ...(files.length > 0
      ? files
      : [element("h3", {}, "Source"), element("p", {}, "The recording has no lines for this function.")]),
  );
  scrollToHottest(sourcePane, "tr[data-amount]");
}
