//! Frames in the heap, in the VM's intrinsic stubs and in code from its AOT cache.

use super::{assert_whole, built, on_each_jdk, tour_command};
use crate::native::expect::{chosen, has, is_whole, with};
use crate::support::{Scratch, Stacks};

fn compiled(class: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("javac -nowarn -source 8 -target 8 -d . $W/java/{class}.java"));
    scratch
}

/// Whether the workload's frames in `stack` are the beginning of one of its two chains, with a branch at the end.
fn is_true_chain(stack: &[String]) -> bool {
    let own: Vec<&str> = stack.iter().filter_map(|it| it.strip_prefix("Frozen.")).collect();
    let trunk = own.iter().take_while(|it| it.starts_with("left") || it.starts_with("right"));
    [("left", 150), ("right", 7)].into_iter().any(|(side, depth)| {
        let levels = [vec![""], vec!["1"; depth], vec!["2", "3", "4"]].concat();
        let chain: Vec<String> = levels.iter().map(|level| format!("{side}{level}")).collect();
        let count = trunk.clone().count();
        count > 0 && (count == own.len() || count > depth + 1) && trunk.clone().eq(chain.iter().take(count))
    })
}

fn virtual_thread_has_its_frozen_frames_and_none_of_another(release: u32) {
    let scratch = compiled("Frozen");
    // ZGC leaves old references in the heap for a whole cycle, so most of its stacks keep the marker.
    for (flags, least_whole) in [
        ("-XX:+UseG1GC", 0.9),
        ("-XX:+UseSerialGC -XX:-UseCompressedOops -XX:TieredStopAtLevel=1", 0.9),
        ("-XX:+UseShenandoahGC -Xint", 0.8),
        ("-XX:+UseZGC", 0.0),
    ] {
        let java =
            format!("java-{release} -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Frozen::steady");
        let stacks = scratch.record(&format!("{java} -Xmx256m {flags} Frozen 0.7"));
        let working = with(&stacks, "Frozen.steady");
        let is_known =
            |stack: &[String]| is_whole(stack) && !has(stack, "[frozen frames]") && !has(stack, "[unknown*");
        let whole = chosen(&working, is_known);
        let wrong = chosen(&chosen(&with(&stacks, "Frozen.*;Frozen.*"), is_known), |stack| {
            !is_true_chain(stack) || !has(stack, "jdk.internal.vm.Continuation.enter")
        });
        assert!(wrong.0.is_empty(), "{flags}:\n{wrong}");
        let (found, all) = (whole.count(&[]), working.count(&[]));
        assert!(
            all > 30 && found as f64 >= least_whole * all as f64,
            "{flags}: {found} of {all}:\n{working}"
        );
    }
}
on_each_jdk!(virtual_thread_has_its_frozen_frames_and_none_of_another: jdk21 21, jdk25 25);

fn each_intrinsic_stub_has_its_callers(release: u32) {
    let stacks = compiled("Intrinsics").record(&format!("java-{release} Intrinsics 0.15"));
    // Frames are not whole while the VM deoptimizes them.
    let stacks = chosen(&stacks, |stack| !has(stack, "Deoptimization::*"));
    assert_whole(&stacks, 0.005);
    // The compiler's functions that emit calls of the stubs have similar names.
    let stacks = chosen(&stacks, |stack| !has(stack, "CompileBroker::*"));
    let stub = |part: &str| chosen(&stacks, |stack| stack.last().is_some_and(|it| it.contains(part)));
    for part in ["_implCompress", "AESCrypt", "updateBytesCRC32", "_arraycopy"] {
        let found: Stacks = stub(part);
        assert!(found.count(&[]) > 0 && found.share(&["Intrinsics.main"]) > 0.9, "{part}:\n{found}");
    }
}
on_each_jdk!(each_intrinsic_stub_has_its_callers: jdk11 11, jdk25 25);

#[test]
fn adapters_from_the_aot_cache_have_their_callers() {
    let scratch = built();
    let phases = "plain dispatch handles exceptions";
    let tour = |flags: &str, seconds| {
        tour_command(&format!("java-25 -XX:+UseG1GC -cp tour.jar {flags}"), seconds, phases)
    };
    scratch.sh(&format!("jar cf tour.jar *.class; {}", tour("-XX:AOTCacheOutput=tour.aot", 0.02)));
    // With only its callers compiled, each call of `apply` goes through an adapter.
    let flags = "-XX:AOTMode=on -XX:AOTCache=tour.aot -XX:CompileCommand=quiet '-XX:CompileCommand=exclude,Tour$*::apply'";
    let stacks = scratch.record(&tour(flags, 0.25));
    assert_whole(&stacks, 0.01);
    assert!(stacks.count(&["Tour.main", "Tour.dispatch", "I2C/C2I adapter*"]) > 0, "{stacks}");
}
