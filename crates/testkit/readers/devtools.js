// Runs Chrome DevTools' own parsers on a .cpuprofile or a trace. Amounts are microseconds.
const fs = require("node:fs");

const engine = (file) => import(require.resolve(`@paulirish/trace_engine/${file}`));

/** A function counts once in a total. */
function rowsOf(roots, describe) {
  const rows = [];
  for (const waiting = roots.map((node) => [node, []]); waiting.length > 0; ) {
    const [node, above] = waiting.pop();
    const [name, own, total] = describe(node);
    rows.push([name, own, above.includes(name) ? 0 : total]);
    waiting.push(...node.children.map((child) => [child, [...above, name]]));
  }
  return rows;
}

async function read(file) {
  await engine("analyze-trace.mjs");
  if (file.nodes) {
    const model = new (await engine("models/cpu_profile/CPUProfileDataModel.js")).CPUProfileDataModel(file);
    return [
      rowsOf(model.profileHead.children, (node) => [node.functionName, 1000 * node.self, 1000 * node.total]),
      null,
    ];
  }
  const model = (await engine("models/trace/trace.js")).TraceModel.Model.createWithAllHandlers();
  await model.parse(file.traceEvents);
  const threads = [...model.parsedTrace().data.Renderer.processes.values()].flatMap((process) => [
    ...process.threads.values(),
  ]);
  const roots = threads.flatMap((thread) => [...(thread.tree?.roots ?? [])]);
  return [
    rowsOf(roots, ({ entry, selfTime }) => [entry.name, selfTime, entry.dur]),
    threads.map((thread) => thread.name),
  ];
}

read(JSON.parse(fs.readFileSync(process.argv[2]))).then((seen) => console.log(JSON.stringify(seen)));
