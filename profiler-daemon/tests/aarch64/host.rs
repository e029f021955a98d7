//! What depends on the guest's kernel: its frames, waits, and sampling the whole host.

use crate::native::expect::{assert_always, assert_many, assert_never, with};
use crate::support::{Scratch, Stacks, Target, eventually};
use crate::watch::{Watched, catch_up, serve};

#[test]
fn waits_have_their_user_and_kernel_frames() {
    let mut shares = Watched::start("exec shares.gnu");
    shares.target.ask("0");
    shares.target.tell("600");
    // It mostly waits for the daemon, which has the same CPU.
    let stacks = shares.folded("type=offcpu&seconds=10");
    for (function, kernel) in
        [("doze", "hrtimer_nanosleep_[k]"), ("contend", "futex_wait*"), ("receive", "vfs_read_[k]")]
    {
        assert_many(
            &stacks,
            &format!("_start;...;main;{function};...;el0_svc_[k];...;{kernel};...;[blocked]"),
        );
    }
    // It has not run since before the request.
    assert_always(&stacks, "idle_forever", "idle_forever;...;[blocked]");
    assert_never(&stacks, "bpf_*");
}

#[test]
#[ignore = "long"]
fn whole_host_has_kernel_frames_and_no_idle_time() {
    let daemon = serve(&[]);
    let scratch = Scratch::new();
    let target = Target::start(&scratch, "exec dd if=/dev/urandom of=/dev/null bs=64k");
    let chain = "dd;...;el0_svc_[k];...;vfs_read_[k]";
    let stacks: Stacks = eventually("samples", || {
        catch_up(&daemon);
        Some(daemon.folded(&format!("pid={}", target.pid()))).filter(|it| with(it, chain).count(&[]) > 100)
    });
    assert_many(&stacks, chain);
    let all = daemon.folded("");
    assert_never(&all, "__hrtimer_run_queues_[k]");
    assert_never(&all, "cpu_do_idle_[k]");
}

#[test]
#[ignore = "long"]
fn doctor_finds_nothing_wrong_and_an_old_number_is_admitted_by_the_trial() {
    let report = Scratch::new().sh("$PROFILER doctor");
    // Linux 6.1 has no fexit programs on aarch64.
    let mut warnings = report.lines().filter(|it| it.contains("warn") && !it.contains("see new mappings"));
    assert!(report.contains("is supported") && warnings.next().is_none(), "{report}");
    // The kernel then says that it is 2.6.
    // SAFETY: it only changes what `uname` says to this thread and its children.
    unsafe { libc::personality(libc::UNAME26 as libc::c_ulong) };
    let report = Scratch::new().sh("$PROFILER doctor");
    assert!(report.contains("a trial read took no lock"), "{report}");
}
