//! `record`, as a shell and a terminal meet it.

use std::fs;
use std::io::Read;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::replies::{FORMATS, assert_within, figure_before, shares_by_name};
use crate::support::{Scratch, Stacks, Target, require_root};

fn scratch_with(workloads: &[&str]) -> Scratch {
    require_root();
    Scratch::with_workloads(workloads)
}

fn written(scratch: &Scratch) -> Stacks {
    Stacks::parse(&fs::read_to_string(scratch.path("out.folded")).expect("a profile"))
}

#[test]
fn extension_picks_the_format() {
    let scratch = scratch_with(&["split"]);
    for (format, extension) in FORMATS {
        scratch.sh(&format!("echo 0.3 | $PROFILER record -F 2999 --output out.{extension} -- ./split"));
        let shares = shares_by_name(format, &fs::read(scratch.path(format!("out.{extension}"))).unwrap());
        assert!((shares["heavy"] - 0.7).abs() < 0.06, "{format}: {shares:?}");
    }
}

#[test]
fn exit_status_is_the_commands() {
    let scratch = scratch_with(&[]);
    scratch.sh("touch plain");
    for (command, status) in [
        ("true", 0),
        ("sh -c 'exit 42'", 42),
        ("sh -c 'kill -KILL $$'", 137),
        ("./absent", 127),
        ("./plain", 126),
    ] {
        let output = scratch.shell(&format!("exec $PROFILER record -- {command}")).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{command}");
    }
}

#[test]
fn pipe_gets_the_table_and_no_progress() {
    let scratch = scratch_with(&["chain"]);
    let output = scratch.shell("TERM=xterm $PROFILER record -- ./chain 0.4").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(shares_by_name("text", &output.stdout)["inner"] > 0.95);
}

#[test]
fn daemons_variable_does_not_lower_the_rate() {
    let text = scratch_with(&[]).sh("PROFILER_FREQUENCY=19 $PROFILER record -- true");
    assert!(text.contains("(997 Hz)"), "{text}");
}

#[test]
fn kernels_count_leaves_out_what_ran_before_record() {
    let scratch = scratch_with(&["chain"]);
    let text = scratch.sh("./chain 0.4; exec $PROFILER record -- ./chain 0.2");
    assert_within(figure_before(&text, "s by the kernel"), 0.2, 0.1);
}

#[test]
fn terminal_shows_progress_and_its_ctrl_c_writes_what_there_is() {
    let scratch = scratch_with(&["chain"]);
    let command =
        "exec $PROFILER record -o out.folded -- sh -c \"./chain 0.3; echo READY; exec ./chain 600\"";
    let mut terminal = Target::start(&scratch, &format!("TERM=xterm exec script -qec '{command}' /dev/null"));
    let mut screen = terminal.hear();
    terminal.tell("\x03");
    terminal.0.stdout.take().unwrap().read_to_string(&mut screen).unwrap();

    assert_eq!(terminal.0.wait().unwrap().code(), Some(130), "{screen}");
    assert!(screen.contains(" samples (Ctrl-C") && screen.contains("Wrote out.folded"), "{screen:?}");
    assert!(written(&scratch).count(&["chain", "main", "spin"]) > 250);
}

#[test]
fn signal_to_record_alone_reaches_the_command() {
    let scratch = scratch_with(&["split"]);
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let script = "exec env --default-signal $PROFILER record -o out.folded -- ./split 2>/dev/null";
        let mut record = Target::start(&scratch, script);
        record.ask("0.2");
        let _open_input = record.0.stdin.take();
        kill_process(Pid::from_child(&record.0), signal).unwrap();
        assert_eq!(record.0.wait().unwrap().code(), Some(128 + signal.as_raw()));
        written(&scratch).assert_time(&["split", "spin"], 0.2);
        fs::remove_file(scratch.path("out.folded")).unwrap();
    }
}

#[test]
fn terminal_that_hangs_up_ends_the_command() {
    let scratch = scratch_with(&["chain"]);
    let command = "exec $PROFILER record -o out.folded -- sh -c \"echo \\$\\$; exec ./chain 20\"";
    let mut terminal = Target::start(&scratch, &format!("TERM=dumb exec script -qec '{command}' /dev/null"));
    let stat = format!("/proc/{}/schedstat", terminal.hear());
    drop(terminal);
    while let Ok(line) = fs::read_to_string(&stat) {
        let nanos: f64 = line.split(' ').next().unwrap().parse().unwrap();
        assert!(nanos < 10e9, "the command runs on");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(scratch.path("out.folded").exists());
}

#[test]
fn pid_is_recorded_for_the_seconds_given_and_left_running() {
    let scratch = scratch_with(&["chain"]);
    let mut target = Target::start(&scratch, "exec ./chain 600");
    let text = scratch.sh(&format!("$PROFILER record --pid {} --seconds 0.7", target.pid()));
    assert!(shares_by_name("text", text.as_bytes())["inner"] > 0.95, "{text}");
    assert_within(figure_before(&text, "s sampled"), figure_before(&text, "s by the kernel"), 0.2);
    assert!(target.0.try_wait().unwrap().is_none());
}

#[test]
fn recording_of_a_pid_ends_with_the_process() {
    let scratch = scratch_with(&["chain"]);
    let target = Target::start(&scratch, "exec ./chain 1.5");
    scratch.sh(&format!("$PROFILER record --pid {} -o out.folded", target.pid()));
    assert!(written(&scratch).share(&["chain", "_start", "main", "spin"]) > 0.95);
}

#[test]
fn old_output_survives_a_failure() {
    let scratch = scratch_with(&["chain"]);
    scratch.sh("mkdir full; echo old >out.svg");
    for arguments in ["-- ./absent", "--pid 4194305"] {
        scratch.sh(&format!("! $PROFILER record -o out.svg {arguments}"));
    }
    assert_eq!(scratch.sh("cat out.svg; ls -A"), "old\nchain\nfull\nout.svg\n");

    let on_full_disk = "mount -t tmpfs -o size=4k none full; cp out.svg full
        if $PROFILER record -o full/out.svg -- ./chain 0.1; then exit 1; fi; cat full/out.svg; ls -A full";
    let output = scratch.sh(&format!("unshare --mount sh -ec '{on_full_disk}'"));
    assert!(output.contains("inner") && output.ends_with("\nold\nout.svg\n"), "{output}");
}

#[test]
fn private_output_stays_private_and_a_link_is_not_followed() {
    let scratch = scratch_with(&[]);
    scratch.sh("echo old >private.txt; chmod 600 private.txt; ln -s private.txt link.txt");
    assert_eq!(scratch.sh("$PROFILER record -o link.txt -- true; cat private.txt"), "old\n");
    let after =
        scratch.sh("$PROFILER record -o private.txt -- true; stat -c %a private.txt; cat private.txt");
    assert!(after.starts_with("600\nCPU profile"), "{after}");
}

#[test]
fn fifo_is_written_to() {
    let scratch = scratch_with(&["chain"]);
    // The reader gives up, so that a FIFO which is never written fails the test and does not hang it.
    scratch.sh("mkfifo pipe.folded; ln -s pipe.folded link.folded
        for name in pipe link; do
            timeout 20 cat pipe.folded >>out.folded &
            $PROFILER record -o $name.folded -- ./chain 0.1
            test -p pipe.folded -a -L link.folded || { kill $!; exit 1; }
            wait $!
        done");
    written(&scratch).assert_time(&["chain", "main", "spin"], 0.2);
}

#[test]
fn descriptor_is_written_to_after_what_the_command_printed() {
    let scratch = scratch_with(&["chain"]);
    // A link of its own stands for /dev/stdout, which a failure would replace.
    scratch.sh("ln -s /proc/self/fd/1 stdout");
    for redirection in ["| cat", ">file; cat file"] {
        let text = scratch.sh(&format!("$PROFILER record -o stdout -- echo first {redirection}"));
        assert!(text.starts_with("first\nCPU profile"), "{text}");
    }
    scratch.sh("$PROFILER record -o /dev/fd/3 --format folded -- ./chain 0.2 3>out.folded");
    written(&scratch).assert_time(&["chain", "main", "spin"], 0.2);
}

#[test]
fn device_is_never_replaced() {
    let scratch = scratch_with(&[]);
    // A null device, a full one, and a disk with a major number that no driver has.
    let script = "mount -t tmpfs none folder; cd folder
        mknod null.svg c 1 3; mknod full.svg c 1 7; mknod disk.svg b 60 0
        ln -s full.svg foreign.svg; chown -h 60001 foreign.svg
        for name in null full disk foreign; do
            $PROFILER record -o $name.svg -- true >/dev/null && echo -n 0 || echo -n $?
            stat -c \" %F\" $name.svg
        done";
    let expected =
        "0 character special file\n1 character special file\n1 block special file\n0 regular file\n";
    assert_eq!(scratch.sh(&format!("mkdir folder; unshare --mount sh -ec '{script}'")), expected);
}

#[test]
fn one_run_goes_to_several_outputs_and_a_dash_keeps_standard_output_to_itself() {
    let scratch = scratch_with(&["split"]);
    let script = "echo 0.3 | $PROFILER record -o a.pb.gz -o - -o a.svg --format folded --hide '^spin$' -- ./split 2>log";
    let stacks = Stacks::parse(&scratch.sh(script));
    stacks.assert_time(&["main", "heavy"], 0.21);
    assert_eq!(stacks.count(&["spin"]), 0);
    for (format, file) in [("pprof", "a.pb.gz"), ("svg", "a.svg")] {
        let share = shares_by_name(format, &fs::read(scratch.path(file)).unwrap())["heavy"];
        assert_within(share, stacks.share(&["heavy"]), 0.02);
    }
    assert!(
        scratch.sh("head -1 log").trim().parse::<u32>().is_ok(),
        "the command's own line is on standard error"
    );
}

#[test]
fn seconds_end_a_command_with_its_descendants() {
    let scratch = scratch_with(&["chain"]);
    // Its output is read to the end, which comes only when the shell's child has ended too.
    scratch.sh("$PROFILER record --seconds 1 -o out.folded -- sh -c './chain 100000; exit 9'");
    assert!(written(&scratch).count(&["main", "inner"]) > 0);
    assert_eq!(
        scratch.sh("$PROFILER record --seconds 0.5 -o out.txt -- sh -c 'sleep 100000; echo late' | cat"),
        ""
    );
    let output = scratch.shell("exec $PROFILER record --seconds 1000 -- sh -c 'exit 7'").output().unwrap();
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn command_runs_as_the_user_who_then_owns_the_files() {
    let scratch = scratch_with(&["chain"]);
    let probe = "id -u; id -G; echo $USER; grep ^CapEff /proc/self/status; ./chain 0.2";
    let said = scratch.sh(&format!(
        "chmod a+rx .; $PROFILER record --user nobody -o out.folded -- sh -c '{probe}'; stat -c %U out.folded"
    ));
    let expected = scratch.sh("id -u nobody; id -G nobody") + "nobody\nCapEff:\t0000000000000000\nnobody\n";
    assert_eq!(said, expected);
    written(&scratch).assert_time(&["main", "inner"], 0.2);
    assert_eq!(scratch.sh("$PROFILER record --user 54321 -o out.txt -- id -u"), "54321\n");
    assert!(
        scratch
            .sh("! $PROFILER record --user nobody-at-all -- touch ran 2>&1; test ! -e ran")
            .contains("is no user here")
    );
}
