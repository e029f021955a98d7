//! The daemon wakes seldom, and nothing is lost for it.

use std::fs;
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;

use crate::native::expect::{chosen, has, is_whole};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::{assert_within, figure_before};
use crate::support::{Daemon, PROGRAM, Scratch, Stacks, Target, eventually};

/// A shell that runs each line that it is sent, and a daemon that watches it.
struct Shell {
    daemon: Daemon,
    target: Target,
    _scratch: Scratch,
}

impl Shell {
    fn start(scratch: Scratch) -> Self {
        Self::after(scratch, ":")
    }

    /// The shell runs `line` before the daemon starts.
    fn after(scratch: Scratch, line: &str) -> Self {
        Self::under(scratch, line, Command::new(PROGRAM))
    }

    /// The daemon is given a kernel whose BTF lacks both places in which the BPF programs can see mappings.
    fn without_mapping_watch(scratch: Scratch) -> Self {
        scratch.sh(r"LC_ALL=C sed -e 's/\x00memcg_id\x00/\x00memcg_no\x00/' \
            -e 's/\x00perf_event_mmap\x00/\x00perf_event_none\x00/' /sys/kernel/btf/vmlinux >btf");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", r#"mount --bind "$0" /sys/kernel/btf/vmlinux; exec "$@""#]);
        command.arg(scratch.path("btf")).arg(PROGRAM);
        Self::under(scratch, ":", command)
    }

    fn under(scratch: Scratch, first_line: &str, mut command: Command) -> Self {
        let mut target = Target::start(
            &scratch,
            r#"while read -r line; do eval "$line" </dev/null >/dev/null; echo; done"#,
        );
        target.ask(first_line);
        let daemon =
            Daemon::start(command.args(["serve", "--pid", &target.pid().to_string()]).args(AT_TEST_RATE));
        let mut shell = Self { daemon, target, _scratch: scratch };
        // The shell is patient from here on, and its children with it.
        shell.target.ask("/bin/true");
        shell.daemon.process_rows("");
        shell
    }

    /// Runs `line` while the daemon stands still.
    fn run_unseen(&mut self, line: &str) {
        self.daemon.send_signal(Signal::STOP);
        self.target.ask(line);
        self.daemon.send_signal(Signal::CONT);
    }

    /// How often the thread that drains the ring has slept.
    fn wake_ups(&self) -> f64 {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.daemon.child.id())).expect("the threads");
        let mut statuses = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
        let status = statuses.find(|it| it.starts_with("Name:\tunwind\n")).expect("the thread");
        figure_before(&status, "nonvoluntary_ctxt_switches")
    }

    /// The wake-ups for 1,000 short processes, beyond one in each 10 ms.
    fn extra_wake_ups_in_a_storm(&mut self) -> f64 {
        let (before, began) = (self.wake_ups(), Instant::now());
        self.target.ask("for i in $(seq 1000); do /bin/true; done");
        self.wake_ups() - before - began.elapsed().as_secs_f64() * 100.0
    }
}

/// Asserts that nearly all of the many stacks with `part` are whole and have `pattern`. A daemon that is slow to get a
/// CPU misses a few; one that waits for its timer, nearly all.
#[track_caller]
fn assert_mostly(stacks: &Stacks, part: &str, pattern: &str) {
    let all = chosen(stacks, |stack| has(stack, part) && !stack.iter().any(|it| it.ends_with("_[k]")));
    let good = chosen(&all, |stack| is_whole(stack) && has(stack, pattern)).count(&[]);
    assert!(
        good >= 150 && good * 5 >= all.count(&[]) * 4,
        "{good} of {} have {pattern}:\n{all}",
        all.count(&[])
    );
}

fn assert_deleted_programs_are_named(shell: &mut Shell) {
    // Each is another file, with a name that no earlier one had.
    shell
        .target
        .ask("for i in $(seq 60); do cp chain brief$i; ./brief$i 0.005; rm brief$i; sleep 0.02; done");
    assert_mostly(&shell.daemon.folded("since=1h"), "brief*", "_start;...;main;outer;inner;spin");
}

#[test]
fn programs_that_run_for_5_ms_and_are_deleted_have_whole_named_stacks() {
    assert_deleted_programs_are_named(&mut Shell::start(Scratch::with_workloads(&["chain"])));
}

#[test]
fn kernel_that_hides_mappings_from_bpf_costs_wake_ups_and_no_stacks() {
    let mut shell = Shell::without_mapping_watch(Scratch::with_workloads(&["chain"]));
    assert_deleted_programs_are_named(&mut shell);
    assert!(shell.extra_wake_ups_in_a_storm() > 100.0);
}

#[test]
fn programs_whose_files_are_open_do_not_wake_the_daemon() {
    let extra = Shell::start(Scratch::new()).extra_wake_ups_in_a_storm();
    assert!(extra < 100.0, "{extra}");
}

#[test]
fn known_program_that_is_deleted_before_the_daemon_wakes_keeps_its_names() {
    let mut shell = Shell::start(Scratch::with_workloads(&["split"]));
    // This one keeps the file open.
    shell.target.ask("mkfifo idle; ./split <>idle &");
    eventually("the program", || (!shell.daemon.process_rows("comm=split").is_empty()).then_some(()));
    shell.run_unseen("echo 0.3 | ./split; rm split");
    shell.daemon.folded("since=1h").assert_time(&["split", "_start", "main", "spin"], 0.3);
}

#[test]
fn open_program_that_bpf_never_reported_keeps_its_names_when_it_is_deleted() {
    let scratch = Scratch::with_workloads(&["split"]);
    let mut shell =
        Shell::after(scratch, "mkfifo work done; ./split <>work 1<>done & echo 0 >work; read pid <done");
    // Its file is opened for these samples, by way of `/proc`.
    shell.target.ask("echo 0.1 >work; read pid <done");
    shell.daemon.folded("since=1h").assert_time(&["split", "_start", "main", "spin"], 0.1);
    shell.run_unseen("echo 0.3 | ./split; rm split");
    shell.daemon.folded("since=1h").assert_time(&["split", "_start", "main", "spin"], 0.4);
}

#[test]
fn program_that_comes_again_stays_open_until_it_is_deleted() {
    let mut shell = Shell::start(Scratch::with_workloads(&["chain"]));
    let descriptors = format!("/proc/{}/fd", shell.daemon.child.id());
    let is_open = |name: &str| {
        let mut links =
            fs::read_dir(&descriptors).unwrap().filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        links.any(|path| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(name)))
    };
    let mut run_and_await_closing = |line, names: [&str; 2]| {
        shell.target.ask(line);
        shell.daemon.process_rows("");
        eventually("the files to be closed", || (!names.into_iter().any(is_open)).then_some(()));
    };
    run_and_await_closing("cp chain again; cp chain gone; ./again 0.2; ./gone 0.2", ["again", "gone"]);
    run_and_await_closing("./again 0.2; ./gone 0.2; ./chain 0.2; rm gone", ["chain", "gone"]);
    assert!(is_open("again"));
}

#[test]
fn known_program_that_is_overwritten_never_lends_its_names() {
    let scratch = Scratch::new();
    // Only the change time tells them apart.
    scratch.sh("build=\"gcc -O2 -Wl,--build-id=none $W/chain.c\"
        $build -o chain; $build -Douter=upper -o other; touch -r chain other");
    let mut shell = Shell::start(scratch);
    shell.target.ask("./chain 0.2");
    shell.daemon.process_rows("");
    shell.run_unseen("cp -p other chain; ./chain 0.4");
    let stacks = shell.daemon.folded("since=1h");
    stacks.assert_time(&["main", "outer", "spin"], 0.2);
    stacks.assert_time(&["main", "upper", "spin"], 0.4);
}

#[test]
fn process_that_has_ended_before_the_daemon_wakes_has_the_service_that_it_declared() {
    let mut shell = Shell::start(Scratch::with_workloads(&["chain"]));
    for (name, padding) in [("small", 1), ("large", 20_000)] {
        shell.run_unseen(&format!("PADDING={} OTEL_SERVICE_NAME={name} ./chain 0.2", "x".repeat(padding)));
        shell.daemon.folded(&format!("since=1h&service={name}")).assert_time(&["spin"], 0.2);
    }
    // This is too much to copy, and is read from the process.
    shell.target.ask(&format!("PADDING={} OTEL_SERVICE_NAME=huge ./chain 0.4", "x".repeat(50_000)));
    assert!(shell.daemon.folded("since=1h&service=huge").count(&["spin"]) > 300);
}

/// Runs `command`, whose `program` ends in 0.3 s of new functions called `step`. Most must have their names.
fn assert_burst_is_named(command: &str, program: &str, step: &str) {
    let scratch = Scratch::new();
    scratch.sh("javac --release 8 -nowarn -d . $W/sampling/Burst.java");
    let mut shell = Shell::start(scratch);
    shell.target.ask(command);
    let own = chosen(&shell.daemon.folded("since=1h"), |stack| has(&stack[..1], program));
    let is_gap = |frame: &String| frame.starts_with("[unknown") || frame.starts_with("[incomplete: code");
    let (named, gaps) = (own.count(&[step]), chosen(&own, |stack| stack.iter().any(is_gap)).count(&[]));
    assert!(named > 150 && gaps * 4 < named, "{named} stacks of {program} are named, and {gaps} not:\n{own}");
}

#[test]
fn interpreter_and_jvm_that_exit_after_a_short_burst_keep_their_names() {
    assert_burst_is_named("python3 $W/sampling/burst.py", "python3", "step_*");
    assert_burst_is_named("java-21 -Xint Burst", "java*", "Burst.step*");
}

#[test]
fn jvm_that_has_long_been_steady_keeps_the_names_of_its_last_moments() {
    // By then it has freed no code for long enough to let the whole burst wait.
    assert_burst_is_named("java-21 -Xint Burst 7", "java*", "Burst.step*");
}

#[test]
fn query_has_the_samples_that_wait_for_the_timer() {
    let mut shell = Shell::start(Scratch::new());
    for _ in 0..3 {
        shell.target.ask("i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done");
        let text = shell.daemon.text(&format!("/profile?pid={}&since=1h&format=text", shell.target.pid()));
        assert_within(figure_before(&text, "s sampled"), figure_before(&text, "s by the kernel"), 0.2);
    }
}

#[test]
fn burst_of_forks_overflows_no_buffer() {
    let mut shell = Shell::start(Scratch::new());
    // perf's records of these are twice as large as its buffers on two CPUs.
    shell.target.ask("i=0; while [ $i -lt 13000 ]; do (:); i=$((i + 1)); done");
    shell.target.ask("/bin/true");
    shell.daemon.process_rows("comm=true");
    assert_eq!(shell.daemon.metric_value("profiler_events_lost_total"), 0.0);
}
