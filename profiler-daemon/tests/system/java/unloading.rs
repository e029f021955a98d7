//! A JVM that keeps freeing methods and code, and puts others of the same shape in their place.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{built, on_each_jdk};
use crate::support::{Scratch, Stacks, Target, eventually, require_root};

const CLASSES: u64 = 120;

/// Starts `record` on the workload, which writes to the file `unloaded` as it ends.
fn start(scratch: &Scratch, release: u32) -> Target {
    require_root();
    let java = format!("java-{release} -Xmx32m -XX:+UseSerialGC -Xbatch -XX:ReservedCodeCacheSize=3m");
    let java = format!("{java} -XX:TieredStopAtLevel=1 -Xloggc:collections Churn {CLASSES}");
    Target::start(scratch, &format!("exec $PROFILER record --output out.folded -- {java} > unloaded"))
}

/// Asserts that each short-lived method is one that ran where the stack has it, and counts them.
fn count_true_names(stacks: &Stacks) -> u64 {
    let mut named = 0;
    for (stack, count) in &stacks.0 {
        let slot = stack.iter().find_map(|frame| frame.strip_prefix("Churn.slot")?.parse::<u64>().ok());
        for number in
            stack.iter().filter_map(|frame| frame.strip_prefix("Churn$Short")?.get(..5)?.parse::<u64>().ok())
        {
            assert!(slot.is_none_or(|slot| slot == number % 7), "class {number} never ran there: {stack:?}");
            named += count;
        }
    }
    named
}

/// Holding the profiler up makes it read the JVM several classes after each sample.
fn hold_up_until_it_ends(mut recorder: Target) {
    let pid = Pid::from_child(&recorder.0);
    while recorder.0.try_wait().expect("the recorder").is_none() {
        kill_process(pid, Signal::STOP).expect("the recorder");
        std::thread::sleep(Duration::from_millis(100));
        kill_process(pid, Signal::CONT).expect("the recorder");
        std::thread::sleep(Duration::from_millis(150));
    }
}

fn unloaded_class_never_lends_its_name(release: u32) {
    let scratch = built();
    hold_up_until_it_ends(start(&scratch, release));
    assert!(
        scratch.sh("tail -n 1 unloaded").trim().parse::<u64>().expect("a count") > CLASSES / 2,
        "the JVM unloaded too little"
    );

    let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
    let named = count_true_names(&stacks);
    assert!(named > 20, "hardly any short-lived method was named:\n{stacks}");
    assert!(stacks.count(&["[unknown Java method]"]) > 20, "nothing was in doubt:\n{stacks}");
}
on_each_jdk!(unloaded_class_never_lends_its_name);

fn classes_unloaded_just_before_the_exit_lend_no_names(release: u32) {
    let scratch = built();
    let mut recorder = start(&scratch, release);
    let pid = Pid::from_child(&recorder.0);
    let text = |name| std::fs::read_to_string(scratch.path(name)).unwrap_or_default();
    eventually("some collections", || (text("collections").matches("Full").count() > 20).then_some(()));
    kill_process(pid, Signal::STOP).expect("the recorder");
    // Until the JVM is a zombie, its memory can be read.
    let state = format!("cat /proc/$(tr -d ' ' < /proc/{0}/task/{0}/children)/stat", recorder.pid());
    eventually("the exit", || scratch.sh(&state).contains(") Z ").then_some(()));
    kill_process(pid, Signal::CONT).expect("the recorder");
    assert!(recorder.0.wait().expect("the recorder").success());
    assert!(count_true_names(&Stacks::parse(&text("out.folded"))) > 0);
}
on_each_jdk!(classes_unloaded_just_before_the_exit_lend_no_names: jdk8 8, jdk25 25; jdk17 17);

fn redefined_class_never_lends_its_name(release: u32) {
    require_root();
    let scratch = built();
    scratch.sh(r"javac -nowarn -source 8 -target 8 -cp . -d . $W/java/Redefiner.java
        printf 'Premain-Class: Redefiner\nCan-Redefine-Classes: true\n' >manifest
        jar cfm agent.jar manifest Redefiner.class");
    let java =
        format!("java-{release} -XX:+UseSerialGC -Xbatch -XX:TieredStopAtLevel=1 -javaagent:agent.jar");
    let script = format!("exec $PROFILER record --output out.folded -- {java} Redefiner {CLASSES}");
    hold_up_until_it_ends(Target::start(&scratch, &script));
    let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
    assert!(count_true_names(&stacks) > 20, "hardly any redefined method was named:\n{stacks}");
}
on_each_jdk!(redefined_class_never_lends_its_name: jdk17 17, jdk25 25);
