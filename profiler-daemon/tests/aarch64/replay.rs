//! Every instruction of a program, and recorded samples of each runtime.

use crate::BUILT;
use crate::chain::assert_replays;
use crate::stepping::assert_steps_replay;

#[test]
fn every_instruction_unwinds_with_signed_addresses() {
    ["stepper.gnupac", "stepper.muslpac"].into_iter().for_each(assert_steps_replay);
}

#[test]
#[ignore = "long"]
fn every_instruction_unwinds_in_the_other_builds() {
    for build in ["gnu", "musl", "bare", "bare0", "muslbare", "static", "crypto"] {
        assert_steps_replay(&format!("stepper.{build}"));
    }
}

fn assert_java_replays(flags: &str) {
    let java = "java -XX:+UseSerialGC -XX:+PerfDisableSharedMem -XX:-Inline -Xbatch";
    assert_replays(&format!("exec {java} {flags} -cp {BUILT} Chain"), "Chain.main", "Chain.");
}

#[test]
fn hotspot_replays_compiled() {
    assert_java_replays("");
}

#[test]
#[ignore = "long"]
fn hotspot_replays_interpreted() {
    assert_java_replays("-Xint");
}

#[test]
fn cpython_replays() {
    assert_replays("exec python3 $W/chain.py", "Py_BytesMain", "");
}

#[test]
fn cruby_replays() {
    assert_replays("exec ruby --disable-gems $W/chain.rb", "ruby_run_node", "Object#");
}

#[test]
fn go_replays_from_the_system_stack_to_the_goroutine() {
    assert_replays("exec chain-go", "runtime.main", "main.");
}

#[test]
fn perf_map_replays() {
    let node = "node --perf-basic-prof --interpreted-frames-native-stack --no-turbo-inlining";
    assert_replays(&format!("exec {node} $W/chain.js"), "Builtin:JSEntry", "");
}
