// outer -> middle -> inner, which are small enough to be inlined. Usage: node chain.js SECONDS
function inner(n, x) {
  for (let i = 0; i < n; i++) x = (Math.imul(x, 1103515245) + 12345) ^ (x >>> 7);
  return x;
}

function middle(n, x) {
  return (inner(n, x) + 1) | 0;
}

function outer(n, x) {
  for (let k = 0; k < 200; k++) x = middle(n, x);
  return x;
}

function run(seconds) {
  let x = 1;
  const start = process.cpuUsage();
  while (process.cpuUsage(start).user < seconds * 1e6) x = outer(10000, x);
  return x;
}

run(Number(process.argv[2]));
console.log("done");
