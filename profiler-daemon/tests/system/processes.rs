//! Each sample belongs to the right program, however its process begins and ends.

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::{assert_within, figure_before};
use crate::support::{Daemon, Scratch, Target, eventually};

/// `lifecycle` with `arguments`, just let go, under a daemon.
fn watch(arguments: &str) -> (Scratch, Target, Daemon) {
    let scratch = Scratch::with_workloads(&["lifecycle", "chain"]);
    let mut target = Target::start(&scratch, &format!("exec ./lifecycle {arguments}"));
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    // The answer comes once the daemon has read the process, whose CPU time it counts from then on.
    assert_eq!(daemon.process_rows("").len(), 1);
    target.tell("");
    (scratch, target, daemon)
}

#[test]
fn five_millisecond_processes_add_up_to_their_cpu_time() {
    let (_scratch, mut target, daemon) = watch("repeat ./chain 0.005");
    let truth: f64 = target.hear().parse().unwrap();
    target.run_to_end();

    let stacks = daemon.folded("comm=chain&since=1h");
    stacks.assert_time(&["chain"], truth);
    stacks.assert_time(&["chain", "_start", "main", "outer", "inner", "spin"], 1.0);
    assert!(stacks.share(&["[incomplete*"]) < 0.01, "{stacks}");
    assert_eq!(daemon.process_rows("comm=chain").len(), 200);
    // A thread's final count comes when the kernel frees it.
    let counted = eventually("the kernel's count", || {
        let header = daemon.text("/profile?comm=chain&since=1h&format=text");
        Some(figure_before(&header, "s by the kernel")).filter(|&counted| counted > 0.95 * truth)
    });
    assert_within(counted, truth, 0.05);
}

fn assert_exec_divides_the_samples(arguments: &str) {
    let (_scratch, mut target, daemon) = watch(arguments);
    target.run_to_end();

    let stacks = daemon.folded(&format!("pid={}", target.pid()));
    stacks.assert_time(&["lifecycle", "replace", "before_exec", "spin"], 0.3);
    stacks.assert_time(&["chain", "_start", "main", "outer", "inner", "spin"], 0.4);
    assert_eq!(stacks.count(&["lifecycle", "outer"]) + stacks.count(&["chain", "before_exec"]), 0);
    let rows = daemon.process_rows("");
    assert!(rows.len() == 1 && rows[0]["comm"] == "chain" && rows[0]["alive"] == false, "{rows:?}");
    assert_within(figure_before(&daemon.text("/profile?format=text"), "s by the kernel"), 0.7, 0.1);
}

#[test]
fn exec_renames_only_what_follows_it() {
    assert_exec_divides_the_samples("exec ./chain 0.4");
}

#[test]
fn exec_from_a_second_thread_keeps_the_process() {
    assert_exec_divides_the_samples("thread-exec ./chain 0.4");
}

#[test]
fn child_that_never_execs_has_its_parents_names_and_its_own_samples() {
    let (_scratch, mut target, daemon) = watch("fork");
    let child = daemon.folded(&format!("pid={}", target.hear()));
    child.assert_time(&["lifecycle", "_start", "main", "in_child", "spin"], 0.4);
    let parent = daemon.folded(&format!("pid={}", target.pid()));
    parent.assert_time(&["lifecycle", "_start", "main", "in_parent", "spin"], 0.3);
    assert_eq!(child.count(&["in_parent"]) + parent.count(&["in_child"]), 0);
}

#[test]
fn process_lives_on_after_its_main_thread() {
    let (_scratch, mut target, daemon) = watch("main-exits");
    target.hear();
    daemon.folded(&format!("pid={}", target.pid())).assert_time(&["lifecycle", "survivor", "spin"], 0.4);
    assert_eq!(daemon.process_rows("")[0]["alive"], true);
    target.run_to_end();
    assert_eq!(daemon.process_rows("")[0]["alive"], false);
}

#[test]
fn thread_filter_leaves_out_the_other_threads() {
    let (_scratch, mut target, daemon) = watch("main-exits");
    let (pid, tid) = (target.pid(), target.hear());
    for _alive_and_then_ended in 0..2 {
        daemon.folded(&format!("tid={tid}")).assert_time(&["spin"], 0.4);
        daemon.folded(&format!("pid={pid}&tid={pid}")).assert_time(&["spin"], 0.3);
        target.run_to_end();
    }
}

#[test]
fn process_whose_main_thread_ended_before_the_daemon_began_is_known() {
    let (_scratch, mut target, _) = watch("main-exits");
    target.hear();
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let rows = daemon.process_rows(&format!("pid={}", target.pid()));
    assert!(rows[0]["comm"] == "lifecycle" && rows[0]["alive"] == true, "{rows:?}");
}

#[test]
fn time_after_a_process_gives_up_its_memory_is_whole_kernel_stacks() {
    let scratch = Scratch::with_workloads(&["large_exit"]);
    let stacks = scratch.record("./large_exit");
    let teardown = stacks.count(&["large_exit", "do_exit_[k]", "exit_mmap_[k]"]);
    assert!(teardown >= 5, "{stacks}");
    assert_eq!(stacks.count(&["[incomplete*", "exit_mmap_[k]"]), 0, "{stacks}");
}
