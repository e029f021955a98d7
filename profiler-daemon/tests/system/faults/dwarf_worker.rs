//! The process that parses DWARF has no privileges, and its failures cost only lines.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::growth::meter::Metered;
use crate::growth::{command, swell_line_table};
use crate::support::{Scratch, Target, eventually};

/// Linked statically, it is the only file that the worker is asked about.
const BUILD: &str = "gcc -O2 -g -static $W/faults/steps.c -o program";

struct Scene {
    daemon: Metered,
    target: Target,
    scratch: Scratch,
}

impl Scene {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.sh(BUILD);
        Self::start(scratch, "", "")
    }

    fn start(scratch: Scratch, variables: &str, flags: &str) -> Self {
        let target = Target::start(&scratch, "exec ./program");
        let exe = format!("/proc/{}/exe", target.pid());
        eventually("the program", || fs::read_link(&exe).ok().filter(|path| path.ends_with("program")));
        let daemon =
            Metered::with_variables(&scratch, &target, variables, &format!("--frequency 997 {flags}"));
        Self { daemon, target, scratch }
    }

    /// Asserts that the frames of `step` have names, and says whether they have their inlined function too.
    #[track_caller]
    fn has_lines(&self, step: u32) -> bool {
        let (stacks, outer) = (self.daemon.folded("since=1h"), format!("step_{step}"));
        let named = stacks.count(&["main", &outer, "spin"]);
        assert!(named > 50, "{stacks}");
        stacks.count(&["main", &outer, &format!("inlined_{step}"), "spin"]) == named
    }

    #[track_caller]
    fn run(&mut self, step: u32) -> bool {
        command(&mut self.target, step);
        self.has_lines(step)
    }

    fn worker(&self) -> u32 {
        self.daemon.worker().expect("a worker")
    }

    /// Stops the worker, and runs `step`, whose frames it is then asked for.
    fn hang_at(&mut self, step: u32) {
        let worker = self.worker();
        signal(worker, Signal::STOP);
        eventually("the stop", || status(worker, "State:").filter(|state| state.starts_with('T')));
        command(&mut self.target, step);
    }

    /// Whether the thread that symbolizes is in `read`, which it calls only to wait for a reply.
    fn is_waiting_for_worker(&self) -> bool {
        let mut tasks =
            fs::read_dir(format!("/proc/{}/task", self.daemon.child.id())).expect("a daemon").flatten();
        tasks.any(|task| {
            let file = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
            file("comm") == "symbols\n" && file("syscall").starts_with(&format!("{} ", libc::SYS_read))
        })
    }

    fn log(&self) -> String {
        self.scratch.sh("cat log")
    }
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).expect("a pid"), signal).expect("a living worker");
}

fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field))?.trim().to_owned())
}

fn wait_for_end(pid: u32) {
    eventually("the worker's end", || {
        status(pid, "State:").is_none_or(|it| it.starts_with('Z')).then_some(())
    });
}

#[test]
fn killed_worker_costs_only_the_lines_that_it_was_asked_for() {
    let mut scene = Scene::new();
    assert!(scene.run(0));

    let idle = scene.worker();
    signal(idle, Signal::KILL);
    wait_for_end(idle);
    assert!(scene.run(1), "nothing was asked of it");
    assert_eq!(scene.daemon.shed("debug_information"), 0.0);

    scene.hang_at(2);
    eventually("the request", || scene.is_waiting_for_worker().then_some(()));
    signal(scene.worker(), Signal::KILL);
    scene.has_lines(2);
    assert!(scene.daemon.shed("debug_information") > 0.0);
    assert!(scene.log().contains("program: the DWARF worker ended"), "{}", scene.log());
    assert!(scene.run(3) && scene.has_lines(0));
}

#[test]
fn hung_worker_is_replaced() {
    let mut scene = Scene::new();
    assert!(scene.run(0));
    let hung = scene.worker();
    scene.hang_at(1);
    scene.has_lines(1);
    assert!(scene.log().contains("program: the DWARF worker did not answer in time"), "{}", scene.log());
    assert_eq!(status(hung, "State:"), None);
    assert!(scene.run(2));
}

#[test]
fn slow_replies_hold_up_history_only_for_a_while() {
    let mut scene = Scene::new();
    assert!(scene.run(0));
    for step in 1..=4 {
        scene.hang_at(step);
        eventually("the request", || scene.is_waiting_for_worker().then_some(()));
        // This is within the time limit of one request.
        std::thread::sleep(std::time::Duration::from_millis(3500));
        signal(scene.worker(), Signal::CONT);
        scene.has_lines(step);
    }
    assert!(!scene.run(5));
}

#[test]
fn file_that_ends_every_worker_is_not_given_another() {
    let scratch = Scratch::new();
    scratch.sh(BUILD);
    swell_line_table(&scratch);
    let mut scene = Scene::start(scratch, "", "--memory 56MiB");
    assert!((0..5).all(|step| !scene.run(step)));
    assert!(scene.log().contains("program: its debug information does not fit"), "{}", scene.log());
    assert!(scene.daemon.workers_seen() <= 1, "{} workers", scene.daemon.workers_seen());
    scene.daemon.assert_peak_below(56);
}

#[test]
fn idle_worker_ends_and_another_starts_on_demand() {
    let mut scene = Scene::new();
    assert_eq!(scene.daemon.worker(), None);
    assert!(scene.run(0));
    wait_for_end(scene.worker());
    assert!(scene.run(1));
}

#[test]
fn worker_has_no_privileges_or_secrets_and_dies_with_the_daemon() {
    let scratch = Scratch::new();
    scratch.sh(BUILD);
    let mut scene = Scene::start(scratch, "exec 7<program; SECRET=hunter2", "");
    assert!(scene.run(0));
    let worker = scene.worker();
    let field = |name| status(worker, name).expect(name);
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(field(set), "0000000000000000", "{set}");
    }
    assert_eq!(field("NoNewPrivs:"), "1");
    assert!(["Uid:", "Gid:"].iter().all(|ids| field(ids).split('\t').eq(["65534"; 4])), "{}", field("Uid:"));
    let variables = fs::read_to_string(format!("/proc/{worker}/environ")).unwrap();
    assert!(variables.split_terminator('\0').all(|it| it.starts_with("LD_LIBRARY_PATH=")), "{variables}");
    for entry in fs::read_dir(format!("/proc/{worker}/fd")).unwrap() {
        let link = entry.unwrap().path().read_link().unwrap().display().to_string();
        let expected = ["socket:", "pipe:", "/memfd:dwarf", "/proc/"];
        assert!(expected.iter().any(|start| link.starts_with(start)), "{link}");
    }

    // Stopped, it cannot notice that its socket has closed.
    signal(worker, Signal::STOP);
    scene.daemon.send_signal(Signal::KILL);
    wait_for_end(worker);
}

#[test]
fn worker_of_a_daemon_that_cannot_change_user_still_drops_its_capabilities() {
    let scratch = Scratch::new();
    scratch.sh(BUILD);
    let mut target = Target::start(&scratch, "exec ./program");
    // As under the systemd unit: another user, with ambient capabilities.
    let granted = "-all,+bpf,+perfmon,+sys_ptrace,+dac_read_search,+sys_admin";
    let script = format!(
        r#"exec setpriv --reuid 4242 --regid 4242 --clear-groups --no-new-privs --bounding-set {granted} \
           --inh-caps {granted} --ambient-caps {granted} $PROFILER serve --frequency 997 --pid {} "$@""#,
        target.pid()
    );
    let daemon = Metered::watch(crate::support::Daemon::start(scratch.shell(&script).arg("sh")));
    command(&mut target, 0);
    let scene = Scene { daemon, target, scratch };
    assert!(scene.has_lines(0));
    for set in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(status(scene.worker(), set).unwrap(), "0000000000000000", "{set}");
    }
}

#[test]
fn record_leaves_its_worker_out() {
    let scratch = Scratch::new();
    scratch.sh(&format!("{BUILD}; echo 0 1 2 3 4 0 1 2 3 4 > steps"));
    let stacks = scratch.record("./program < steps");
    assert!(stacks.count(&["step_4", "inlined_4"]) > 100, "{stacks}");
    assert_eq!(stacks.count(&["program"]), stacks.count(&[]), "{stacks}");
}
