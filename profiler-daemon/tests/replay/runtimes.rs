//! Recorded samples of each runtime.

use crate::chain::assert_replays;

#[test]
fn hotspot_replays_interpreted_and_compiled() {
    for java in ["java-8", "java-17 -Xint", "java-25"] {
        let flags = "-XX:+UseSerialGC -XX:+PerfDisableSharedMem -XX:-Inline -Xbatch";
        let build = "javac -nowarn -Xlint:-options --release 8 -d . $W/Chain.java";
        assert_replays(&format!("{build}; exec {java} {flags} Chain"), "Chain.main", "Chain.");
    }
}

#[test]
fn cpython_replays() {
    for minor in [9, 11, 14] {
        assert_replays(&format!("exec python-3.{minor} $W/chain.py"), "Py_BytesMain", "");
    }
}

#[test]
fn cruby_replays_interpreted_and_compiled() {
    for ruby in ["/usr/bin/ruby", "ruby-4.0 --yjit --yjit-call-threshold=1"] {
        assert_replays(&format!("exec {ruby} $W/chain.rb"), "ruby_run_node", "Object#");
    }
}

#[test]
fn go_replays_from_the_system_stack_to_the_goroutine() {
    assert_replays("go build -ldflags=-s -o chain $W/chain.go; exec ./chain", "runtime.main", "main.");
}

#[test]
fn perf_map_replays() {
    let node = "node --perf-basic-prof --interpreted-frames-native-stack --no-turbo-inlining";
    assert_replays(&format!("exec {node} $W/chain.js"), "Builtin:JSEntry", "");
}
