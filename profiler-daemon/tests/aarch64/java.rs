//! Debian's JDK, which is stripped.

#[path = "../system/java/calls.rs"]
mod calls;

use self::calls::assert_no_impossible_call;
use crate::BUILT;
use crate::hooks::reports::{assert_nothing_is_left_in, await_hooks, threads};
use crate::native::expect::{chosen, is_whole};
use crate::support::{Stacks, eventually};
use crate::watch::{Watched, catch_up};

/// Runs `phases`, and checks what holds for all: the stacks are whole, and truly called.
fn tour(flags: &str, seconds: f64, phases: &str) -> Stacks {
    let mut jvm = Watched::start(&format!(
        "exec java -cp {BUILT} {flags} Tour {BUILT}/tour.so {seconds} {phases} stay"
    ));
    assert_eq!(jvm.target.hear(), "done");
    let stacks = jvm.stacks();
    assert_no_impossible_call(&stacks);
    let cut = chosen(&stacks, |stack| !is_whole(stack));
    println!("{flags}: {} of {} stacks are cut\n{cut}", cut.count(&[]), stacks.count(&[]));
    assert!(cut.count(&[]) * 100 <= stacks.count(&[]));
    for phase in phases.split(' ') {
        let found = stacks.count(&["call_stub", "Tour.main", &format!("Tour.{phase}")]);
        assert!(found >= 50, "{found} samples in {phase}:\n{stacks}");
    }
    stacks
}

#[test]
fn one_stack_runs_through_java_stubs_and_jni() {
    let stacks = tour("-XX:+UseSerialGC", 0.5, "plain dispatch jni exceptions");
    let jni =
        ["Tour.throughC", "Java_Tour_throughC", "call_back", "call_stub", "Tour.calledBack", "Tour.batch"];
    assert!(stacks.count(&jni) * 2 > stacks.count(&["Tour.jni"]), "{stacks}");
}

#[test]
#[ignore = "long"]
fn each_tier_and_collector_leaves_stacks_whole() {
    let all = "plain deep dispatch jni intrinsics strings exceptions handles clock garbage";
    for flags in [
        "-Xint",
        "-XX:TieredStopAtLevel=1 -XX:+UseG1GC",
        "-XX:-TieredCompilation -XX:+UseG1GC",
        "-XX:+PreserveFramePointer -XX:+UseParallelGC",
    ] {
        tour(flags, 1.5, all);
    }
    for collector in ["-XX:+UseZGC -XX:-ClassUnloading", "-XX:+UseShenandoahGC"] {
        tour(&format!("-Xmx256m {collector}"), 3.0, "garbage dispatch");
    }
    tour(
        "-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Tour::invalidate",
        1.0,
        "deoptimized",
    );
}

#[test]
fn thread_has_its_creator_and_its_object() {
    let mut jvm = Watched::start(&format!("exec java -XX:TieredStopAtLevel=1 -cp {BUILT} Hirer"));
    let (daemon, pid) = (jvm.daemon, jvm.target.pid());
    jvm.target.ask("");
    catch_up(daemon);
    await_hooks(daemon, pid, "attached");
    jvm.target.ask("");
    catch_up(daemon);
    let creation = ["Hirer.main", "Hirer.hire", "java.lang.Thread.start", "pthread_create"];
    let hired =
        eventually("the thread", || threads(daemon, pid).into_iter().rfind(|it| it.name == "Thread-1"));
    assert!(hired.was_made_by(&creation) && hired.vm_thread.is_some() && hired.role == "java", "{hired:?}");
    assert!(!hired.creation_stack.iter().any(|it| it.ends_with("@plt")), "{hired:?}");
    assert!(jvm.stacks().count(&["Hirer.run", "Hirer.compute"]) > 0);
    assert_nothing_is_left_in(pid);
}
