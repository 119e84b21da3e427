// Reads a time as people type it.

/** @type {Record<string, number>} */
const SECONDS_IN = { "": 1, ns: 1e-9, us: 1e-6, µs: 1e-6, μs: 1e-6, ms: 1e-3, s: 1, sec: 1, m: 60, min: 60, h: 3600 };

/** Gives the seconds, or a text that says what is wrong. @param {string} typed */
export function parseTime(typed) {
  const text = typed.trim().toLowerCase();
  const grouped = /^([1-9]\d{0,2}),(\d{3})(?!\d)/.exec(text);
  if (grouped) return `'${typed}' is unclear; write ${grouped[1]}.${grouped[2]} or ${grouped[1]}${grouped[2]}`;
  const decimal = text.replace(",", ".");
  if (/^\d+(:[0-5]\d){1,2}(\.\d+)?$/.test(decimal))
    return decimal.split(":").reduce((seconds, part) => 60 * seconds + Number(part), 0);
  const [, number, unit] = /^(\d+\.?\d*|\.\d+)\s*(\D*)$/.exec(decimal) ?? [];
  if (number && Object.hasOwn(SECONDS_IN, unit)) return Number((Number(number) * SECONDS_IN[unit]).toFixed(9));
  return `'${typed}' is no time; write one such as 1.5, 1500ms or 1:30`;
}
