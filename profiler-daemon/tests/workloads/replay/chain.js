// Keeps its main thread in outer, middle and leaf.
const fs = require("fs");

let sink = 0;

function leaf() {
  for (let i = 0; i < 1000000; i++) sink = (sink * 31 + i) & 0xffff;
}

function middle() {
  leaf();
  return sink;
}

function outer() {
  return middle() + 1;
}

for (let turn = 0; ; turn++) {
  if (turn === 20) fs.writeSync(1, "ready\n");
  outer();
}
