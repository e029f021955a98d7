//! A JVM that keeps freeing methods and code, and puts others of the same shape in their place.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{built, on_each_jdk};
use crate::support::{Stacks, Target, require_root};

const CLASSES: u64 = 120;

fn unloaded_class_never_lends_its_name(release: u32) {
    require_root();
    let scratch = built();
    let flags = "-Xmx32m -XX:+UseSerialGC -Xbatch -XX:ReservedCodeCacheSize=3m -XX:TieredStopAtLevel=1";
    let command = format!(
        "exec $PROFILER record --output out.folded -- java-{release} {flags} Churn {CLASSES} > unloaded"
    );
    let mut recorder = Target::start(&scratch, &command);

    // Holding the profiler up makes it read the JVM several classes after each sample.
    let pid = Pid::from_child(&recorder.0);
    while recorder.0.try_wait().expect("the recorder").is_none() {
        kill_process(pid, Signal::STOP).expect("the recorder");
        std::thread::sleep(Duration::from_millis(100));
        kill_process(pid, Signal::CONT).expect("the recorder");
        std::thread::sleep(Duration::from_millis(150));
    }
    assert!(
        scratch.sh("cat unloaded").trim().parse::<u64>().expect("a count") > CLASSES / 2,
        "the JVM unloaded too little"
    );

    let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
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
    assert!(named > 20, "hardly any short-lived method was named:\n{stacks}");
    assert!(
        stacks.count(&["Churn.main", "Churn.repeat", "[unknown Java method]"]) > 20,
        "nothing was in doubt:\n{stacks}"
    );
}
on_each_jdk!(unloaded_class_never_lends_its_name);
