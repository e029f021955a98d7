// A tree far larger than any that a test has time to sample.

/** 100,000 stacks that part below 3,000 common frames, as the daemon would send them. */
export function largeTree(weight = () => 1e7) {
  const functions = Array.from({ length: 20_000 }, (_, at) => [
    `function_${String(at).padStart(5, "0")}`,
    "native",
  ]);
  functions.unshift(["all", "root"]);
  const tree = { functions, depth: [], function: [], own: [], inlined: [] };
  const add = (depth, id, own = 0) => {
    tree.depth.push(depth);
    tree.function.push(id);
    tree.own.push(own);
    tree.inlined.push(0);
  };
  let stacks = 0;
  const branch = (depth, levels) => {
    for (let callee = 0; callee < 10; callee++) {
      add(depth, 3 + 10 * (depth % 100) + callee);
      if (levels > 1) branch(depth + 1, levels - 1);
      else
        for (let tail = 1; tail <= 8; tail++)
          add(depth + tail, 2000 + ((stacks * 7 + tail) % 18_000), tail === 8 ? weight(stacks++) : 0);
    }
  };
  add(0, 0);
  for (let depth = 1; depth <= 3000; depth++) add(depth, 1 + (depth % 2));
  branch(3001, 5);
  return tree;
}
