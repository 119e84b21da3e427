// The Quality view: how far each recording can be trusted, with its notes and counters.

import { about } from "../model/data.js";
import { byId, element } from "../util/dom.js";

/** @import { Quality } from "../model/data.js" */

/** @param {Quality} quality */
function qualitySection({ summary, advice, counters }) {
  const notes = advice.map((text) => element("p", { class: "note" }, text));
  const counterRows = counters.map(([title, amount, meaning]) =>
    element(
      "tr",
      {},
      element("td", {}, title),
      element("td", { class: "number" }, amount),
      element("td", { class: "dim" }, meaning),
    ),
  );
  return [
    element("h3", {}, "Summary"),
    element("dl", {}, ...summary.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)])),
    element("h3", {}, "Notes"),
    ...(notes.length > 0 ? notes : [element("p", {}, "Nothing was lost or left unread.")]),
    ...(counters.length > 0 ? [element("h3", {}, "Counters"), element("table", {}, ...counterRows)] : []),
  ];
}

export function buildQuality() {
  const pane = byId("quality");
  pane.append(element("p", { class: "dim" }, "This describes all that was recorded, whatever the filters."));
  for (const [side, quality] of about.qualities.entries()) {
    if (about.compared) pane.append(element("h2", {}, `${side ? "After" : "Before"}: ${about.compared[side]}`));
    pane.append(...qualitySection(quality));
  }
}
