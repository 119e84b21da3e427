// Quantities as text, and elements. Names only ever become text nodes.

/** @param {number} amount @param {number} step @param {string[]} units */
function scaled(amount, step, units) {
  let [value, unit] = [amount, 0];
  while (value >= 999.5 && unit + 1 < units.length) [value, unit] = [value / step, unit + 1];
  return `${value.toFixed(unit === 0 ? 0 : Number(value < 99.95) + Number(value < 9.995))} ${units[unit]}`;
}

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** As the command line shows it. @param {number} amount @param {string} unit */
export function quantity(amount, unit) {
  if (unit === "nanoseconds") return scaled(amount, 1000, ["ns", "µs", "ms", "s"]);
  return unit === "bytes" ? scaled(amount, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]) : GROUPED.format(amount);
}

/** @param {number} amount @param {string} unit */
export function signed(amount, unit) {
  return (amount < 0 ? "−" : "+") + quantity(Math.abs(amount), unit);
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${GROUPED.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Never 100.0% for less than the whole. @param {number} part @param {number} whole */
export function percent(part, whole) {
  const value = whole > 0 ? (100 * part) / whole : 0;
  return `${(part < whole * (1 - 1e-12) ? Math.min(value, 99.9) : value).toFixed(1)}%`;
}

/** @param {string} path */
export function fileName(path) {
  return path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
}

/** @param {string} text */
export function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash >>> 0;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} [attributes]
 * @param {(Node | string)[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** Remembers its last answer, for as long as the arguments stay the same ones.
 * @template {unknown[]} Arguments
 * @template Answer
 * @param {(...given: Arguments) => Answer} work
 * @returns {(...given: Arguments) => Answer}
 */
export function remembering(work) {
  /** @type {{given: Arguments, answer: Answer} | undefined} */
  let last;
  return (...given) => {
    if (!last?.given.every((value, index) => value === given[index])) last = { given, answer: work(...given) };
    return last.answer;
  };
}
