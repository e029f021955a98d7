//! A real CPU limit, in whichever version of cgroups has this machine's CPU controller.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use super::{built, covering, started};
use crate::support::replies::{assert_within, figure_before};
use crate::support::{Cgroup, Daemon};

/// A cgroup that may run for 5 ms in every 100.
fn limited() -> Cgroup {
    let v1 = Path::new("/sys/fs/cgroup/cpu");
    let (cgroup, file) = if v1.join("cpu.cfs_quota_us").exists() {
        (Cgroup::below(v1, "limit"), "cpu.cfs_quota_us")
    } else {
        (Cgroup::new("limit"), "cpu.max")
    };
    fs::write(cgroup.folder.join(file), "5000").expect("a CPU controller");
    cgroup
}

fn kernels_seconds(cgroup: &Cgroup) -> f64 {
    // The count moves only as a period ends.
    sleep(Duration::from_millis(250));
    let stat = fs::read_to_string(cgroup.folder.join("cpu.stat")).expect("cpu.stat");
    let field = |name| stat.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok());
    field("throttled_time")
        .map(|nanos| nanos / 1e9)
        .or(field("throttled_usec").map(|it| it / 1e6))
        .expect("a count")
}

/// The limit is on the cgroup above the process's, as a pod's is.
#[test]
fn every_profile_says_how_long_its_processes_were_throttled() {
    let (scratch, cgroup) = (built(), limited());
    let [mut held, free] = ["./shares"; 2].map(|command| started(&scratch, command));
    cgroup.admit(&held);
    held.ask("0.3");
    let earlier = kernels_seconds(&cgroup);
    assert!(earlier > 0.0);
    let daemon = Daemon::for_pid(held.pid(), &["--pid", &free.pid().to_string()]);
    let [of_held, of_free] = [&held, &free].map(|target| format!("format=text&pid={}", target.pid()));

    let requests = [&of_held, &format!("type=offcpu&{of_held}"), &of_free].map(String::clone);
    let ([cpu, off, other], (truth, [history, other_history, lately], reply)) =
        covering(&daemon, requests.each_ref().map(String::as_str), || {
            held.ask("1.5");
            let truth = kernels_seconds(&cgroup) - earlier;
            let history = |filter: &str| daemon.text(&format!("/profile?{filter}"));
            let (all, other) = (history(&of_held), history(&of_free));
            let request = format!(r#"{{"pid": {}}}"#, held.pid());
            let reply = daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", &request);
            sleep(Duration::from_millis(2200));
            (truth, [all, other, history(&format!("since=1s&{of_held}"))], reply)
        });
    let in_reply = reply["completeness"]["throttled"].as_str().expect("a duration").trim_end_matches('s');
    assert_within(in_reply.parse().unwrap(), truth, 0.15);
    assert!(!lately.contains("throttled"), "{lately}");
    for text in [&cpu, &off, &history] {
        assert_within(figure_before(text, "s throttled"), truth, 0.15);
    }
    assert!(figure_before(&off, "s runnable") > 0.3 * truth, "{truth} s, but:\n{off}");
    assert!(!other.contains("throttled") && !other_history.contains("throttled"), "{other}{other_history}");
}
