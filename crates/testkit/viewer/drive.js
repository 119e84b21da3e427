// usage: drive.js BROWSER SCENARIO URL JSON. It prints what the scenario gives. With SCREENSHOTS=DIR it keeps pictures.
const assert = require("node:assert/strict");
const { chromium, firefox } = require("playwright-core");
const scenarios = require("./scenarios.js");

const [executablePath, scenario, url, given] = process.argv.slice(2);
const isFirefox = /firefox[^/]*$/.test(executablePath);

/** What scenarios do to the page, as a user would. */
function viewerOn(page) {
  const viewer = {
    page,
    isFirefox,
    async open(hash = "") {
      await page.goto("about:blank");
      await page.goto(`${url}#${hash}`);
      await page.waitForSelector("[data-ready]");
    },
    text: (selector) => page.locator(selector).innerText(),
    async press(...keys) {
      for (const key of keys) await page.keyboard.press(key);
    },
    /** Each row as its cells, with | between them. */
    async rows(selector = "#grid-body > *") {
      await page.waitForFunction(() => !document.querySelector("[aria-busy=true]"));
      const line = (row) => [...row.children].map((cell) => cell.textContent.trim()).join("|");
      return page.evaluate(`[...document.querySelectorAll(${JSON.stringify(selector)})].map(${line})`);
    },
    async state() {
      await page.waitForTimeout(450);
      return Object.fromEntries(new URLSearchParams(await page.evaluate(() => location.hash.slice(1))));
    },
    /** The point in the flame graph at a share of its width and a level. */
    async point(share, level) {
      const { x, y, width } = await page.locator("#flame canvas").boundingBox();
      return [
        x + share * (width - 4),
        y + 19 * level + 9 - (await page.locator("#flame").evaluate((flame) => flame.scrollTop)),
      ];
    },
    /** Red, green and blue, from the top edge of the frame there. */
    colour: (share, level) =>
      page
        .locator("#flame canvas")
        .evaluate(
          (canvas, [share, level]) =>
            [
              ...canvas
                .getContext("2d")
                .getImageData(share * canvas.width, 19 * level + 3 - canvas.parentElement.scrollTop, 1, 1).data,
            ].slice(0, 3),
          [share, level],
        ),
    async drag(from, to) {
      const { x, y, width } = await page.locator("#range").boundingBox();
      await page.mouse.move(x + from * width, y + 10);
      await page.mouse.down();
      await page.mouse.move(x + to * width, y + 10, { steps: 3 });
      await page.mouse.up();
    },
    async shoot(name) {
      if (process.env.SCREENSHOTS)
        await page.screenshot({
          path: `${process.env.SCREENSHOTS}/${scenario}-${name}${isFirefox ? "-firefox" : ""}.png`,
        });
    },
  };
  return viewer;
}

async function main() {
  // The channel says that this is Mozilla's own build, which is driven by WebDriver BiDi. From 1.64, Playwright
  // sends it a command that Debian's version lacks.
  const browser = await (isFirefox
    ? firefox.launch({ executablePath, channel: "moz-firefox" })
    : chromium.launch({ executablePath, args: ["--disable-quic"] }));
  try {
    const [page, faults] = [await browser.newPage({ viewport: { width: 1400, height: 900 } }), []];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
    const isDue = (request) =>
      request.isNavigationRequest() || (scenario === "live" && /\/isolates\?/.test(request.url()));
    page.on("request", (request) => isDue(request) || faults.push(`it asked for ${request.url()}`));
    const outcome = await scenarios[scenario](viewerOn(page), JSON.parse(given)).finally(() =>
      assert.deepEqual(faults, []),
    );
    console.log(JSON.stringify(outcome ?? null));
  } finally {
    await browser.close();
  }
}

// A scenario that never ends would otherwise hold up every test after it.
setTimeout(() => assert.fail(`${scenario} has not ended`), 300_000).unref();
main();
