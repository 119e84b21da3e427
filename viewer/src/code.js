// The chosen function: its callers and callees, its source and its instructions, under the same filters as the rest.

import { about, frames, listings, nodes } from "./data.js";
import { byNode, choosing, chosenCalls, flat, withDescendants } from "./calls.js";
import { describe } from "./paint.js";
import { go, state } from "./state.js";
import { byId, counted, element, fileName, percent, quantity, remembering } from "./text.js";
import { AMOUNT, BEFORE, chosenMetric, chosenWeights } from "./weights.js";

/** @typedef {import("./calls.js").Calls} Calls */
/** @typedef {{own: number, total: number, ticks: number, countedUntil: number}} Tally */
/** @typedef {Map<number, Map<number, Tally>>} Tallies By file and line, or by listing and offset. */

const CONTEXT_LINES = 6;
const MAX_NEIGHBOURS = 50;
const ROUNDING = 1e-12;
const [neighbourPane, sourcePane, assemblyPane] = ["neighbours", "source", "assembly"].map(byId);

/** Amounts and samples by node: at the leaf, at the running instruction, and anywhere. */
const nodeWeights = remembering((/** @type {ReturnType<typeof chosenWeights>} */ { latest, counts }) => {
  const [own, ticks] = [byNode(latest), byNode(counts)];
  const running = [own.slice(), ticks.slice()];
  for (let node = own.length - 1; node > 0; node--) {
    if (frames.isInlined[nodes.frame[node]]) for (const sums of running) sums[nodes.parent[node]] += sums[node];
  }
  return { atLeaf: [own, ticks], running, total: withDescendants(own, nodes.parent) };
});

/** @param {Calls} calls @param {number} name */
function tally({ tree }, name) {
  const { atLeaf, running, total } = nodeWeights(chosenWeights());
  /** @type {Tallies[]} */
  const [lines, instructions] = [new Map(), new Map()];
  /** @type {(tallies: Tallies, outer: number, inner: number, node: number, own: Float64Array[]) => void} */
  const add = (tallies, outer, inner, node, [own, ticks]) => {
    const within = tallies.get(outer) ?? new Map();
    const sum = within.get(inner) ?? { own: 0, total: 0, ticks: 0, countedUntil: 0 };
    tallies.set(outer, within.set(inner, sum));
    // A function can be inlined into itself, and then both nodes are at one instruction.
    if (own === atLeaf[0] || !isInlinedInto(node, name))
      Object.assign(sum, { own: sum.own + own[node], ticks: sum.ticks + ticks[node] });
    if (node >= sum.countedUntil) Object.assign(sum, { total: sum.total + total[node], countedUntil: nodes.end[node] });
  };
  const isInlinedInto = (/** @type {number} */ node, /** @type {number} */ name) => {
    for (let at = node; frames.isInlined[nodes.frame[at]]; )
      if (tree.nameOfFrame[nodes.frame[(at = nodes.parent[at])]] === name) return true;
    return false;
  };
  let [whole, countedUntil] = [0, 0];
  for (let node = 1; node < total.length; node++) {
    const frame = nodes.frame[node];
    if (tree.nameOfFrame[frame] !== name || total[node] === 0) continue;
    if (node >= countedUntil) [whole, countedUntil] = [whole + total[node], nodes.end[node]];
    if (frames.line[frame] > 0) add(lines, frames.file[frame], frames.line[frame], node, atLeaf);
    if (frames.listing[frame] >= 0) add(instructions, frames.listing[frame], frames.offset[frame], node, running);
  }
  return { lines, instructions, whole };
}

/** @param {Tallies} tallies */
function heaviestFirst(tallies) {
  const weighed = [...tallies].map(([key, within]) => ({
    key,
    within,
    amount: [...within.values()].reduce((sum, { total }) => sum + total, 0),
  }));
  return weighed.sort((first, second) => second.amount - first.amount);
}

/** @param {Calls} calls @param {number} name */
function showNeighbours({ tree, total }, name) {
  const later = (/** @type {number} */ node) => total[AMOUNT][node] - (about.compared ? total[BEFORE][node] : 0);
  /** @type {Map<number, {amount: number, countedUntil: number}>[]} */
  const [callers, callees] = [new Map(), new Map()];
  let [whole, wholeUntil] = [0, 0];
  /** @type {(sums: typeof callers, other: number, node: number) => void} */
  const add = (sums, other, node) => {
    const { amount, countedUntil } = sums.get(other) ?? { amount: 0, countedUntil: 0 };
    if (node >= countedUntil && later(node) > total[AMOUNT][node] * ROUNDING)
      sums.set(other, { amount: amount + later(node), countedUntil: tree.end[node] });
  };
  for (let node = 1; node < tree.parent.length; node++) {
    const above = tree.name[tree.parent[node]];
    if (tree.name[node] === name && node >= wholeUntil) [whole, wholeUntil] = [whole + later(node), tree.end[node]];
    if (tree.name[node] === name && tree.parent[node] !== 0) add(callers, above, node);
    if (above === name) add(callees, tree.name[node], node);
  }
  const list = (/** @type {string} */ title, /** @type {typeof callers} */ sums) => {
    const buttons = [...sums]
      .sort((first, second) => second[1].amount - first[1].amount)
      .slice(0, MAX_NEIGHBOURS)
      .map(([other, { amount }]) => {
        const button = element(
          "button",
          { title: tree.names[other].name },
          element("span", { class: "number dim" }, percent(amount, whole)),
          element("span", { class: "cut" }, tree.names[other].name),
        );
        button.onclick = () => {
          go(choosing(other, tree));
          neighbourPane.focus();
        };
        return button;
      });
    const more =
      sums.size > MAX_NEIGHBOURS
        ? `… and ${counted(sums.size - MAX_NEIGHBOURS, "other")}`
        : sums.size === 0
          ? "None"
          : "";
    return element(
      "div",
      {},
      element("h3", {}, title, about.compared ? ", after" : ""),
      ...buttons,
      more && element("p", {}, more),
    );
  };
  neighbourPane.replaceChildren(list("Callers", callers), list("Callees", callees));
}

/** A row of a table of code. Shares are of the function's total. @param {Omit<Tally, "countedUntil"> | undefined} sum @param {number} whole @param {HTMLElement[]} cells */
function codeRow(sum, whole, ...cells) {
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
function remarkRow(text, kind = "remark") {
  return element("tr", {}, element("td", { colspan: "3" }), element("td", { class: kind, colspan: "3" }, text));
}

/** @param {HTMLElement[]} lines */
function codeTable(lines) {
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
function scrollToHottest(pane, selector) {
  const candidates = /** @type {HTMLElement[]} */ ([...pane.querySelectorAll(selector)]);
  const hottest = candidates.reduce(
    (best, row) => (Number(row.dataset.amount) > Number(best.dataset.amount) ? row : best),
    candidates[0],
  );
  if (hottest)
    pane.scrollTop += hottest.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 2;
}

/** Makes a row mark its line in both panes. @param {HTMLElement} row @param {number} file @param {number} line @param {HTMLElement} other */
function link(row, file, line, other) {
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

/** @param {Tallies} lines @param {number} whole */
function showSource(lines, whole) {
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
      link(row, file, line, assemblyPane);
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

/** Rows are known by their offsets, and jumps by addresses. @param {string} text @param {string} start */
function jumpOffset(text, start) {
  const address = /^j\w+ .*?\b(0x[\da-f]+)$/.exec(text)?.[1];
  const offset = address ? BigInt(address) - BigInt(start) : -1;
  return offset >= 0 && offset < 1 << 24 ? `+${offset.toString(16)}` : "";
}

/** @param {import("./data.js").Listing} listing @param {Map<number, Tally>} within @param {number} whole */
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
      link(made[made.length - 1], file, line, sourcePane);
    }
    lastEnd = offset + length;
    return made;
  });
}

/** @param {Tallies} instructions @param {number} whole @param {(number: number) => import("./data.js").Listing} listingOf */
function showAssembly(instructions, whole, listingOf) {
  const versions = heaviestFirst(instructions)
    .slice(0, 100)
    .map((version) => ({ ...version, listing: listingOf(version.key) }));
  const chosen = versions[Number(state.version)] ?? versions[0];
  const title = element("h3", {}, "Disassembly");
  if (!chosen)
    return assemblyPane.replaceChildren(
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
  menu.onchange = () => go({ version: menu.value });
  title.append(menu);
  const hadFocus = document.activeElement?.id === menu.id;
  const note =
    chosen.listing.missing ??
    (chosenMetric().unit === "nanoseconds"
      ? "A tick often lands on the instruction after the one that took the time."
      : "");
  assemblyPane.replaceChildren(
    title,
    codeTable(instructionRows(chosen.listing, chosen.within, whole)),
    element("p", {}, note),
  );
  scrollToHottest(assemblyPane, "tr[data-amount]");
  if (hadFocus) menu.focus();
}

let codeShown = 0;

const fillCode = remembering(
  (
    /** @type {Calls} */ calls,
    /** @type {string} */ name,
    /** @type {string} */ place,
    /** @type {string} */ _version,
  ) => {
    const named = flat(calls).filter((entry) => calls.tree.names[entry.name].name === name);
    const entry = named.find((entry) => calls.tree.names[entry.name].place === place) ?? named[0];
    const mine = ++codeShown;
    Object.assign(byId("code-name"), { textContent: name, title: name });
    byId("code-about").textContent = entry
      ? describe(entry, calls).slice(1).filter(Boolean).join(" · ")
      : "It has nothing under this metric and these filters.";
    if (!entry) return [neighbourPane, sourcePane, assemblyPane].forEach((pane) => pane.replaceChildren());
    const { lines, instructions, whole } = tally(calls, entry.name);
    showNeighbours(calls, entry.name);
    showSource(lines, whole);
    assemblyPane.ariaBusy = "true";
    listings().then((listingOf) => {
      if (mine !== codeShown) return;
      showAssembly(instructions, whole, listingOf);
      assemblyPane.ariaBusy = "false";
    });
  },
);

/** Does, while the user is still looking, what the first click on a frame would have to wait for. */
export function prepareCode() {
  setTimeout(() => listings().then(() => [nodeWeights(chosenWeights()), flat(chosenCalls())]), 100);
}

export function showCode() {
  if (state.function) fillCode(chosenCalls(), state.function, state.in, state.version);
}

byId("close-code").onclick = () => go({ function: "", in: "", version: "" });
