//! Under default flags the compilers describe only safepoints, and no method is named for being near one.

use super::{built, on_each_jdk, tour_command};
use crate::native::expect::chosen;
use crate::support::{HERTZ, Stacks};

const SECONDS: f64 = 0.5;

/// The seconds of the stacks that end in `method`.
fn self_time(stacks: &Stacks, method: &str) -> f64 {
    chosen(stacks, |stack| stack.last().is_some_and(|leaf| leaf == method)).count(&[]) as f64 / HERTZ
}

fn loop_without_a_safepoint_keeps_its_time(release: u32) {
    let java = format!("java-{release} -XX:+UseSerialGC -Xbatch");
    let stacks = built().record(&tour_command(&java, SECONDS, "neighbour neighbour"));
    assert!(self_time(&stacks, "Tour.neighbour") > 0.8 * 2.0 * SECONDS, "{stacks}");
    assert!(
        stacks.count(&["Tour.neighbour", "Tour.now"]) * 10 < stacks.count(&["Tour.neighbour"]),
        "{stacks}"
    );
}
on_each_jdk!(loop_without_a_safepoint_keeps_its_time);

#[test]
fn inlined_time_stays_with_its_holder_unless_the_jvm_describes_it() {
    let scratch = built();
    let java = "java-21 -XX:+UseSerialGC -XX:-TieredCompilation -Xbatch -XX:CompileCommand=quiet \
        -XX:CompileCommand=dontinline,Tour::holder -XX:CompileCommand=inline,Tour::middle \
        -XX:CompileCommand=inline,Tour::leaf";
    let exact = format!("{java} -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints");
    for (java, method, is_held) in [(java, "Tour.holder", true), (&exact, "Tour.leaf", false)] {
        let command = tour_command(java, SECONDS, "holding");
        let stacks = scratch.record(&command);
        assert!(self_time(&stacks, method) > 0.7 * SECONDS, "{method}:\n{stacks}");

        let text = scratch.sh(&format!("$PROFILER record -F {HERTZ} -o out.txt -- {command}; cat out.txt"));
        let stated = text.lines().find_map(|line| line.strip_prefix("  Inlining")?.split_whitespace().next());
        let seconds = stated.map_or(0.0, |samples| samples.parse::<f64>().expect("a count") / HERTZ);
        assert!(if is_held { seconds > 0.7 * SECONDS } else { seconds < 0.1 * SECONDS }, "{text}");
    }
}
