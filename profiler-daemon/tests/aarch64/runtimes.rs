//! CPython, Go, CRuby and Node.js.

#[path = "../system/runtimes/go_stacks.rs"]
mod go_stacks;

use self::go_stacks::{PURE, WITH_C};
use crate::BUILT;
use crate::native::expect::{assert_never, chosen, is_whole, with};
use crate::watch::Watched;

/// A thread's first samples come before the daemon has told the BPF programs about it.
const MARKED: f64 = 0.1;

#[test]
fn python_frames_are_between_the_native_ones() {
    Watched::start(&format!("cd {BUILT}; exec python3 $W/python/tour.py")).assert_true(
        "plain mixed generators threads",
        MARKED,
        &[
            (
                "Shape.__init__;compute",
                "_start;...;Py_BytesMain;...;<module>;plain;计算;...;Shape.__init__;compute",
            ),
            ("call_back", "Py_BytesMain;...;<module>;mixed;...;call_back"),
            (
                "called_back;...;spin",
                "mixed;...;call_back;...;_PyFunction_Vectorcall;called_back;...;burn;spin",
            ),
            ("inner_items", "<module>;generators;...;outer_items;...;inner_items"),
            ("with_gil", "Thread.run;...;with_gil"),
            ("without_gil;...;spin", "Thread.run;...;without_gil;...;burn;spin"),
        ],
    );
}

#[test]
#[ignore = "long"]
fn ruby_frames_are_between_the_native_ones() {
    Watched::start("exec ruby --disable-gems $W/ruby/tour.rb").assert_true(
        "plain mixed threads fibers throws",
        MARKED,
        &[
            (
                "Shop::Table#sort",
                "_start;...;ruby_run_node;...;<main>;...;Object#plain;Shop.计算;Shop::Table#sort",
            ),
            (
                "block in Object#mixed",
                "<main>;...;Object#mixed;Hash#each_key;...;rb_hash_foreach;...;block in Object#mixed",
            ),
            ("Object#with_lock", "block in Object#threads;Object#with_lock"),
            ("Object#in_fiber", "block in Object#fibers;Object#in_fiber"),
            ("Object#throws", "_start;...;<main>;...;Object#throws"),
        ],
    );
}

/// `build` is a folder of the workloads.
fn assert_go(build: &str, more: &[(&str, &str)]) {
    let deep = format!("main.main;main.deep;{}main.spin", "main.descend;".repeat(3001));
    let expected = [&PURE[..], more, &[("main.descend;main.spin", &deep)]].concat();
    // The heap's profile would call `runtime.callers` during the start, where there is no stack to switch from.
    let stacks = Watched::start(&format!("GODEBUG=memprofilerate=0 exec {BUILT}/{build}/tour"))
        .assert_true("", MARKED, &expected);
    assert!(with(&stacks, "main.signal;...;runtime.sigtramp").count(&[]) > 0, "{stacks}");
    assert_never(&stacks, "[unsupported Go]");
    assert_never(&stacks, "main.yield;...;runtime.schedule");
    let cut = chosen(&stacks, |stack| !is_whole(stack));
    println!("{} of {} stacks are cut\n{cut}", cut.count(&[]), stacks.count(&[]));
}

#[test]
fn stripped_go_program_is_whole_on_all_its_stacks() {
    assert_go("go", &[]);
}

#[test]
#[ignore = "long"]
fn calls_between_go_and_c_are_joined() {
    let sigaction = (
        "main.ignoreSignal;...;x_cgo_sigaction",
        "runtime.sigaction.func1;runtime.callCgoSigaction;x_cgo_sigaction",
    );
    assert_go("cgo", &[&WITH_C[..], &[sigaction]].concat());
}

#[test]
#[ignore = "long"]
fn javascript_frames_are_between_the_native_ones() {
    let sorting = "node::Start*;...;Builtin:JSEntry;...;handle;...;Builtin:ArrayPrototypeSort";
    for tiers in ["", "--no-opt --no-turbo-inlining"] {
        let node =
            format!("exec node --perf-basic-prof --interpreted-frames-native-stack {tiers} $W/jit/shop.js");
        let stacks =
            Watched::start(&node).assert_true("", MARKED, &[("Builtin:ArrayPrototypeSort", sorting)]);
        let cut = chosen(&stacks, |stack| !is_whole(stack));
        println!("{} of {} stacks are cut\n{cut}", cut.count(&[]), stacks.count(&[]));
    }
}
