//! Every kind of Java code, under every compiler and collector.

use std::collections::HashSet;
use std::io::Read;

use profiler_proto::pprof::Profile;
use prost::Message;
use rustix::process::Signal;

use super::calls::assert_no_impossible_call;
use super::{assert_whole, built, on_each_jdk, tour_command};
use crate::support::{Daemon, Scratch, Stacks, Target, eventually, require_root};

const SECONDS: f64 = 0.25;

/// Runs `phases`, and checks what holds for all: the time is under each, whole, and truly called.
fn tour(scratch: &Scratch, java: &str, phases: &str) -> Stacks {
    println!("{java}");
    let stacks = scratch.record(&tour_command(java, SECONDS, phases));
    assert_whole(&stacks, 0.01);
    assert_no_impossible_call(&stacks);
    for phase in phases.split(' ').filter(|&phase| phase != "virtual") {
        // A phase also has to set itself up, which its own clock does not count.
        let found = stacks.count(&["JavaMain", "call_stub", "Tour.main", &format!("Tour.{phase}")]) as f64
            / crate::support::HERTZ;
        assert!(found > 0.8 * SECONDS, "{found:.3} s in {phase}:\n{stacks}");
    }
    stacks
}

/// Asserts that at least `share` of the samples in the first frame of `chain` have the rest of it.
#[track_caller]
fn assert_most(stacks: &Stacks, chain: &[&str], share: f64) {
    assert!(
        stacks.count(chain) as f64 > share * stacks.count(&chain[..1]) as f64,
        "too little under {chain:?}:\n{stacks}"
    );
}

fn one_stack_runs_through_java_stubs_jni_and_the_vm(release: u32) {
    // The frames inlined around a real call are exact without any flag.
    let java = format!("java-{release} -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Tour::leaf");
    let stacks = tour(&built(), &java, "plain deep dispatch jni intrinsics strings exceptions handles clock");
    assert_most(
        &stacks,
        &[&["Tour.deep"][..], &["Tour.descend"; 1201], &["Tour.plain", "Tour.batch"]].concat(),
        0.9,
    );
    assert_eq!(stacks.count(&["Tour.descend"; 1202]), 0);
    let jni = [
        "Tour.jni",
        "Tour.throughC",
        "Java_Tour_throughC",
        "call_back",
        "call_stub",
        "Tour.calledBack",
        "Tour.batch",
    ];
    assert_most(&stacks, &jni, 0.9);
    assert_most(&stacks, &["Tour.dispatch", "vtable stub"], 0.005);
    assert_most(&stacks, &["Tour.intrinsics", "Tour.copy", "jbyte_disjoint_arraycopy*"], 0.05);
    assert_most(
        &stacks,
        &["Tour.exceptions", "Tour.thrower", "java.lang.Throwable.fillInStackTrace", "JVM_FillInStackTrace"],
        0.05,
    );
    assert_most(&stacks, &["Tour.handles", "java.lang.invoke.LambdaForm*", "Tour$$Lambda.applyAsLong"], 0.5);
    assert_most(&stacks, &["Tour.clock", "Tour.now", "do_syscall_64_[k]"], 0.1);
}
on_each_jdk!(one_stack_runs_through_java_stubs_jni_and_the_vm);

fn each_collector_leaves_stacks_whole(release: u32) {
    let mut collectors = vec!["-XX:+UseG1GC", "-XX:+UseParallelGC", "-XX:+UseSerialGC"];
    // Otherwise ZGC frees the loop's first compiled form within 20 ms, at times before its samples are read.
    let [zgc, generational] = ["-XX:+UnlockExperimentalVMOptions", "-XX:+ZGenerational"]
        .map(|flag| format!("{flag} -XX:+UseZGC -XX:-ClassUnloading"));
    collectors.extend((release >= 11).then_some(zgc.as_str()));
    collectors.extend((release == 21).then_some(generational.as_str()));
    collectors.extend((release >= 17).then_some("-XX:+UseShenandoahGC"));
    let scratch = built();
    for collector in collectors {
        tour(&scratch, &format!("java-{release} -Xmx256m {collector}"), "garbage dispatch");
    }
}
on_each_jdk!(each_collector_leaves_stacks_whole);

#[test]
fn jvm_that_is_slow_to_start_has_whole_stacks_from_its_first_method_on() {
    // Touching the heap takes some tenths of a second, before there is an interpreter.
    let stacks = tour(&built(), "java-21 -Xms1g -Xmx1g -XX:+UseSerialGC -XX:+AlwaysPreTouch", "dispatch");
    assert!(stacks.count(&["[incomplete*", "[generated code]"]) <= 2, "{stacks}");
}

#[test]
fn samples_that_are_read_after_the_jvm_has_gone_are_marked_and_have_no_wrong_call() {
    let scratch = built();
    let command = tour_command("java-8", 0.5, "plain stay dispatch");
    let mut target = Target::start(&scratch, &format!("read go; exec {command}"));
    let pid = target.pid();
    let daemon = Daemon::for_pid(pid, &[]);
    let stacks = || daemon.folded(&format!("pid={pid}"));
    assert_eq!(target.ask("go"), "done");
    eventually("Java frames", || (stacks().count(&["Tour.plain"]) > 30).then_some(()));

    daemon.send_signal(Signal::STOP);
    target.tell("on");
    target.run_to_end();
    daemon.send_signal(Signal::CONT);
    eventually("the last samples", || {
        (stacks().count(&["[incomplete: code unreadable]"]) > 30).then_some(())
    });
    assert_no_impossible_call(&stacks());
}

fn deoptimized_frame_keeps_its_method(release: u32) {
    let java = format!(
        "java-{release} -Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Tour::invalidate"
    );
    let stacks = tour(&built(), &java, "deoptimized");
    stacks.assert_time(&["Tour.deoptimized", "Tour.assuming", "Tour.invalidate", "Tour.plain"], SECONDS);
}
on_each_jdk!(deoptimized_frame_keeps_its_method);

fn each_tier_gives_inlined_frames_with_file_and_line(release: u32) {
    let scratch = built();
    for tier in ["-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation"] {
        let java = format!("java-{release} -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints {tier}");
        let stacks = tour(&scratch, &java, "plain dispatch");
        assert_most(&stacks, &["Tour.plain", "Tour.batch", "Tour.middle", "Tour.leaf"], 0.85);

        require_root();
        scratch
            .sh(&format!("$PROFILER record --output out.pb.gz -- {}", tour_command(&java, SECONDS, "plain")));
        let lines = hottest_lines(&scratch);
        for method in ["plain", "batch", "middle", "leaf"] {
            let mark = format!("// line: {method}");
            let line = include_str!("../../workloads/java/Tour.java")
                .lines()
                .position(|it| it.ends_with(&mark))
                .expect("a marked line")
                + 1;
            assert!(
                lines.contains(&format!("Tour.{method} Tour.java:{line}")),
                "{tier}: no {method} at {line} in {lines:?}"
            );
        }
    }
}
on_each_jdk!(each_tier_gives_inlined_frames_with_file_and_line);

/// The functions and lines of the commonest stack in `out.pb.gz`.
fn hottest_lines(scratch: &Scratch) -> HashSet<String> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(scratch.path("out.pb.gz")).expect("a valid profile"))
        .read_to_end(&mut bytes)
        .expect("a valid profile");
    let profile = Profile::decode(&bytes[..]).expect("a valid profile");
    let hottest = profile.sample.iter().max_by_key(|sample| sample.value[0]).expect("a valid profile");
    let locations = profile.location.iter().filter(|location| hottest.location_id.contains(&location.id));
    let described = locations.flat_map(|location| &location.line).map(|line| {
        let function = profile
            .function
            .iter()
            .find(|function| function.id == line.function_id)
            .expect("a valid profile");
        let text = |index: i64| &profile.string_table[index as usize];
        format!("{} {}:{}", text(function.name), text(function.filename), line.line)
    });
    described.collect()
}

fn virtual_thread_shows_its_frames_on_its_carriers(release: u32) {
    let stacks = tour(&built(), &format!("java-{release}"), "virtual");
    let carrier = ["java.util.concurrent.ForkJoinPool.runWorker", "jdk.internal.vm.Continuation.run"];
    let below_carrier = |chain: &[&str]| stacks.count(&[&carrier, chain, &["Tour.batch"]].concat());
    let (whole, thawed) =
        (below_carrier(&["Tour.onVirtualThread"]), below_carrier(&["Tour.onVirtualThread", "Tour.parked"]));
    // A carrier's first samples have the marker. `special` checks the share of those that come later.
    let (marked, all) = (below_carrier(&["[frozen frames]"]), stacks.count(&["Tour.batch"]));
    assert!(
        whole - thawed > all / 4
            && thawed + marked > all / 4
            && thawed > marked
            && (whole + marked) as f64 > 0.99 * all as f64,
        "{whole} whole, {thawed} thawed and {marked} marked of {all}:\n{stacks}"
    );
}
on_each_jdk!(virtual_thread_shows_its_frames_on_its_carriers: jdk21 21, jdk25 25);

#[test]
fn jdk_of_the_distribution_gives_java_frames_and_names_its_stubs() {
    let scratch = built();
    let java = r#""$(dirname "$(readlink -f "$(command -v javac)")")/java""#;
    let stacks = scratch.record(&tour_command(java, SECONDS, "plain intrinsics"));
    assert_whole(&stacks, 0.01);
    stacks.assert_time(&["call_stub", "Tour.main", "Tour.plain"], SECONDS);
    assert_most(&stacks, &["Tour.intrinsics", "Tour.copy", "jbyte_disjoint_arraycopy*"], 0.05);
}
