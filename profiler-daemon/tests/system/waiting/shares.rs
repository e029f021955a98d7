//! Known shares of computing and waiting, under the right stacks.

use super::{built, covering, elapsed, figures, started};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::figure_before;
use crate::support::{Daemon, HERTZ, Scratch, Stacks, Target};

const IN_C: [&[&str]; 4] = [
    &["_start", "main", "compute"],
    &["_start", "main", "doze"],
    &["_start", "main", "contend"],
    &["_start", "main", "receive"],
];
const IN_JAVA: [&[&str]; 4] = [
    &["Shares.main", "Shares.timed", "Shares.compute"],
    &["Shares.main", "Shares.timed", "Shares.doze"],
    &["Shares.main", "Shares.timed", "Shares.contend"],
    &["Shares.main", "Shares.timed", "Shares.receive"],
];
/// Where in the kernel the last three wait.
const KERNEL: [&str; 3] = ["do_syscall_64_[k]", "futex_wait*", "vfs_read_[k]"];

/// Asserts that each of `chains` has its seconds of `truth`, within `points` of their sum.
#[track_caller]
fn assert_shares(stacks: &Stacks, chains: &[&[&str]], truth: &[f64], points: f64) {
    let whole: f64 = truth.iter().sum();
    for (chain, seconds) in chains.iter().zip(truth) {
        let found = stacks.count(chain) as f64 / HERTZ;
        let error = 100.0 * (found - seconds) / whole;
        println!("{chain:?}: {error:+.2} points");
        assert!(error.abs() <= points, "{found:.3} s under {chain:?}, not {seconds:.3} s:\n{stacks}");
    }
}

fn check(mut target: Target, chains: [&[&str]; 4], idler: &str, idle_chain: &[&str]) {
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    let idler = format!("type=offcpu&format=folded&thread={idler}");
    let requests = [
        "type=wall&format=folded",
        "type=offcpu&format=folded",
        "type=wall&state=running&format=folded",
        &idler,
    ];
    let (replies, truth) = covering(&daemon, requests, || figures(&target.ask("2.5")));
    let [wall, off, running, idle] = replies.map(|folded| Stacks::parse(&folded));

    assert_shares(&wall, &chains, &truth[..4], 3.0);
    assert_shares(&off, &chains, &truth[4..], 3.0);
    for (chain, kernel) in chains[1..].iter().zip(KERNEL) {
        let blocked = [*chain, &[kernel, "[blocked]"][..]].concat();
        assert!(
            off.count(&blocked) as f64 > 0.97 * off.count(&[*chain, &["[blocked]"][..]].concat()) as f64,
            "{off}"
        );
    }
    assert!(
        off.count(&[chains[1], &["[blocked]"][..]].concat())
            > off.count(&[chains[0], &["[blocked]"][..]].concat())
    );
    assert_eq!(off.count(&["[blocked]"]) + off.count(&["[runnable]"]), off.count(&[]), "{off}");
    assert_eq!(off.count(&["bpf_*"]) + off.count(&["__schedule_[k]"]), 0, "{off}");
    assert_eq!(running.count(&["[blocked]"]) + running.count(&["[runnable]"]), 0, "{running}");
    assert_shares(&running, &chains[..1], &[truth[0] - truth[4]], 10.0);
    // It has not run since before the daemon began.
    assert!(idle.share(idle_chain) > 0.999 && idle.count(&[]) as f64 > 2.5 * HERTZ, "{idle}");
    assert_eq!(idle.count(&["[incomplete*"]), 0, "{idle}");
}

#[test]
fn c_program_shows_its_shares() {
    let scratch = built();
    check(started(&scratch, "./shares"), IN_C, "idler", &["idle_forever", "do_syscall_64_[k]", "[blocked]"]);
}

#[test]
fn java_program_shows_its_shares() {
    let scratch = Scratch::new();
    scratch.sh("javac -nowarn -source 8 -target 8 -d . $W/waiting/Shares.java");
    let chain = ["Shares.idleForever", "java.util.concurrent.locks.LockSupport.park", "[blocked]"];
    for java in ["java-8", "java-25"] {
        check(started(&scratch, &format!("{java} Shares")), IN_JAVA, "idler-with-a-long-name", &chain);
    }
}

/// The two threads wake each other tens of thousands of times a second, on whichever CPU is free.
#[test]
fn waits_too_many_to_copy_keep_their_shares_and_totals() {
    let scratch = built();
    // One sampled wait behind another program would stand for several points.
    let mut target = started(&scratch, "nice -n -20 ./shares briefly");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    let requests = [
        "type=wall&thread=shares&format=folded",
        "type=wall&thread=partner&format=text",
        "type=offcpu&thread=partner&format=text",
        "type=offcpu&format=text",
    ];
    let ([main, wall, off, all], truth) = covering(&daemon, requests, || figures(&target.ask("3")));
    assert_shares(&Stacks::parse(&main), &[&["main", "brief"], &["main", "longer"]], &truth[..2], 10.0);

    let total = |text: &str| ["s running", "s runnable", "s blocked"].map(|it| figure_before(text, it));
    assert!((total(&wall).iter().sum::<f64>() - elapsed(&wall)).abs() < 0.005, "{wall}");
    let [running, ..] = total(&wall);
    assert!(
        total(&off)[0] == 0.0 && total(&off).iter().sum::<f64>() < elapsed(&off) - running + 0.05,
        "{off}"
    );
    assert!(figure_before(&all, "taken") < 2000.0 * elapsed(&all), "{all}");
}

/// All of the first window's 4,000 switches are due to be copied, before the spacing can adapt.
#[test]
fn sudden_storm_of_switches_meets_the_cap_on_copies() {
    let scratch = Scratch::new();
    let text = scratch.sh("gcc -O2 -pthread $W/waiting/storm.c -o storm
        $PROFILER record --type offcpu --state blocked -- nice -n -20 ./storm");
    // Besides the copies, each thread snapshot may find each thread.
    let most = (2000.0 + 50.0 * 20.0) * 0.6;
    println!("{} stacks", figure_before(&text, "taken"));
    assert!((150.0..most).contains(&figure_before(&text, "taken")) && text.contains("napper"), "{text}");
}

#[test]
fn record_times_a_command_from_its_birth_to_its_end() {
    let scratch = built();
    for (flags, phases) in [("--type wall", 0..4), ("--type offcpu", 4..8)] {
        let truth =
            figures(&scratch.sh(&format!("echo 1 | $PROFILER record {flags} -o out.folded -- ./shares")));
        let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
        assert_shares(&stacks, &IN_C, &truth[phases], 3.0);
        assert!(stacks.count(&["idle_forever", "[blocked]"]) as f64 > 0.9 * HERTZ, "{stacks}");
    }
    scratch.sh("echo 0.3 | $PROFILER record --type wall --thread 'idl*' -o out.folded -- ./shares");
    let idle = Stacks::parse(&scratch.sh("cat out.folded"));
    assert!(idle.share(&["idle_forever"]) > 0.9, "{idle}");
    let text = scratch.sh("$PROFILER record --no-hooks --type wall --state blocked -- sleep 0.3");
    assert!(figure_before(&text, "s blocked") >= 0.29 && figure_before(&text, "s running") == 0.0, "{text}");
}
