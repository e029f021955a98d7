//! `diff` and `/diff`, on two versions of a program with different names.

use super::{assert_refused, figure, first_name, json, run, with_stages};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::assert_within;
use crate::support::{Daemon, Target};

#[test]
fn gate_passes_the_same_work_and_names_the_function_that_has_grown() {
    let scratch = with_stages(&["api-1.0", "api-2.0"]);
    for (file, command) in [("base", "api-1.0 1"), ("same", "api-2.0 1"), ("slow", "api-2.0 2")] {
        scratch.sh(&format!("echo 400 | $PROFILER record -o {file}.pb.gz -- ./{command}"));
    }
    // The kernel's share of such a program depends on the machine's load.
    let diff = |words: &str| {
        run(&scratch, &format!("$PROFILER diff --frames native --hide 'libc|vdso' --ignore '^rest$' {words}"))
    };
    let (same, slow) =
        (diff("base.pb.gz same.pb.gz --fail-above 25"), diff("base.pb.gz slow.pb.gz --fail-above 25"));
    assert_eq!((same.status, slow.status, first_name(&slow.out)), (0, 3, "parse"), "{same:?}\n{slow:?}");
    assert!(slow.error.starts_with("Failed: parse has grown by over 25%"), "{slow:?}");
    for words in [
        "base.pb.gz slow.pb.gz",
        "slow.pb.gz base.pb.gz --fail-above 25",
        "base.pb.gz slow.pb.gz --fail-above 10 --per 3 --base-per 1",
    ] {
        assert_eq!(diff(words).status, 0, "{words}");
    }
    assert_eq!(diff("base.pb.gz slow.pb.gz --fail-above 25 -o change.svg").status, 3);
    assert!(scratch.sh("cat change.svg").contains("<title>api-2.0 ("));
    let top = scratch.sh(
        "$PROFILER diff base.pb.gz slow.pb.gz -o change.pb.gz; go tool pprof -top -cum change.pb.gz 2>&1",
    );
    assert!(top.contains(" parse\n"), "{top}");
    assert_refused(
        &scratch,
        "$PROFILER diff base.pb.gz slow.pb.gz --base-thread nobody",
        "the baseline has no samples",
    );
    assert_refused(&scratch, "$PROFILER diff base.pb.gz change.pb.gz", "change.pb.gz has negative values");
}

#[test]
fn release_that_has_run_for_less_time_is_compared_by_the_time_that_it_lived() {
    let scratch = with_stages(&["api-1.0", "api-2.0"]);
    let script = "read go; echo 600 | ./api-1.0 1; sleep 1; echo 150 | ./api-2.0 6; read end";
    let mut target = Target::start(&scratch, script);
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    let [old, new] = [target.ask(""), target.hear()];
    let found = json(&daemon, "/diff?comm=api-2.0&base.comm=api-1.0&since=1h");
    for (side, pid) in [("base", &old), ("new", &new)] {
        let process = &daemon.process_rows(&format!("pid={pid}"))[0];
        let [start, end] = ["started_at", "ended_at"]
            .map(|it| process[it].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        // A shell's child has the shell's name for a moment, and history knows that only to a second.
        let life = end.duration_since(start).as_secs_f64();
        assert_within(found[side]["lived_seconds"].as_f64().unwrap(), life, 0.05);
    }
    assert_within(
        figure(&found, "parse", "cores") * found["new"]["lived_seconds"].as_f64().unwrap(),
        0.9,
        0.15,
    );
    assert_within(figure(&found, "parse", "base_seconds"), 0.6, 0.2);
    assert_within(figure(&found, "parse", "share"), 2.0 / 3.0, 0.15);

    let diff =
        format!("$PROFILER diff --url {} --pid {new} --base-pid {old} --fail-above 50", daemon.address);
    let all = "--from $(curl -s --noproxy '*' ADDRESS/history | cut -d'\"' -f4)"
        .replace("ADDRESS", &daemon.address);
    let per_request = run(&scratch, &format!("{diff} {all} --per 150 --base-per 600"));
    assert_eq!((per_request.status, first_name(&per_request.out)), (3, "parse"), "{per_request:?}");
    assert_refused(&scratch, &format!("{diff} --since 1h"), "lacks some of the time");
    assert_refused(
        &scratch,
        &format!("{diff} --base-from -2d --base-until -1d"),
        "for the baseline, there is no data",
    );

    let request =
        r#"{"profile": {"comm": "api-2.0", "since": "1h"}, "base": {"comm": "api-1.0"}, "by": "share"}"#;
    let reply = daemon.grpc_reply("profiler.v1.ProfilerService/GetDiff", request);
    assert_eq!(first_name(reply["text"].as_str().unwrap()), "parse", "{reply}");
}
