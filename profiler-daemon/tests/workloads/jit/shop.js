// For each line of input, computes, sorts, matches and parses for a while, and answers.
const fs = require("fs");

function checksum(x) {
  for (let i = 0; i < 200; i++) x = (x * 31 + i) | 0;
  return x;
}

function compare(a, b) {
  return checksum(a.price) - checksum(b.price);
}

function order(count) {
  const items = Array.from({ length: count }, (_, price) => ({ name: "item" + price, price }));
  items.sort(compare);
  for (let i = 0; i < 4; i++) JSON.parse(JSON.stringify(items)).forEach((it) => it.name.replace(/m(\d)/, "$1"));
}

function handle() {
  for (const start = process.cpuUsage(); process.cpuUsage(start).user < 400000; ) order(200);
}

while (fs.readSync(0, Buffer.alloc(64)) > 0) {
  handle();
  fs.writeSync(1, "done\n");
}
