// Once `serve` is compiled, `leak` allocates from inside it, by a path that lies after all its other code.
const kept = [];
let served = 0;

function leak() {
  kept[served % 1000] = [served, served, served, served, served, served, served, served];
}

function serve() {
  leak();
  served++;
}

for (let turn = 0; turn < 3000000; turn++) serve();
