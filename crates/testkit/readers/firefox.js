// Loads a file with the Firefox Profiler's own command line.
const { execFileSync, spawn } = require("node:child_process");

const env = { ...process.env, PROFILER_CLI_SESSION_DIR: `${process.cwd()}/firefox`, PROFILER_CLI_NO_SYMBOLICATE: "1" };
const program = require.resolve("@firefox-devtools/profiler-cli/dist/profiler-cli.js");
const run = (...words) =>
  execFileSync(process.execPath, [program, ...words, "--session", "test"], {
    env,
    encoding: "utf8",
    maxBuffer: 1 << 28,
    stdio: "pipe",
  });

// Its `load` gives the daemon only half a second to start, which a slow machine misses.
const daemon = spawn(process.execPath, [program, "--daemon", process.argv[2], "--session", "test"], {
  env,
  stdio: "ignore",
});

function whenLoaded(...words) {
  for (const deadline = Date.now() + 60000; ; ) {
    try {
      return run(...words);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

try {
  const info = whenLoaded("profile", "info", "--all");
  const [rows, markers] = [[], []];
  for (const thread of new Set(info.match(/\bt-\d+(?=:)/g))) {
    const { functions } = JSON.parse(run("thread", "functions", "--thread", thread, "--limit", "100000", "--json"));
    rows.push(...functions.map(({ name, selfSamples, totalSamples }) => [name, selfSamples, totalSamples]));
    markers.push(run("thread", "markers", "--thread", thread));
  }
  console.log(JSON.stringify([rows, [info, ...markers].join("\n")]));
} finally {
  daemon.kill();
}
