//! Node.js, with each of V8's ways to run a function.

use super::{contained, tour};
use crate::native::expect::{chosen, is_whole};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Stacks, Target};

/// `compare (shop.js)` becomes `compare`.
fn function(frame: &str) -> Option<&str> {
    frame.strip_suffix(" (shop.js)").or(frame.strip_suffix(" (shop.js:1)"))
}

fn share(stacks: &Stacks, keep: impl Fn(&[String]) -> bool) -> f64 {
    chosen(stacks, keep).count(&[]) as f64 / stacks.count(&[]) as f64
}

#[test]
fn javascript_frames_are_named_between_the_native_ones() {
    let scratch = Scratch::new();
    scratch.sh("cp $W/jit/shop.js .");
    // Without the optimising compilers, nothing is inlined.
    for (tiers, inlines) in
        [("", true), ("--no-opt --no-turbo-inlining", false), ("--no-opt --no-sparkplug", false)]
    {
        let node = format!("node --perf-basic-prof --interpreted-frames-native-stack {tiers} shop.js");
        let mut target = Target::start(&scratch, &contained("shop.js", &node));
        let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
        let sorting =
            ("Builtin:ArrayPrototypeSort", "node::Start*;...;Builtin:JSEntry;...;Builtin:ArrayPrototypeSort");
        let stacks = tour(&mut target, &daemon, &[sorting]);

        let stacks = chosen(&stacks, |stack| stack.iter().any(|frame| function(frame) == Some("checksum")));
        let has_true_callers = |stack: &[String]| {
            let names: Vec<_> = stack.iter().filter_map(|frame| function(frame)).collect();
            !is_whole(stack) || names == ["<anonymous>", "handle", "order", "compare", "checksum"]
        };
        if !inlines {
            assert!(share(&stacks, is_whole) > 0.9 && share(&stacks, has_true_callers) > 0.99, "{stacks}");
        }
        assert!(daemon.process_rows("").iter().any(|row| row["runtime"] == "jit"));
    }
}
