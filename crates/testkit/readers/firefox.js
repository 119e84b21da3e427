// Loads a file with the Firefox Profiler's own command line.
const { execFileSync, spawn } = require("node:child_process");
const { existsSync, mkdtempSync, readFileSync } = require("node:fs");

const folder = mkdtempSync(`${process.cwd()}/firefox`);
const env = { ...process.env, PROFILER_CLI_SESSION_DIR: folder, PROFILER_CLI_NO_SYMBOLICATE: "1" };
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

// A command that comes as the daemon starts takes the session for stale and deletes it, so the log is read instead.
function waitUntilLoaded() {
  const log = `${folder}/test.log`;
  for (const deadline = Date.now() + 60000; ; ) {
    const said = existsSync(log) ? readFileSync(log, "utf8") : "";
    if (said.includes("Profile loaded successfully")) return;
    if (said.includes("[ERROR]") || Date.now() > deadline) throw new Error(`The profile did not load:\n${said}`);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
  }
}

try {
  waitUntilLoaded();
  const info = run("profile", "info", "--all");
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
