//! The hooks follow a process through its life, and go when they must.

use std::process::Command;
use std::time::{Duration, Instant};

use super::stand_in::{BY_GOT, BY_PLT, LAUNCH, StandIn, assert_made, build};
use super::{await_hooks, hooks, threads};
use crate::support::{Daemon, PROGRAM, Target, eventually};

#[test]
fn threads_older_than_the_hooks_are_listed_without_a_creator() {
    let scratch = build("gcc", BY_PLT);
    let mut target = Target::start(&scratch, LAUNCH);
    target.ask("load");
    target.ask("start 2");
    let mut jvm = StandIn::watch(target, &[]);
    jvm.await_hooks("attached");
    jvm.assert_reports_exactly(3..=6);
    let old: Vec<_> =
        jvm.threads().into_iter().take(2).map(|it| (it.name, it.alive, it.creator_tid)).collect();
    assert_eq!(old, [("launcher".into(), true, None), ("vm-2".into(), true, None)]);
}

#[test]
fn two_jvms_that_share_a_libc_each_report_their_own_threads_once() {
    let scratch = build("gcc", BY_GOT);
    let [mut one, mut other, mut outside] = [(); 3].map(|()| Target::start(&scratch, LAUNCH));
    let daemon = Daemon::for_pid(one.pid(), &["--pid", &other.pid().to_string()]);
    for target in [&mut one, &mut other, &mut outside] {
        target.ask("load");
    }
    [&one, &other].iter().for_each(|target| await_hooks(&daemon, target.pid(), "attached"));
    one.ask("start 4");
    other.ask("start 6");
    outside.ask("start 8");
    assert_made(&daemon, one.pid(), one.pid(), 1..=4);
    assert_made(&daemon, other.pid(), other.pid(), 1..=6);
    assert_eq!(daemon.folded("type=threadcreate").count(&[]), 10);

    drop(one);
    other.ask("start 2");
    assert_made(&daemon, other.pid(), other.pid(), 1..=8);
}

#[test]
fn child_of_a_fork_gets_hooks_of_its_own() {
    let mut jvm = StandIn::start(&build("gcc", "-DCREATE_BY_GOT"));
    let parent = jvm.pid;
    jvm.pid = jvm.ask("fork").parse().unwrap();
    jvm.await_hooks("attached");
    jvm.assert_reports_exactly(1..=4);
    assert_eq!(threads(&jvm.daemon, parent).len(), 1);
}

#[test]
fn exec_ends_the_hooks_and_the_next_libjvm_gets_new_ones() {
    let scratch = build("gcc", BY_GOT);
    let mut jvm = StandIn::start(&scratch);
    jvm.ask("exec");
    assert_eq!(hooks(&jvm.daemon, jvm.pid), "no libjvm.so");
    jvm.ask("load");
    jvm.await_hooks("attached");
    jvm.assert_reports_exactly(1..=4);
}

#[test]
fn hooks_move_to_another_thread_when_the_main_one_ends() {
    let mut jvm = StandIn::start(&build("gcc", "-DSTORE_BY_GOT"));
    jvm.ask("leave");
    let heir = eventually("the main thread's end", || match &jvm.threads()[..] {
        [main, heir] if !main.alive => Some(heir.tid),
        _ => None,
    });
    jvm.await_hooks("attached");
    jvm.ask("start 4");
    assert_made(&jvm.daemon, jvm.pid, heir, 1..=4);
}

#[test]
fn threads_outlive_their_process_and_its_probes_do_not() {
    let scratch = build("gcc", BY_PLT);
    let calls =
        scratch.sh("objdump -d libjvm.so | grep -cE '(call|jmp) .*<pthread_(create|setspecific)@plt>'");
    let calls: usize = calls.trim().parse().unwrap();
    let mut jvm = StandIn::start(&scratch);
    jvm.ask("start 4");
    let descriptors = format!("/proc/{}/fd", jvm.daemon.child.id());
    let links = || {
        let targets =
            std::fs::read_dir(&descriptors).unwrap().filter_map(|it| it.ok()?.path().read_link().ok());
        targets.filter(|target| target.to_string_lossy().replace('-', "_").contains("bpf_link")).count()
    };
    let with_hooks = links();
    drop(jvm.target.0.stdin.take());
    eventually("the probes' removal", || (links() == with_hooks - calls).then_some(()));
    let all = jvm.threads();
    assert_eq!(all.iter().filter(|it| it.was_made_by(&["jvm_start"])).count(), 4);
    assert!(all.iter().all(|thread| !thread.alive));
    assert_eq!(hooks(&jvm.daemon, jvm.pid), "attached");
}

#[test]
fn hook_that_fires_too_often_is_dropped_and_the_rest_goes_on() {
    let mut jvm = StandIn::start(&build("gcc", BY_PLT));
    let began = Instant::now();
    jvm.ask("storm");
    jvm.await_hooks("pthread_setspecific: dropped, as it fired over 5000 times a second for 10 seconds");
    assert!(began.elapsed() > Duration::from_secs(9));

    jvm.ask("work");
    assert!(jvm.threads().pop().unwrap().was_made_by(&["jvm_work"]));
    assert!(jvm.daemon.folded("").count(&["work", "spin"]) > 20);
    jvm.ask("start 1");
    assert_eq!(jvm.threads().pop().unwrap().vm_thread, None);
}

#[test]
fn without_hooks_threads_are_listed_and_the_reason_is_stated() {
    let scratch = build("gcc", BY_PLT);
    let ways: [(&[&str], _); 3] = [
        (&[PROGRAM, "serve", "--no-hooks"], "turned off by --no-hooks"),
        (&["PROFILER_NO_HOOKS=1", PROGRAM, "serve"], "turned off by --no-hooks"),
        (
            &["setpriv", "--bounding-set=-sys_admin", PROGRAM, "serve"],
            "both hooks: the kernel refused a uprobe: run as root, or grant CAP_SYS_ADMIN",
        ),
    ];
    for (command, reason) in ways {
        let mut target = Target::start(&scratch, LAUNCH);
        let pid = target.pid();
        let daemon = Daemon::start(Command::new("env").args(command).args(["--pid", &pid.to_string()]));
        target.ask("load");
        let status = eventually("a status", || Some(hooks(&daemon, pid)).filter(|it| it != "attaching"));
        // Some kernels are content with CAP_PERFMON.
        if status == "attached" && command[0] == "setpriv" {
            continue;
        }
        assert_eq!(status, reason);
        target.ask("start 2");
        let all: Vec<_> =
            threads(&daemon, pid).into_iter().map(|it| (it.name, it.creator_tid, it.vm_thread)).collect();
        assert_eq!(all, ["launcher", "vm-1", "vm-2"].map(|name| (name.to_owned(), None, None)));
    }
}
