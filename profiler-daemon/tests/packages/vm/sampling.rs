//! What the clocks see of idle and isolated CPUs, and what becomes of them in a suspension or when throttled.

use super::{Client, Guest};
use crate::support::Stacks;
use crate::support::replies::{assert_within, figure_before};

const STEERING: &str = "/sys/class/net/lo/queues/rx-0/rps_cpus";
const HIGHEST_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

/// CPU 0 sends, and CPU 1, which has no task, receives.
pub fn softirqs(guest: &mut Guest, client: &Client) {
    let interrupts = "comm=%5Binterrupts%5D&since=1h";
    guest.sh(&format!("echo 2 >{STEERING}"));
    let stacks = guest.eventually("the receiving of datagrams", |guest| {
        guest.sh("taskset -c 0 ./datagrams 1");
        let stacks = client.folded(guest, interrupts)?;
        let is_found = stacks.count(&["[interrupts]", "do_idle_[k]", "net_rx_action_[k]"]) > 0;
        if is_found { Ok(stacks) } else { Err(stacks.to_string()) }
    });
    guest.sh(&format!("echo 0 >{STEERING}"));
    // Neither idleness itself nor the clock's own interrupt shows.
    let in_softirqs = stacks.count(&["handle_softirqs*"]) + stacks.count(&["__do_softirq*"]);
    assert!(in_softirqs >= stacks.count(&[]), "{stacks}");
    assert_eq!(stacks.count(&["__hrtimer_run_queues_[k]"]), 0, "{stacks}");
    assert_eq!(client.process(guest, interrupts).expect("a row")["alive"], true);
}

pub fn isolated_cpu(guest: &mut Guest, client: &Client) {
    let timers = guest.sh("grep -oE '^cpu: .|perf_swevent_hrtimer' /proc/timer_list");
    let (others, isolated) = timers.split_once("cpu: 2").expect("a third CPU");
    assert!(!others.is_empty() && isolated.is_empty(), "{timers}");

    let pid = guest.sh("taskset -c 2 ./chain 0.5 & wait $!; echo $!");
    let text = client.get(guest, &format!("/profile?format=text&pid={pid}")).expect("a profile");
    assert!(text.contains("2 isolated, and not sampled") && !text.contains("idle:"), "{text}");
    assert!(figure_before(&text, "s by the kernel") >= 0.5, "{text}");
    for route in ["/profile?format=folded", "/processes", "/series"] {
        let headers = guest.sh(&format!("{}'{route}' -S 2>&1 >/dev/null", client.fetch));
        assert!(headers.contains("x-profile-cpus-left-out: 2"), "{headers}");
    }
}

pub fn recording_on_isolated_cpu(guest: &mut Guest) {
    let record = "taskset -c 2 ./profiler-daemon record --no-hooks -F 97";
    let text = guest.sh(&format!("{record} -- ./chain 0.3"));
    assert!(text.contains("--isolated-cpus") && !text.contains("idle:"), "{text}");
    guest.sh(&format!("{record} --isolated-cpus -o a.folded -- ./chain 0.5"));
    let stacks = Stacks::parse(&guest.sh("cat a.folded"));
    assert!(stacks.count(&["chain", "main", "spin"]) >= 10, "{stacks}");
}

/// What came before keeps its time, and the suspension is missing rather than idle.
pub fn suspension(guest: &mut Guest, client: &Client) {
    let pid = guest.sh("./chain 0.5 & wait $!; echo $!");
    let count = |guest: &mut Guest, times: &str| {
        client.folded(guest, &format!("pid={pid}&{times}")).expect(times).count(&[])
    };
    let samples = count(guest, "since=1h");
    assert!(samples > 0);
    let now = |guest: &mut Guest| guest.sh("date +%s").parse::<u64>().expect("a time");
    let before = now(guest);
    // An alarm that rang before the guest was asleep would leave it so.
    guest.sh("sync; echo +10 >/sys/class/rtc/rtc0/wakealarm; echo mem >/sys/power/state");
    let after = now(guest);

    assert_eq!(count(guest, &format!("from={}&until={}", before - 600, before + 2)), samples);
    guest.eventually("the suspension to be stated", |guest| {
        let text = client.get(guest, &format!("/profile?format=text&pid=1&from={before}"))?;
        let line = text.lines().find(|line| line.contains("not running")).ok_or(&text)?;
        let missing = figure_before(line, "s not running");
        assert!(missing > 2.0 && missing < (after - before + 1) as f64, "{text}");
        Ok(())
    });
    client.await_samples(guest, "taskset -c 1 ./chain 0.5 & wait $!; echo $!", &["chain", "main", "spin"]);
}

/// The kernel allows one sample for each of its 250 ticks a second.
pub fn throttling(guest: &mut Guest) {
    let usual = guest.sh(&format!("cat {HIGHEST_RATE}; echo 250 >{HIGHEST_RATE}"));
    let text = guest.sh("./profiler-daemon record --no-hooks -F 997 -- ./chain 1");
    guest.sh(&format!("echo {usual} >{HIGHEST_RATE}"));
    // An emulated CPU misses ticks too, so only the proportion is known.
    assert_within(figure_before(&text, " lost\n") / figure_before(&text, "taken"), 3.5, 0.6);
}
