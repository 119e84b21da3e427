// The Programs view: what all the processes of each program come to, as in a build.

import { about, rows } from "../model/data.js";
import { chosenMetric } from "../model/selection.js";
import { changeState } from "../model/state.js";
import { chosenWeights } from "../model/weights.js";
import { byId, element } from "../util/dom.js";
import { percent, quantity } from "../util/format.js";

export const hasPrograms =
  !about.compared && new Set(about.threads.map(({ process }) => process).filter(Boolean)).size > 1;

export function showPrograms() {
  const { latest } = chosenWeights();
  /** @type {Map<string, {amount: number, pids: Set<number>}>} */
  const programs = new Map();
  let whole = 0;
  for (let row = 0; row < latest.length; row++) {
    if (latest[row] === 0) continue;
    const { process, pid } = about.threads[rows.thread[row]];
    const { amount, pids } = programs.get(process) ?? { amount: 0, pids: new Set() };
    programs.set(process, { amount: amount + latest[row], pids: pids.add(pid) });
    whole += latest[row];
  }
  const heaviestPrograms = [...programs].sort((first, second) => second[1].amount - first[1].amount);
  const lines = heaviestPrograms.map(([name, { amount, pids }]) => {
    const share = percent(amount, whole);
    const cell = element(
      "td",
      { class: "number bar" },
      quantity(amount, chosenMetric().unit),
      " ",
      element("span", { class: "dim" }, share),
    );
    cell.style.setProperty("--share", share);
    const button = element("button", { title: "Show only this program" }, name);
    button.onclick = () => changeState({ program: name, view: "flame", zoom: "" });
    return element(
      "tr",
      {},
      cell,
      element("td", { class: "number" }, quantity(pids.size, "count")),
      element("td", {}, button),
    );
  });
  const heading = element(
    "tr",
    {},
    element("th", { class: "number" }, "Total"),
    element("th", { class: "number" }, "Processes"),
    element("th", {}, "Program"),
  );
  byId("programs").replaceChildren(element("table", {}, heading, ...lines));
}
