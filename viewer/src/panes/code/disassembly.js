// Shows the instructions of one compiled version of the chosen function, and a menu of the versions.

import { about } from "../../model/data.js";
import { chosenMetric } from "../../model/selection.js";
import { changeState, state } from "../../model/state.js";
import { heaviestFirst } from "../../model/tallies.js";
import { element } from "../../util/dom.js";
import { fileName, percent } from "../../util/format.js";
import { codeRow, codeTable, disassemblyPane, linkToLine, remarkRow, scrollToHottest, sourcePane } from "./table.js";

/** @import { Listing } from "../../model/data.js" */
/** @import { Tallies, Tally } from "../../model/tallies.js" */

/** A jump's target as an offset, which is what rows are labelled with. @param {string} text @param {string} start */
function jumpOffset(text, start) {
  const address = /^j\w+ .*?\b(0x[\da-f]+)$/.exec(text)?.[1];
  const offset = address ? BigInt(address) - BigInt(start) : -1;
  return offset >= 0 && offset < 1 << 24 ? `+${offset.toString(16)}` : "";
}

/** @param {Listing} listing @param {Map<number, Tally>} within @param {number} whole */
function instructionRows({ instructions, missing, start }, within, whole) {
  const sampled = [...within].sort((first, second) => first[0] - second[0]);
  let [next, lastEnd, lastLine] = [0, 0, ""];
  return instructions.flatMap(([offset, length, text, target, file, line, inlined, loops]) => {
    const sum = { own: 0, total: 0, ticks: 0 };
    for (; next < sampled.length && sampled[next][0] < offset + length; next++) {
      for (const part of /** @type {const} */ (["own", "total", "ticks"])) sum[part] += sampled[next][1][part];
    }
    const source = about.sources[file];
    const words = [
      `${fileName(about.texts[file])}:${line}`,
      inlined ? `in ${about.texts[inlined]}` : "",
      typeof source === "object" ? source[line]?.trim() : "",
    ];
    const made = [
      ...(offset > lastEnd && !missing ? [remarkRow("⋯", "dim")] : []),
      ...(line > 0 && `${file}:${line}` !== lastLine ? [remarkRow(words.filter(Boolean).join("  "))] : []),
      codeRow(
        sum,
        whole,
        element("td", { class: "number dim" }, `+${offset.toString(16)}`),
        element("td", { class: "loops", title: "Loops" }, "│".repeat(Math.min(loops, 6))),
        element(
          "td",
          {},
          text,
          element("span", { class: "remark" }, `  ${target || jumpOffset(text, start)}`.trimEnd()),
        ),
      ),
    ];
    if (line > 0) {
      lastLine = `${file}:${line}`;
      linkToLine(made[made.length - 1], file, line, sourcePane);
    }
    lastEnd = offset + length;
    return made;
  });
}

/** @param {Tallies} instructions @param {number} whole @param {(number: number) => Listing} listingOf */
export function showDisassembly(instructions, whole, listingOf) {
  const versions = heaviestFirst(instructions)
    .slice(0, 100)
    .map((version) => ({ ...version, listing: listingOf(version.key) }));
  const chosen = versions[Number(state.version)] ?? versions[0];
  const title = element("h3", {}, "Disassembly");
  if (!chosen)
    return disassemblyPane.replaceChildren(
      title,
      element("p", {}, "The page has no machine code for this function, as for one that was only interpreted."),
    );
  const options = versions.map(({ amount, listing: { name, kind, tier, start, from, until } }, index) => {
    const life =
      kind === "native"
        ? ""
        : `from ${(from / 1e9).toFixed(2)} s${until === null ? "" : ` to ${(until / 1e9).toFixed(2)} s`}`;
    const words = [
      percent(Math.min(amount, whole), whole),
      tier || kind,
      state.function.startsWith(name) ? "" : `inlined in ${name}`,
      `at ${start}`,
      life,
    ];
    return element("option", { value: index > 0 ? String(index) : "" }, words.filter(Boolean).join(", "));
  });
  const menu = element("select", { id: "version", "aria-label": "Version" }, ...options);
  menu.selectedIndex = versions.indexOf(chosen);
  menu.onchange = () => changeState({ version: menu.value });
  title.append(menu);
  const hadFocus = document.activeElement?.id === menu.id;
  const note =
    chosen.listing.missing ??
    (chosenMetric().unit === "nanoseconds"
      ? "A tick often lands on the instruction after the one that took the time."
      : "");
  disassemblyPane.replaceChildren(
    title,
    codeTable(instructionRows(chosen.listing, chosen.within, whole)),
    element("p", {}, note),
  );
  scrollToHottest(disassemblyPane, "tr[data-amount]");
  if (hadFocus) menu.focus();
}
