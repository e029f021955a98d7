//! Samples carry what a process publishes: with the Kokkos Tools library under real Kokkos, and with a
//! program's own label table.

use std::collections::BTreeMap;

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::decode_pprof;
use crate::support::{Daemon, HERTZ, Scratch, Stacks, Target, require_root};

const STENCIL: [&str; 6] = ["solver", "step", "solve", "stencil", "main", "burn"];

/// A folder with the workload, and with `tool`, which runs a command under the library.
fn built() -> Scratch {
    let library = std::env::var("PROFILER_TEST_KOKKOS").expect("the library, from `cargo xtask test`");
    let scratch = Scratch::new();
    scratch.sh(&format!(
        r#"g++ -O1 -fopenmp -I/usr/include/trilinos $W/kokkos/solver.cpp -ltrilinos_kokkoscore -o solver
        echo 'export KOKKOS_TOOLS_LIBS="{library}" KOKKOS_PROFILE_LIBRARY="{library}" OMP_WAIT_POLICY=passive
              exec "$@"' >tool"#
    ));
    scratch
}

/// The seconds in a pprof profile by the values of `keys`, joined by spaces.
fn seconds_by(profile: &[u8], keys: &[&str]) -> BTreeMap<String, f64> {
    let profile = decode_pprof(profile);
    let string = |index: i64| &profile.string_table[index as usize];
    let mut sums = BTreeMap::new();
    for sample in &profile.sample {
        let values = keys.iter().flat_map(|key| sample.label.iter().filter(move |it| string(it.key) == key));
        let values: Vec<_> =
            values.map(|it| if it.str == 0 { it.num.to_string() } else { string(it.str).clone() }).collect();
        *sums.entry(values.join(" ")).or_default() += sample.value[1] as f64 / 1e9;
    }
    sums
}

#[test]
fn two_kernels_in_nested_regions_read_as_70_and_30_on_every_thread() {
    let scratch = built();
    let mut target = Target::start(&scratch, "exec sh tool ./solver");
    // It runs as well without a daemon.
    target.ask("0.05");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    // By its first answer, the daemon has looked at the processes that were there before it.
    daemon.text("/processes");
    target.ask("2");

    let profile = daemon.get("/profile?range=burn@solver").1;
    let seconds = seconds_by(&profile, &["kokkos_region", "kokkos_kernel", "tid"]);
    assert_eq!(seconds.len(), 4, "{seconds:?}");
    for (labels, heavy) in seconds.iter().filter(|(labels, _)| labels.starts_with("step/solve stencil ")) {
        let light = seconds[&labels.replace("solve stencil", "check norm")];
        assert!((heavy / (heavy + light) - 0.7).abs() < 0.04 && heavy + light > 1.7, "{seconds:?}");
    }
    std::fs::write(scratch.path("profile"), profile).unwrap();
    let tags = scratch.sh("go tool pprof -symbolize=none -tags profile 2>&1");
    assert!(tags.contains("kokkos_kernel") && tags.contains("): step/solve"), "{tags}");

    let stacks = daemon.folded("group=kernel");
    assert!((stacks.share(&["step", "solve", "stencil", "burn"]) - 0.7).abs() < 0.05, "{stacks}");
    assert!(stacks.share(&STENCIL) > 0.25, "{stacks}");
    let roots = [["step", "solve", "stencil"], ["step", "check", "norm"]];
    let mut burning = stacks.0.iter().filter(|(stack, _)| stack.iter().any(|frame| frame == "burn"));
    assert!(burning.all(|(stack, _)| roots.iter().any(|root| stack[1..4] == *root)), "{stacks}");
    assert_eq!(daemon.folded("").count(&["step"]), 0);

    // A wait has its own thread's labels, and the idle worker does not get the fallback slot's.
    target.ask("-1");
    let waits = daemon.folded("type=wall&seconds=0.5&group=kernel");
    assert!((waits.share(&["solver", "<input>*", "wait", "main", "[blocked]"]) - 0.5).abs() < 0.1, "{waits}");
    assert!((waits.share(&["solver", "[no kernel]"]) - 0.5).abs() < 0.1, "{waits}");
    assert_eq!(waits.count(&["<input>*", "[no kernel]"]), 0, "{waits}");
    target.ask("0");
    target.run_to_end();

    // The library is also found when it is loaded after profiling has begun.
    require_root();
    scratch.sh(&format!(
        "echo 0.5 | $PROFILER record -F {HERTZ} --group kernel -o out.folded -- sh tool ./solver"
    ));
    Stacks::parse(&scratch.sh("cat out.folded")).assert_time(&["step", "solve", "stencil", "burn"], 0.7);
}

#[test]
fn only_workers_get_the_launchers_labels() {
    require_root();
    let scratch = built();
    scratch.sh(
        "g++ -O1 -fopenmp -I/usr/include/trilinos $W/kokkos/solver.cpp -ltrilinos_kokkoscore -o linked_in \
         $(g++ -print-file-name=libgomp.a)",
    );
    for program in ["solver", "linked_in"] {
        scratch.sh(&format!(
            "echo 0.5 | $PROFILER record -F {HERTZ} --group kernel -o out.folded -- sh tool ./{program} 0.4"
        ));
        let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
        stacks.assert_time(&["step", "solve", "stencil", "burn"], 0.7);
        assert_eq!(stacks.count(&["step", "make_progress"]), 0, "{stacks}");
        stacks.assert_time(&["[no kernel]", "make_progress"], 0.4);
    }
}

#[test]
fn any_program_can_publish_a_label_and_a_broken_table_costs_only_labels() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -s $W/kokkos/label_table.c -o labeller");
    let mut target = Target::start(&scratch, "exec ./labeller");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    // The daemon looks at a program when it has the first sample.
    target.ask("first");
    daemon.text("/processes");
    ["4bf92f", "00f067", "fallback", "long", "wild"].into_iter().for_each(|id| _ = target.ask(id));
    let mut seconds = seconds_by(&daemon.get("/profile").1, &["service", "trace_id"]);
    seconds.remove("labeller first");
    assert_eq!(
        seconds.keys().collect::<Vec<_>>(),
        ["labeller", "labeller 00f067", "labeller 4bf92f", "labeller fallback"]
    );
    assert!(seconds["labeller"] > 0.34 && (seconds["labeller 4bf92f"] - 0.2).abs() < 0.03, "{seconds:?}");
}
