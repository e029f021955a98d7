//! `--pid` and `--cgroup` cover what they name, and nothing else.

use std::process::Command;

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Cgroup, Daemon, PROGRAM, Scratch, Target, eventually};

#[test]
fn pid_covers_present_and_future_descendants_but_no_sibling() {
    let scratch = Scratch::with_workloads(&["split", "chain"]);
    scratch.sh("cp split sibling");
    // The last shell ends at once, which makes an orphan of `chain`.
    let mut target = Target::start(&scratch, "sh -c './split; true'; sh -c '(./chain 0.3; echo) &'");
    let mut sibling = Target::start(&scratch, "exec ./sibling");
    let grandchild = target.ask("0");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    sibling.ask("0.3");
    target.ask("0.3");
    target.run_to_end();
    target.hear();

    daemon.folded(&format!("pid={grandchild}")).assert_time(&["split", "main", "spin"], 0.3);
    let all = daemon.folded("since=1h");
    all.assert_time(&["chain", "main", "spin"], 0.3);
    assert_eq!(all.count(&["sh"]) + all.count(&["split"]) + all.count(&["chain"]), all.count(&[]), "{all}");
    assert_eq!(daemon.get(&format!("/profile?pid={}", sibling.pid())).0, 404);
    assert_eq!(daemon.get(&format!("/profile?pid={}&seconds=1&frequency=499", sibling.pid())).0, 404);
}

#[test]
fn cgroup_covers_those_below_it_from_when_they_join() {
    let cgroup = Cgroup::new("join");
    let scratch = Scratch::with_workloads(&["split"]);
    let [mut resident, mut newcomer] = [(); 2].map(|()| Target::start(&scratch, "exec ./split"));
    cgroup.admit(&resident);
    let daemon = Daemon::start(Command::new(PROGRAM).args(["--cgroup", &cgroup.name]).args(AT_TEST_RATE));
    resident.ask("0.3");
    newcomer.ask("0.2");
    daemon.folded("").assert_time(&["split", "_start", "main", "spin"], 0.3);
    assert_eq!(daemon.get(&format!("/profile?pid={}", newcomer.pid())).0, 404);

    cgroup.admit(&newcomer);
    newcomer.ask("0.3");
    daemon.folded(&format!("pid={}", newcomer.pid())).assert_time(&["split", "_start", "main", "spin"], 0.3);
}

#[test]
fn pid_and_cgroup_add_up() {
    let cgroup = Cgroup::new("with,comma");
    let scratch = Scratch::with_workloads(&["split"]);
    let mut targets = [(); 3].map(|()| Target::start(&scratch, "exec ./split"));
    cgroup.admit(&targets[0]);
    let flags = [&["--cgroup", cgroup.folder.to_str().unwrap()], &AT_TEST_RATE[..]].concat();
    let daemon = Daemon::for_pid(targets[1].pid(), &flags);
    targets.iter_mut().for_each(|target| _ = target.ask("0.2"));
    daemon.folded("").assert_time(&["split", "main", "spin"], 0.4);
    assert_eq!(daemon.process_rows("").len(), 2);
}

#[test]
fn process_that_leaves_the_cgroup_is_no_longer_followed() {
    let (cgroup, elsewhere) = (Cgroup::new("left"), Cgroup::new("elsewhere"));
    let scratch = Scratch::with_workloads(&["split"]);
    let mut target = Target::start(&scratch, "exec ./split");
    cgroup.admit(&target);
    let daemon = Daemon::start(Command::new(PROGRAM).args(["--cgroup", &cgroup.name]).args(AT_TEST_RATE));
    target.ask("0.2");
    elsewhere.admit(&target);
    assert_eq!(daemon.process_rows("")[0]["alive"], false);
    target.ask("0.2");
    daemon.folded("since=1h").assert_time(&["split", "main", "spin"], 0.2);
}

#[test]
fn cgroup_that_is_made_again_is_sampled_again() {
    let first = Cgroup::new("again");
    let daemon = Daemon::start(Command::new(PROGRAM).args(["--cgroup", &first.name]).args(AT_TEST_RATE));
    drop(first);
    let second = Cgroup::new("again");
    let scratch = Scratch::with_workloads(&["split"]);
    let mut target = Target::start(&scratch, "exec ./split");
    second.admit(&target);
    eventually("samples from the new cgroup", || {
        target.ask("0.05");
        (daemon.folded("").count(&["split", "main", "spin"]) > 0).then_some(())
    });
}
