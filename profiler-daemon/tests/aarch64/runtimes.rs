//! CPython, Go, CRuby and Node.js.

#[path = "../system/runtimes/go_stacks.rs"]
mod go_stacks;
#[path = "../system/runtimes/rounds.rs"]
mod rounds;

use self::go_stacks::{PURE, WITH_C};
use self::rounds::tour;
use crate::native::expect::{assert_never, chosen, has, is_whole, with};
use crate::support::Stacks;
use crate::watch;

/// Has `command` run `phases` until many stacks have each of `expected`. All that have its last but one frame and no
/// marker must have the rest, and nine in ten have no marker.
fn assert_phases(command: &str, phases: &str, expected: &[&[&str]]) -> Stacks {
    let (mut target, daemon) = watch(command);
    for round in 1.. {
        target.ask(phases);
        let stacks = daemon.folded("since=30m");
        let is_enough = expected.iter().all(|chain| {
            let phase = with(&stacks, &chain[chain.len() - 2..].join(";...;"));
            let plain = chosen(&phase, |stack| !has(stack, "[*"));
            assert_eq!(plain.count(chain), plain.count(&[]), "not all have {chain:?}:\n{plain}");
            let is_enough = plain.count(&[]) >= 20 && plain.count(&[]) * 10 >= phase.count(&[]) * 9;
            assert!(is_enough || round < 10, "too few have {chain:?}:\n{phase}\n{stacks}");
            is_enough
        });
        if is_enough {
            return stacks;
        }
    }
    unreachable!()
}

const ROOT: &str = "__libc_start_main*";

#[test]
fn python_frames_are_between_the_native_ones() {
    assert_phases(
        "python3 $W/python/tour.py",
        "plain mixed generators threads",
        &[
            &[ROOT, "<module>", "plain", "计算", "Shape.__init__", "compute"],
            &[ROOT, "<module>", "mixed", "call_back", "called_back", "spin"],
            &[ROOT, "<module>", "generators", "outer_items", "inner_items", "compute"],
            &["Thread.run", "with_gil", "compute"],
            &["Thread.run", "without_gil", "spin"],
        ],
    );
}

#[test]
#[ignore = "long"]
fn ruby_frames_are_between_the_native_ones() {
    assert_phases(
        "ruby --disable-gems $W/ruby/tour.rb",
        "plain mixed threads fibers throws",
        &[
            &[
                ROOT,
                "ruby_run_node",
                "<main>",
                "Object#plain",
                "Shop.计算",
                "Shop::Table#sort",
                "Object#count",
            ],
            &[ROOT, "Object#mixed", "Hash#each_key", "rb_hash_foreach", "block in Object#mixed", "deflate"],
            &["block in Object#threads", "Object#with_lock", "Object#count"],
            &["block in Object#fibers", "Object#in_fiber", "Object#count"],
            &[ROOT, "<main>", "Object#throws", "Object#for_a_while"],
        ],
    );
}

fn assert_go(program: &str, more: &[(&str, &str)]) {
    let (mut target, daemon) = watch(program);
    let deep = format!("main.main;main.deep;{}main.spin", "main.descend;".repeat(3001));
    let stacks =
        tour(&mut target, &daemon, &[&PURE[..], more, &[("main.descend;main.spin", &deep)]].concat());
    assert!(with(&stacks, "main.signal;...;runtime.sigtramp").count(&[]) > 0, "{stacks}");
    assert_never(&stacks, "[unsupported Go]");
    assert_never(&stacks, "main.yield;...;runtime.schedule");
    let cut = chosen(&stacks, |stack| !is_whole(stack));
    println!("{} of {} stacks are cut\n{cut}", cut.count(&[]), stacks.count(&[]));
}

#[test]
fn stripped_go_program_is_whole_on_all_its_stacks() {
    assert_go("tour-go", &[]);
}

#[test]
#[ignore = "long"]
fn calls_between_go_and_c_are_joined() {
    assert_go("tour-cgo", &WITH_C);
}

#[test]
#[ignore = "long"]
fn javascript_frames_are_between_the_native_ones() {
    for tiers in ["", "--no-opt --no-turbo-inlining"] {
        let (mut target, daemon) = watch(&format!(
            "node --perf-basic-prof --interpreted-frames-native-stack {tiers} $W/jit/shop.js"
        ));
        let sorting = "node::Start*;...;Builtin:JSEntry;...;handle;...;Builtin:ArrayPrototypeSort";
        tour(&mut target, &daemon, &[("Builtin:ArrayPrototypeSort", sorting)]);
    }
}
