// The table in which both source and disassembly are shown, with ticks and shares beside each row.

import { chosenMetric } from "../../model/selection.js";
import { byId, element } from "../../util/dom.js";
import { percent, quantity } from "../../util/format.js";

/** @import { Tally } from "../../model/tallies.js" */

export const sourcePane = byId("source");
export const disassemblyPane = byId("assembly");

/**
 * Makes a row. Its shares are of the function's total.
 * @param {Omit<Tally, "countedUntil"> | undefined} sum @param {number} whole @param {HTMLElement[]} cells
 */
export function codeRow(sum, whole, ...cells) {
  const share = (/** @type {"own" | "total"} */ part) => {
    const amount = sum?.[part] ?? 0;
    const cell = element(
      "td",
      { class: `number bar ${part}`, title: quantity(amount, chosenMetric().unit) },
      amount > 0 ? percent(amount, whole) : "",
    );
    cell.style.setProperty("--strength", percent(Math.sqrt(Math.min(amount, whole)), Math.sqrt(whole)));
    return cell;
  };
  const ticks = element("td", { class: "number dim" }, sum?.ticks ? quantity(sum.ticks, "count") : "");
  const row = element(
    "tr",
    { class: sum && sum.total > whole / 20 ? "hot" : "" },
    ticks,
    share("own"),
    share("total"),
    ...cells,
  );
  row.dataset.amount = String(sum ? sum.own + sum.total : 0);
  return row;
}

/** @param {string} text @param {string} [kind] */
export function remarkRow(text, kind = "remark") {
  return element("tr", {}, element("td", { colspan: "3" }), element("td", { class: kind, colspan: "3" }, text));
}

/** @param {HTMLElement[]} lines */
export function codeTable(lines) {
  const made = element(
    "table",
    {},
    element(
      "tr",
      {},
      ...["Ticks", "Self", "Total", ""].map((title) => element("th", { colspan: title ? "1" : "3" }, title)),
    ),
  );
  for (const line of lines) made.append(line);
  return made;
}

/** @param {HTMLElement} pane @param {string} selector */
export function scrollToHottest(pane, selector) {
  const candidates = /** @type {HTMLElement[]} */ ([...pane.querySelectorAll(selector)]);
  const hottest = candidates.reduce(
    (best, row) => (Number(row.dataset.amount) > Number(best.dataset.amount) ? row : best),
    candidates[0],
  );
  if (hottest)
    pane.scrollTop += hottest.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 2;
}

/**
 * Makes a click on a row mark its line of source in both panes, and scroll the other to it.
 * @param {HTMLElement} row @param {number} file @param {number} line @param {HTMLElement} other
 */
export function linkToLine(row, file, line, other) {
  row.dataset.line = `${file}:${line}`;
  row.onclick = () => {
    for (const each of byId("code").querySelectorAll("tr"))
      each.classList.toggle("chosen", each.dataset.line === row.dataset.line);
    scrollToHottest(other, ".chosen");
  };
  row.onkeydown = ({ key }) => {
    if (key === "Enter") row.click();
  };
}
