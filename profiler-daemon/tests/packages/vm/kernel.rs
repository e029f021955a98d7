//! What depends on the kernel, with the daemon as root and the whole guest as its scope.

use std::collections::BTreeSet;

use profiler_common::runtime::WALKERS;
use serde_json::Value;

use super::{Client, Guest, Targets, sampling, step};
use crate::support::Stacks;

const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";
/// The kernel refuses a program when it has followed this many instructions.
const VERIFIER_LIMIT: u32 = 1_000_000;
/// How many programs a daemon has loaded, at least, while it times waits.
const PROGRAMS: usize = 13;
const CHAIN: [&str; 6] = ["chain", "_start", "main", "outer", "inner", "spin"];

pub fn check(guest: &mut Guest, targets: &Targets) {
    let client = Client::local();
    let code = format!("code {}", targets.java);
    let (objects_before, code_before) = step("before the daemon", || (bpf_objects(guest), guest.sh(&code)));
    let daemon = step("start with a CPU offline", || {
        guest.sh(&format!("echo 0 >{ONLINE}"));
        guest.try_sh("serve").expect("the daemon did not start: its log is below")
    });
    step("whole host", || {
        client.assert_native_stacks(guest);
        client.assert_kernel_names(guest);
        assert_eq!(client.process(guest, "pid=1").expect("pid 1")["comm"], "systemd");
    });
    step("hotplug", || hotplug(guest, &client, &daemon));
    step("softirqs of an idle CPU", || sampling::softirqs(guest, &client));
    step("isolated CPU", || sampling::isolated_cpu(guest, &client));
    step("hooks", || client.assert_java_and_hooks(guest, targets));
    step("waits", || {
        // Under emulation, the verifier takes many seconds before a request's time begins.
        let sleeper = guest.sh("(while true; do sleep 0.3; done) >/dev/null 2>&1 & echo $!");
        guest.eventually("a blocked JVM and a child's sleep", |guest| {
            let stacks = client.folded(guest, "type=wall&seconds=2")?;
            let chains: [&[&str]; 2] =
                [&["Hirer.main", "vfs_read_[k]", "[blocked]"], &["sleep", "do_syscall_64_[k]", "[blocked]"]];
            if chains.iter().all(|it| stacks.count(it) > 0) { Ok(()) } else { Err(stacks.to_string()) }
        });
        guest.sh(&format!("kill {sleeper}"));
    });
    step("clock steps", || clock_steps(guest, &client, targets));
    step("suspension", || sampling::suspension(guest, &client));
    step("the verifier's margin", || {
        // This keeps the off-CPU programs loaded until the end.
        guest.sh(&format!("({}'/profile?type=offcpu&seconds=600&pid=1' >/dev/null 2>&1 &)", client.fetch));
        guest.eventually("the request to begin", |guest| {
            let metrics = client.get(guest, "/metrics")?;
            if metrics.contains("\nprofiler_recordings 1") { Ok(()) } else { Err(metrics) }
        });
        // A descriptor may be closed between the listing and its turn.
        assert_verifier_margin(
            &guest.sh(&format!("cat /proc/{daemon}/fdinfo/* 2>/dev/null || true")),
            PROGRAMS,
        );
    });
    step("kill -9", || {
        let objects: Vec<String> = bpf_objects(guest).difference(&objects_before).cloned().collect();
        for name in ["on_clock", "on_mapping", "on_switch", "on_pthread_crea", "RING", "link"] {
            assert!(objects.iter().any(|it| it.contains(name)), "no {name} in {objects:?}");
        }
        assert_ne!(guest.sh(&code), code_before, "the hooks are breakpoints");
        guest.sh(&format!("kill -9 {daemon}"));
        guest.eventually("the kernel to let go", |guest| {
            let left: Vec<String> = bpf_objects(guest).difference(&objects_before).cloned().collect();
            if left.is_empty() && guest.sh(&code) == code_before { Ok(()) } else { Err(format!("{left:?}")) }
        });
        assert_eq!([guest.sh("ask java go"), guest.sh("ask split 0.1")], ["done", &targets.split]);
    });
    step("waits in a pid namespace", || {
        // The verifier has more to follow where a task's ids take a loop.
        let command = "sh -c 'sleep 0.5; cat /proc/1/fdinfo/* >fdinfo 2>/dev/null; true'";
        guest.sh(&format!(
            "unshare --pid --fork --mount-proc ./profiler-daemon record --type wall -o a.folded -- {command}"
        ));
        // `record` loads the two programs of each interpreter too.
        assert_verifier_margin(&guest.sh("cat fdinfo"), PROGRAMS + 2 * WALKERS.len());
        let stacks = Stacks::parse(&guest.sh("cat a.folded"));
        assert!(stacks.count(&["sleep", "do_syscall_64_[k]", "[blocked]"]) > 0, "{stacks}");
    });
    step("record on an isolated CPU", || sampling::recording_on_isolated_cpu(guest));
    step("throttled clock", || sampling::throttling(guest));
    let complaints = guest.sh("dmesg | grep -E 'BUG:|Oops|WARNING: CPU' || true");
    assert_eq!(complaints, "", "the kernel complained");
}

/// Asserts that `fdinfo` shows at least so many programs, and none that takes half of the verifier's limit.
fn assert_verifier_margin(fdinfo: &str, programs: usize) {
    let counts = fdinfo.lines().filter_map(|line| line.strip_prefix("verified_insns:")?.trim().parse().ok());
    let counts: Vec<u32> = counts.collect();
    eprintln!("instructions verified: {counts:?}");
    assert!(counts.len() >= programs && counts.iter().all(|&count| count < VERIFIER_LIMIT / 2), "{counts:?}");
}

/// Each program, map and link in the kernel.
fn bpf_objects(guest: &mut Guest) -> BTreeSet<String> {
    // bpftool fails with EAGAIN at a link that has its id, but is still being attached.
    let list = r"printf 'prog\nmap\nlink\n' | bpftool --json batch file -";
    let json = guest.eventually("a whole list of BPF objects", |guest| guest.try_sh(list));
    let replies: Vec<Value> = serde_json::from_str(&json).unwrap_or_else(|_| panic!("{json}"));
    let objects = replies.iter().flat_map(|reply| {
        let list = reply["output"].as_array().expect("a list").iter();
        list.map(|object| format!("{} {} {}", reply["command"], object["id"], object["name"]))
    });
    // bpftool makes a few of its own.
    objects.filter(|object| !object.contains("pid_iter") && !object.contains("libbpf_")).collect()
}

/// Each target is a new process that has ended by the time of the query, so its mappings count too.
fn hotplug(guest: &mut Guest, client: &Client, daemon: &str) {
    let off_and_on = format!("echo 0 >{ONLINE}; echo 1 >{ONLINE}");
    for (change, cpu) in [
        (format!("echo 1 >{ONLINE}"), 1),
        (format!("echo 0 >{ONLINE}"), 0),
        (format!("echo 1 >{ONLINE}"), 1),
        // As in a suspension, the daemon never sees it offline.
        (format!("kill -STOP {daemon}; {off_and_on}; kill -CONT {daemon}"), 1),
    ] {
        guest.sh(&change);
        client.await_samples(guest, &format!("taskset -c {cpu} ./chain 0.5 & wait $!; echo $!"), &CHAIN);
    }
}

/// The past moves with the wall clock: what was a minute ago is still a minute ago.
fn clock_steps(guest: &mut Guest, client: &Client, targets: &Targets) {
    let ended = guest.sh("./chain 0.5 & wait $!; echo $!");
    let count = |guest: &mut Guest, parameters: &str| {
        client.folded(guest, &format!("pid={ended}&{parameters}")).expect(parameters).count(&[])
    };
    let samples = guest.eventually("its end", |guest| {
        let row = client.process(guest, &format!("pid={ended}"))?;
        if row["alive"] == false { Ok(count(guest, "since=30m")) } else { Err(row.to_string()) }
    });
    assert!(samples > 0);

    for seconds in [-86_400, 2 * 86_400, -86_400] {
        let now: i64 =
            guest.sh(&format!("date -s @$(($(date +%s) + {seconds})) +%s")).parse().expect("a time");
        let lately = format!("from={}&until={}", now - 1800, now + 1);
        let counts = ["", "since=30m", &lately].map(|parameters| count(guest, parameters));
        assert_eq!(counts, [samples; 3], "after a step of {seconds} s");
        let earlier = client.get(guest, &format!("/profile?pid={ended}&until={}", now - 1800));
        assert!(earlier.is_err_and(|error| error.contains("404")), "after a step of {seconds} s");

        let row = client.process(guest, &format!("pid={}&{lately}", targets.java)).expect("the JVM");
        let started: jiff::Timestamp =
            row["started_at"].as_str().and_then(|it| it.parse().ok()).expect("a time");
        assert!((now - 1800..=now).contains(&started.as_second()), "{row} at {now}");
        client.await_samples(guest, "./chain 0.4 & wait $!; echo $!", &CHAIN);
    }
}
