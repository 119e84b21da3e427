// The strip of the heaviest lines of the user's own code, which stands where the code pane opens.

import { chosenCalls } from "../model/calls.js";
import { about, frames } from "../model/data.js";
import { ownLines } from "../model/own-lines.js";
import { chosenLeaves } from "../model/selection.js";
import { changeState } from "../model/state.js";
import { stateForFunction } from "../model/tree.js";
import { AMOUNT, chosenWeights } from "../model/weights.js";
import { byId, element } from "../util/dom.js";
import { fileName, percent } from "../util/format.js";

const HOT_LINES = 4;

export function hotLines() {
  return about.compared ? [] : ownLines(chosenCalls().tree, chosenWeights().latest, chosenLeaves()).slice(0, HOT_LINES);
}

export function showHotLines() {
  const { tree, whole } = chosenCalls();
  const buttons = hotLines().map(({ frame, amount }) => {
    const [name, file, line] = [tree.nameOfFrame[frame], frames.file[frame], frames.line[frame]];
    const source = about.sources[file];
    const text = typeof source === "object" ? (source[line] ?? "").trim() : "";
    const share = element("span", { class: "number bar" }, percent(amount, whole[AMOUNT]));
    share.style.setProperty("--share", percent(amount, whole[AMOUNT]));
    const button = element(
      "button",
      { title: `${about.texts[file]}:${line}` },
      share,
      element("span", { class: "cut" }, tree.names[name].name),
      element("span", { class: "cut dim" }, `${fileName(about.texts[file])}:${line}`),
      element(
        "code",
        { class: "cut" },
        about.newerSources.includes(file) ? "(the file is newer than the recording)" : text,
      ),
    );
    button.onclick = () => changeState(stateForFunction(name, tree));
    return button;
  });
  byId("hot-lines").replaceChildren(...buttons);
}
