// The Quality view: how far the recording can be trusted, with its notes and counters.

import { about } from "../model/data.js";
import { byId, element } from "../util/dom.js";
import { quantity } from "../util/format.js";

export function buildQuality() {
  const list = (/** @type {[string, string][]} */ pairs) =>
    element("dl", {}, ...pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]));
  const counters = Object.entries(about.counters).filter(([, total]) => total > 0);
  const unitOf = (/** @type {string} */ name) =>
    name.endsWith("_ns") ? "nanoseconds" : name.endsWith("_bytes") ? "bytes" : "count";
  byId("quality").append(
    element(
      "p",
      { class: "dim" },
      `This describes ${about.compared ? "both recordings together" : "the whole recording"}, whatever the filters.`,
    ),
    element("h2", {}, "Summary"),
    list(about.quality),
    element("h2", {}, "Notes"),
    ...(about.advice.length > 0
      ? about.advice.map((advice) => element("p", { class: "note" }, advice))
      : [element("p", {}, "Nothing fell short.")]),
    element("h2", {}, counters.length > 0 ? "Counters" : ""),
    list(counters.map(([name, total]) => [name, quantity(total, unitOf(name))])),
  );
}
