// Formats amounts, shares and paths as text.

/**
 * The amount to three figures, in the largest of the units that suits it.
 * @param {number} amount @param {number} step @param {string[]} units
 */
function withUnitPrefix(amount, step, units) {
  let value = amount;
  let unit = 0;
  while (value >= 999.5 && unit + 1 < units.length) [value, unit] = [value / step, unit + 1];
  return `${value.toFixed(unit === 0 ? 0 : Number(value < 99.95) + Number(value < 9.995))} ${units[unit]}`;
}

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** An amount with its unit, as the command line shows it. @param {number} amount @param {string} unit */
export function quantity(amount, unit) {
  if (unit === "nanoseconds") return withUnitPrefix(amount, 1000, ["ns", "µs", "ms", "s"]);
  return unit === "bytes" ? withUnitPrefix(amount, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]) : GROUPED.format(amount);
}

/** @param {number} amount @param {string} unit */
export function signed(amount, unit) {
  return (amount < 0 ? "−" : "+") + quantity(Math.abs(amount), unit);
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${GROUPED.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** A share, which is never 100.0% for less than the whole. @param {number} part @param {number} whole */
export function percent(part, whole) {
  const value = whole > 0 ? (100 * part) / whole : 0;
  return `${(part < whole * (1 - 1e-12) ? Math.min(value, 99.9) : value).toFixed(1)}%`;
}

/** @param {string} path */
export function fileName(path) {
  return path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
}
