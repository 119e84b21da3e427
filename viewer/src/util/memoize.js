// Caches a function's last result. Each change of state shows the whole page again, and this makes that cheap.
//
// Arguments are compared by identity. One whose name begins with `_` is there only to make the result stale.

/**
 * Wraps a function so that it runs again only when an argument changes.
 * @template {unknown[]} Arguments @template Answer @param {(...given: Arguments) => Answer} work
 * @returns {(...given: Arguments) => Answer}
 */
export function memoize(work) {
  /** @type {{given: Arguments, answer: Answer} | undefined} */
  let last;
  return (...given) => {
    if (!last?.given.every((value, index) => value === given[index])) last = { given, answer: work(...given) };
    return last.answer;
  };
}
