//! JVMs that are not what they seem.

use super::{built, on_each_jdk, tour_command};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Stacks, Target, eventually, require_root};

#[test]
fn unknown_layout_is_reported_once_and_native_stacks_go_on() {
    require_root();
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -shared -fPIC $W/java/unknown_vm.c -o libjvm.so
         gcc -O2 -DMAIN $W/java/unknown_vm.c -o launcher -L. -ljvm -Wl,-rpath,$PWD");
    let record =
        |script| scratch.sh(&format!("$PROFILER record --output out.folded -- sh -c '{script}' 2>&1"));
    // A real JVM's tables look the same while they are being filled in.
    let log = record("./launcher 0.2");
    assert!(!log.contains("native stacks only"), "{log}");
    let log = record("./launcher 3 & ./launcher 3; wait");
    assert_eq!(
        log.matches("gives native stacks only: its layout is unknown: its tables lack").count(),
        1,
        "{log}"
    );
    Stacks::parse(&scratch.sh("cat out.folded")).assert_time(&["_start", "main", "run_vm", "spin"], 6.0);

    let target = Target::start(&scratch, "exec ./launcher 600");
    eventually("doctor to see the library", || {
        scratch
            .sh(&format!("$PROFILER doctor --pid {}", target.pid()))
            .contains("its layout is unknown")
            .then_some(())
    });
}

#[test]
fn layout_that_gives_wrong_names_is_reported_and_not_used() {
    let scratch = built();
    scratch.sh("gcc -O2 -shared -fPIC $W/java/misleading_tables.c -o misleading.so");
    let command = tour_command("java-21 -agentpath:$PWD/misleading.so", 600.0, "plain");
    let target = Target::start(&scratch, &format!("exec {command}"));
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    eventually("the marker", || {
        let stacks = daemon.folded("");
        assert_eq!(stacks.count(&["Tour*"]), 0, "{stacks}");
        (stacks.count(&["[unsupported JVM]", "[generated code]"]) > 50).then_some(())
    });
    let report = scratch.sh(&format!("$PROFILER doctor --pid {}", target.pid()));
    assert!(report.contains("native stacks only: its layout is unknown: the methods of"), "{report}");
}

fn corrupt_vm_costs_only_its_own_stacks(release: u32) {
    let scratch = built();
    let java = format!("java-{release} -Xmx16m -XX:+UseSerialGC");
    // The children put the daemon behind, and compiled code can be read only while its JVM lives.
    let command = tour_command(&java, 0.25, "dispatch corrupt plain stay");
    let mut target = Target::start(&scratch, &format!("read go; {command}"));
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("go");
    let stacks = daemon.folded("since=1h");
    assert!(stacks.count(&["Java_Tour_scribbleInChildren", "spin_alone"]) > 100, "{stacks}");
    assert!(stacks.count(&["Tour.corrupt", "spin_alone"]) > 0, "no child was read at all:\n{stacks}");
    stacks.assert_time(&["Tour.main", "Tour.plain"], 0.25);
}
on_each_jdk!(corrupt_vm_costs_only_its_own_stacks);
