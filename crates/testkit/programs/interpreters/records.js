// Allocates as a service does: makes records, turns them into JSON and back, and indexes them. It takes a number of rounds.
const index = new Map();
for (let turn = 0; turn < Number(process.argv[2]); turn++) {
  const records = Array.from({ length: 1000 }, (_, id) => ({ id, name: `user ${turn} ${id}`, tags: [`${id}`, "new"] }));
  for (const { id, name } of JSON.parse(JSON.stringify(records))) {
    index.set(`${turn % 50} ${id}`, name.toUpperCase().split(" "));
  }
}
