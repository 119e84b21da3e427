// What is done to the viewer, and what it has to show. The Rust tests make the pages.
const assert = require("node:assert/strict");

const isRed = ([red, green, blue]) => red > green + 20 && red > blue + 20;
const isGreen = ([red, green, blue]) => green > red + 20 && green > blue + 20;
const isBlue = ([red, green, blue]) => blue > red + 20 && blue > green;

/** The table of functions, and the summary, under each state. */
exports.tables = async (viewer, hashes) => {
  await viewer.open();
  const tables = [];
  for (const hash of hashes) {
    await viewer.page.evaluate(
      (hash) => new Promise((onhashchange) => Object.assign(window, { onhashchange, location: hash })),
      `#view=functions&${hash}`,
    );
    tables.push({ rows: await viewer.rows(), summary: await viewer.text("#summary") });
  }
  return tables;
};

/** On the recording that synthetic.rs calls `tenants`. */
exports.mouse = async (viewer) => {
  const { page } = viewer;
  await viewer.open();
  assert.match(await viewer.text("#summary"), /^CPU time: 100 ms in 100 samples/);
  assert.deepEqual(await viewer.rows(".track > :first-child"), [
    "Live heap|≤ 1.46 KiB",
    "All threads|100 ms CPU",
    "Isolate acme|50.0 ms CPU",
    "Isolate zenith|30.0 ms CPU",
    "main 10|80.0 ms CPU",
    "sweeper 11|20.0 ms CPU",
  ]);
  assert.equal(await viewer.text("#states"), "running\ncompiling\nno state");
  await page.mouse.move(...(await viewer.point(0.6, 2)));
  assert.equal(await viewer.text("#tip"), "parse\ndemo\nTotal 30.0 ms (30.0%)");
  await viewer.shoot("flame");

  await page.mouse.click(...(await viewer.point(0.1, 2)));
  assert.match(await viewer.text("#focused"), /^eval · demo · Total 50.0 ms/);
  assert.deepEqual(await viewer.rows("#source tr[data-amount]"), ["20|40.0%|100.0%|20|"]);
  assert.deepEqual(await viewer.rows("#neighbours button"), ["100.0%|main", "40.0%|eval", "60.0%|copy", "40.0%|eval"]);
  await page.mouse.move(...(await viewer.point(0.59, 3)));
  assert.match(await viewer.text("#tip"), /^copy/);
  await page.reload();
  assert.match(await page.locator("[data-ready] #focused").innerText(), /^eval/);
  await page.goBack();
  assert.deepEqual(await viewer.state(), {});
  assert.ok(await page.locator("#code").isHidden());

  await page.fill("#search", "c.py");
  assert.equal(await viewer.text("#matched"), "60.0% matches the pattern");
  await page.fill("#search", "(");
  assert.equal(await viewer.text("#matched"), "No match");
  await page.fill("#search", "");
  await page.check("#inverted");
  await page.mouse.move(...(await viewer.point(0.1, 1)));
  assert.match(await viewer.text("#tip"), /^copy\ndemo\nTotal 60.0 ms/);

  await page.click("#tab-functions");
  await viewer.drag(0.57, 0.78);
  assert.deepEqual(
    (await viewer.rows()).map((row) => row.split("|")[2]),
    ["copy", "main", "parse"],
  );
  await viewer.shoot("range");
  await page.click("#clear-filters");
  await page.click("#sort-name");
  assert.deepEqual(
    (await viewer.rows()).map((row) => row.split("|")[2]),
    ["copy", "eval", "main", "parse", "start", "sweep"],
  );
  await page.click("#sort-name");
  await page.selectOption("#filter-label", "tenant=zenith");
  assert.deepEqual(
    (await viewer.rows()).map((row) => row.split("|")[2]),
    ["parse", "main", "copy"],
  );
  await page.click("#clear-filters");
  await page.click(".track button[title='sweeper 11']");
  assert.match(await viewer.text("#summary"), /^CPU time: 20.0 ms/);
  await page.selectOption("#metric", "live-bytes");
  assert.match(await viewer.text("#empty"), /^Nothing/);
  assert.deepEqual(await viewer.state(), {
    view: "functions",
    metric: "live-bytes",
    thread: "11",
    inverted: "1",
    sort: "-name",
  });
  await page.click("#tab-quality");
  assert.match(await viewer.text("#quality"), /Stacks\n100.0% whole/);
};

/** On `tenants`, with a second program that has brackets in its names, and filtered by time. */
exports.answers = async (viewer) => {
  const { page } = viewer;
  await viewer.open();
  assert.equal(await viewer.text("#caveats"), "Filtered by time to 92.3% of the recording.");
  assert.deepEqual(await viewer.rows("#hot-lines button"), [
    "50.0%|copy|demo.c:30|(the file is newer than the recording)",
    "16.7%|eval|demo.c:20|(the file is newer than the recording)",
    "16.7%|sweep|demo.c:60|(the file is newer than the recording)",
    "8.3%|[kernel]|demo.c:70|(the file is newer than the recording)",
  ]);
  await viewer.shoot("first");
  await page.click("#hot-lines button");
  assert.match(await viewer.text("#source"), /newer than the recording/);

  const bar = await page.locator(".splitter:has(+ #code)").boundingBox();
  const height = async () => (await page.locator("#code").boundingBox()).height;
  const before = await height();
  await page.mouse.move(300, bar.y + 3);
  await page.mouse.down();
  await page.mouse.move(300, bar.y - 97, { steps: 2 });
  await page.mouse.up();
  assert.equal(Math.round((await height()) - before), 100);

  for (const view of ["flame", "top-down", "bottom-up", "functions"]) {
    await page.click(`#tab-${view}`);
    const found = { "[kernel]": "8.3% matches", " operator+ ": "8.3% matches", "[unknown]": "No match" };
    for (const [search, said] of Object.entries(found)) {
      await page.fill("#search", search);
      assert.equal(await viewer.text("#matched"), said, `${search} in ${view}`);
    }
    await page.goBack();
    assert.deepEqual([await page.inputValue("#search"), (await viewer.state()).view ?? "flame"], ["", view]);
  }

  const type = async (field, text) => {
    await page.locator(field).selectText();
    await page.keyboard.type(text);
    await viewer.press("Enter");
    return (await viewer.text("#time-error")) || page.inputValue(field);
  };
  const times = { "1,5": "1.5", "1500ms": "1.5", " 1:30 ": "90", "2 min": "120", "0,010": "0.01" };
  for (const [text, seconds] of Object.entries(times)) assert.equal(await type("#to", text), seconds);
  assert.match(await type("#to", "1,500"), /unclear; write 1.500 or 1500/);
  assert.match(await type("#to", "soon"), /is no time/);
  assert.match(await type("#from", "5"), /lasts only/);
  assert.match(await viewer.text("#caveats"), /rest on 9 samples, so a share can be off by 33 points.*raise --rate/);
  assert.deepEqual((await viewer.rows(".track > :first-child")).slice(1, 4), [
    "All threads|9.00 ms CPU",
    "Isolate acme|9.00 ms CPU",
    "Isolate zenith|no CPU",
  ]);
  await viewer.shoot("thin");

  await page.click("#clear-filters");
  await page.click("#tab-programs");
  assert.deepEqual((await viewer.rows("#programs tr")).slice(1), ["100 ms 83.3%|1|demo", "20.0 ms 16.7%|2|cc"]);
  await viewer.shoot("programs");
  await page.click("#programs button:text('cc')");
  assert.match(await viewer.text("#summary"), /^CPU time: 20.0 ms/);
  await page.click("#tab-quality");
  assert.match(await viewer.text("#quality"), /too slow for\s+3\s+They are missing/);
};

exports.keyboard = async (viewer) => {
  const { page } = viewer;
  const focused = async () => (await viewer.text("#focused")).split(" · ")[0];
  const chosen = async () => (await viewer.rows("#grid-body [aria-selected=true]"))[0];
  await viewer.open();
  await viewer.press("ArrowDown", "ArrowDown", "ArrowRight");
  assert.equal(await focused(), "parse");
  await viewer.press("Enter");
  assert.equal(await viewer.text("#code-name"), "parse");
  await viewer.press("Backspace");
  assert.equal(await focused(), "main");
  await viewer.press("Escape", "Escape", "/", "s", "w", "Enter");
  assert.equal(await focused(), "sweep");
  await viewer.press("Escape", "Escape", "Escape");
  assert.deepEqual(await viewer.state(), {});

  await viewer.press("2", "ArrowDown", "ArrowDown");
  assert.equal(await chosen(), "50.0 ms 50.0%||▾eval|demo");
  await viewer.press("ArrowLeft", "ArrowDown", "ArrowRight", "ArrowRight");
  assert.equal(await chosen(), "30.0 ms 30.0%|30.0 ms 30.0%|copy|demo");
  await viewer.state();
  await page.reload();
  await page.waitForSelector("[data-ready]");
  assert.equal(await chosen(), "30.0 ms 30.0%|30.0 ms 30.0%|copy|demo");
  await viewer.press("3", "ArrowDown", "ArrowRight");
  assert.deepEqual((await viewer.rows()).slice(0, 3), [
    "60.0 ms 60.0%|▾copy|demo",
    "30.0 ms 30.0%|▸eval|demo",
    "30.0 ms 30.0%|▸parse|demo",
  ]);
  await page.goBack();
  assert.equal((await viewer.rows())[0], "60.0 ms 60.0%|▸copy|demo");
  await page.goForward();
  assert.equal((await viewer.rows())[0], "60.0 ms 60.0%|▾copy|demo");
  await viewer.press("/", "p", "a", "r", "Enter");
  assert.equal(await chosen(), "30.0 ms 30.0%|▸parse|demo");
  await viewer.press("]", "m");
  assert.match(await viewer.text("#summary"), /^Samples: 1[01] ·/);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  // Firefox's driver cannot change the system's scheme.
  if (viewer.isFirefox) await viewer.press("d");
  else await page.emulateMedia({ colorScheme: "dark" });
  await page.waitForSelector("[data-theme=dark]");
  assert.notEqual(await background(), light);
  await viewer.press("?");
  await viewer.shoot("keys");
  await viewer.press("Escape", "d");
  assert.equal(await background(), light);
};

/** Every view is opened on each name, and the driver sees to it that no script ran. */
exports.names = async (viewer, names) => {
  await viewer.open("view=functions&sort=-self");
  const shown = (await viewer.rows()).map((row) => row.split("|")[2]);
  for (const name of names) {
    assert.ok(shown.includes(name), `${name} is not in ${shown}`);
    await viewer.page.locator("#grid-body > *").nth(shown.indexOf(name)).click();
    assert.equal(await viewer.text("#code-name"), name);
  }
  await viewer.press("1", "ArrowDown", "ArrowDown", "Enter", "2", "3", "5");
  assert.equal(await viewer.page.locator("script:not([type]), img").count(), 0);
};

exports.deep = async (viewer) => {
  await viewer.open("search=leaf");
  assert.match(await viewer.text("#above"), /^↑ (59|60),\d+ more levels/);
  await viewer.press("/", "Enter");
  assert.match(await viewer.text("#focused"), /^leaf/);
  await viewer.press("i", "2");
  assert.ok((await viewer.rows()).some((row) => row.includes("leaf")));
};

/** On the recording that mixed.rs calls `python`. */
exports.folding = async (viewer) => {
  const { page } = viewer;
  const sampledLines = async () => (await viewer.rows("#source tr[tabindex]")).map((row) => row.split("|").slice(0, 4));
  await viewer.open("function=work");
  assert.match(await viewer.text("#summary"), /folded into their callers$/);
  assert.deepEqual((await sampledLines())[0], ["40", "44.4%", "50.0%", "7"]);
  assert.ok((await viewer.text("#source")).includes("total += table[item]"));
  assert.ok(await page.locator("#assembly").isHidden());
  await page.fill("#search", "EvalFrame");
  assert.equal(await viewer.text("#matched"), "No match; try Show runtime");
  await viewer.shoot("folded");

  await page.check("#runtime");
  assert.equal(await viewer.text("#matched"), "90.0% matches");
  assert.deepEqual((await sampledLines())[0], ["", "", "50.0%", "7"]);
  assert.deepEqual(await viewer.state(), { search: "EvalFrame", runtime: "1", function: "work" });
  await page.reload();
  assert.ok(await page.locator("[data-ready] #runtime").isChecked());
  await viewer.shoot("unfolded");
  await viewer.press("u");
  assert.equal((await sampledLines())[0][0], "40");
  await page.check("#tiers");
  assert.equal(await viewer.text("#code-name"), "work [interpreted]");
  assert.equal((await sampledLines())[0][0], "40");
};

/** On the recordings of diff.rs. */
exports.comparison = async (viewer) => {
  await viewer.open();
  assert.match(await viewer.text("#summary"), /^CPU time: 2.60 s → 3.31 s \(\+710 ms\)/);
  const colours = [await viewer.colour(0.2, 2), await viewer.colour(0.6, 2), await viewer.colour(0.9, 2)];
  assert.ok(isRed(colours[0]) && new Set(colours[1]).size === 1 && isBlue(colours[2]), JSON.stringify(colours));
  await viewer.shoot("flame");
  await viewer.press("4");
  await viewer.shoot("table");
  const rows = await viewer.rows();
  await viewer.open("function=main");
  const callees = await viewer.text("#neighbours");
  assert.ok(/60\.4%\s*parse/.test(callees) && !callees.includes("old"), callees);
  await viewer.press("5");
  assert.match(await viewer.text("#quality"), /Before: a.tks\sSummary.*After: b.tks\sSummary/s);
  return rows;
};

/** Returns the rows of the table of functions. */
exports.table = async (viewer) => {
  await viewer.open();
  await viewer.press("4");
  return viewer.rows();
};

/** Returns the text of a function's sampled lines. */
exports.source = async (viewer, name) => {
  await viewer.open();
  await viewer.page.fill("#search", `^${name}$`);
  await viewer.press("Enter", "Escape");
  assert.equal(await viewer.text("#code-name"), name);
  await viewer.shoot("source");
  const rows = await viewer.rows('#source tr[data-amount]:not([data-amount="0"])');
  return rows.map((row) => row.split("|").slice(4).join("|").trim());
};

/** A real recording, in which `hot` is compiled guest code. Returns its source and instructions. */
exports.runtime = async (viewer, { hot, tracks }) => {
  await viewer.open();
  await viewer.shoot("opened");
  const labels = (await viewer.rows(".track > :first-child")).join("\n");
  for (const track of tracks) assert.ok(labels.includes(track), labels);
  await viewer.page.fill("#search", `^${hot}$`);
  await viewer.press("Enter", "Escape");
  assert.equal(await viewer.text("#code-name"), hot);
  const seen = {
    source: await viewer.rows("#source tr[data-amount]"),
    instructions: await viewer.rows("#assembly tr[data-amount]"),
  };
  await viewer.shoot("code");
  await viewer.press("i");
  const [colour, legend] = [await viewer.colour(0.05, 1), await viewer.text("#legend")];
  await viewer.press("d", "n", "2");
  await viewer.shoot("dark");
  return { ...seen, legend, isHottestGreen: isGreen(colour) };
};

/** The heading of each track of the timeline. */
exports.tracks = async (viewer) => {
  await viewer.open();
  await viewer.shoot("tracks");
  return viewer.rows(".track > :first-child");
};

/** The page of a running program, whose count of samples has to grow. */
exports.live = async (viewer) => {
  await viewer.open("view=functions");
  const count = async () => Number(/in ([\d,]+) sample/.exec(await viewer.text("#summary"))[1].replaceAll(",", ""));
  for (const first = await count(); (await count()) <= first; ) {
    await Promise.all([viewer.page.waitForEvent("load"), viewer.page.click("#refresh")]);
    await viewer.page.waitForSelector("[data-ready]");
  }
  await viewer.page.evaluate(() => (window.fetch = () => Promise.reject(new TypeError("refused"))));
  await viewer.page.click("#refresh");
  await viewer.page.waitForSelector("text=Profiling has ended");
  return viewer.rows();
};

/** On the recording with two readings of the resident set, in memory/views.rs. */
exports.memory = async (viewer) => {
  const { page } = viewer;
  const row = (title) => page.locator("#memory tr", { hasText: title }).locator("td").allTextContents();
  await viewer.open();
  await viewer.press("6");
  assert.deepEqual(await row("freed but held"), ["42.0 KiB", "42.0 KiB"]);
  await page.hover("#memory canvas", { position: { x: 5, y: 100 } });
  assert.match(await viewer.text("#tip"), /^49\.9 KiB at 10\.0 ms/);
  await viewer.drag(0, 0.5);
  assert.deepEqual(await row("Resident"), ["49.9 KiB", "49.9 KiB"]);
};

/** Milliseconds until the browser has drawn what was asked for. */
exports.speed = async (viewer) => {
  await viewer.page.addInitScript(() => {
    window.drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
    new MutationObserver(() => (window.firstPaint ??= window.drawn())).observe(document, {
      subtree: true,
      attributeFilter: ["data-ready"],
    });
    for (const kind of ["click", "input", "keydown", "pointerup"]) {
      addEventListener(kind, ({ timeStamp }) => (window.took = window.drawn().then((time) => time - timeStamp)), true);
    }
  });
  await viewer.open();
  // Nobody clicks sooner.
  await viewer.page.waitForTimeout(1000);
  const slowest = async (...actions) => {
    const times = [];
    for (const action of actions) times.push(await action().then(() => viewer.page.evaluate(() => window.took)));
    return Math.max(...times);
  };
  const click = (share, level) => async () => viewer.page.mouse.click(...(await viewer.point(share, level)));
  return {
    paint: await viewer.page.evaluate(() => window.firstPaint),
    zoom: await slowest(click(0.05, 3), click(0.05, 5), click(0.5, 4), () => viewer.press("Escape")),
    search: await slowest(...["f", "f1", "_12", "[0-3]+5$", ""].map((text) => () => viewer.page.fill("#search", text))),
    range: await slowest(() => viewer.drag(0.2, 0.7)),
    invert: await slowest(() => viewer.page.click("#inverted")),
  };
};
