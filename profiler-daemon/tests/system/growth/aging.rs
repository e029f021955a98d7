//! Frames that have left history leave every cache too, and their ids are safe to use again.

use std::collections::BTreeSet;
use std::ops::Range;

use super::command;
use super::meter::Metered;
use crate::support::{Scratch, Target, eventually};

/// Each program has chains of this many functions `step_N`, of which each calls the next and the last spins.
const DEPTH: usize = 20;
const CHAINS: usize = 200;

/// A program that reads lines `FIRST END`, runs those chains, and says `ready`.
struct Program {
    file: &'static str,
    /// With `FUNCTIONS` and `STARTS` in it.
    source: &'static str,
    /// With `NAME` and `NEXT` in it.
    function: &'static str,
    /// With `NAME` in it.
    start: &'static str,
    script: &'static str,
}

const C: Program = Program {
    file: "steps.c",
    source: r#"#include <stdio.h>
        void spin(void) { for (volatile int i = 0; i < 3000000; i++); }
        FUNCTIONS
        void (*starts[])(void) = {STARTS};
        int main(void) {
            for (int at, end; scanf("%d %d", &at, &end) == 2; puts("ready"), fflush(stdout))
                while (at < end) starts[at++]();
        }"#,
    function: "void NAME(void) { NEXT(); }",
    start: "NAME,",
    script: "gcc steps.c -o steps; exec ./steps",
};

const INTERPRETED_JAVA: Program = Program {
    file: "Steps.java",
    source: r#"public class Steps {
        static void spin() { for (long end = System.nanoTime() + 4_000_000; System.nanoTime() < end;); }
        FUNCTIONS
        static Runnable[] starts = {STARTS};
        public static void main(String[] args) {
            for (java.util.Scanner in = new java.util.Scanner(System.in); in.hasNext(); System.out.println("ready"))
                for (int at = in.nextInt(), end = in.nextInt(); at < end; at++) starts[at].run();
        }
    }"#,
    function: "static void NAME() { NEXT(); }",
    start: "Steps::NAME,",
    script: "javac --release 8 -nowarn Steps.java; exec java-21 -Xint Steps",
};

const COMPILED_JAVA: Program = Program {
    script: "javac --release 8 -nowarn Steps.java
        exec java-21 -Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet \
            '-XX:CompileCommand=compileonly,Steps::*' Steps",
    ..INTERPRETED_JAVA
};

const PYTHON: Program = Program {
    file: "steps.py",
    source: "import sys\ndef spin(): sum(range(300000))\nFUNCTIONS\nstarts = [STARTS]\nfor line in sys.stdin:
        for at in range(*map(int, line.split())): starts[at]()
        print('ready', flush=True)",
    function: "def NAME(): NEXT()",
    start: "NAME,",
    script: "exec python-3.12 steps.py",
};

const NODE: Program = Program {
    file: "steps.js",
    source: "function spin() { for (const end = Date.now() + 5; Date.now() < end;); }
        FUNCTIONS
        const starts = [STARTS];
        require('readline').createInterface({input: process.stdin}).on('line', line => {
            starts.slice(...line.split(' ').map(Number)).forEach(start => start());
            console.log('ready');
        });",
    function: "function NAME() { NEXT(); }",
    start: "NAME,",
    // Its perf map goes into a /tmp that ends with it.
    script: "exec unshare -m sh -ec 'mount -t tmpfs none /tmp; cp steps.js /tmp; cd /tmp
        exec node --perf-basic-prof --interpreted-frames-native-stack steps.js'",
};

impl Program {
    fn start(&self, scratch: &Scratch) -> Target {
        let name = |step: usize| format!("step_{step}");
        let next =
            |step: usize| if (step + 1).is_multiple_of(DEPTH) { "spin".into() } else { name(step + 1) };
        let function = |step| self.function.replace("NAME", &name(step)).replace("NEXT", &next(step)) + "\n";
        let start = |chain: usize| self.start.replace("NAME", &name(chain * DEPTH));
        let source = self.source.replace("STARTS", &(0..CHAINS).map(start).collect::<String>());
        let source =
            source.replace("FUNCTIONS", &(0..CHAINS * DEPTH).rev().map(function).collect::<String>());
        std::fs::write(scratch.path(self.file), source).expect("a scratch folder");
        let mut target = Target::start(scratch, self.script);
        command(&mut target, "0 1");
        target
    }
}

/// Runs `chains` until samples have been at the ends of nine in ten. No stack may mix two chains.
fn await_chains(daemon: &Metered, target: &mut Target, chains: Range<usize>) {
    let mut seen = BTreeSet::new();
    eventually("samples of the chains", || {
        command(target, format!("{} {}", chains.start, chains.end));
        for (stack, _) in daemon.folded("since=4s").0 {
            let number = |name: &String| name.split_once("step_")?.1.split(' ').next()?.parse::<usize>().ok();
            let steps: Vec<usize> = stack.iter().filter_map(number).collect();
            assert!(steps.is_sorted() && steps.iter().all(|it| it / DEPTH == steps[0] / DEPTH), "{stack:?}");
            seen.extend((steps.len() == DEPTH).then(|| steps[0] / DEPTH));
        }
        (seen.range(chains.clone()).count() * 10 >= chains.len() * 9).then_some(())
    });
}

#[test]
fn frames_that_leave_history_are_forgotten_and_found_again() {
    const HALF: usize = CHAINS / 2;
    let check = |program: Program| {
        let scratch = Scratch::new();
        let mut target = program.start(&scratch);
        let daemon = Metered::start(&scratch, &target, "--history 5s --frequency 499");
        let frames = || daemon.metric_value("profiler_frames") as usize;
        await_chains(&daemon, &mut target, 0..HALF);
        eventually("many frames", || (frames() > HALF * DEPTH * 3 / 4).then_some(()));
        eventually(&format!("few frames of `{}`", program.script), || {
            // A process that is idle would lose its caches anyway.
            command(&mut target, "0 1");
            std::thread::sleep(std::time::Duration::from_millis(200));
            (frames() < HALF * DEPTH / 2).then_some(())
        });
        // The new chains take the ids that the old ones had.
        await_chains(&daemon, &mut target, HALF..CHAINS);
        await_chains(&daemon, &mut target, 0..HALF);
    };
    // Most of the time is spent waiting.
    std::thread::scope(|scope| {
        for program in [C, INTERPRETED_JAVA, COMPILED_JAVA, PYTHON, NODE] {
            scope.spawn(move || check(program));
        }
    });
}
