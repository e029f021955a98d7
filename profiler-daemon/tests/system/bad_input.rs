//! Each mistake gets one sentence with the remedy. Should one go unnoticed, the scope is still a child's.

use std::net::TcpListener;

use crate::support::{Scratch, Target, require_root};

const POWERLESS: &str = "setpriv --bounding-set -all --inh-caps -all";

/// Runs `command`, in which `$P` is an idle process, and returns the lines of its complaint.
#[track_caller]
fn refusal(command: &str, status: i32, words: &[&str]) -> usize {
    require_root();
    let scratch = Scratch::new();
    let idle = Target::start(&scratch, "read line");
    let mut shell = scratch.shell(&format!("exec timeout 30 {command}"));
    let output = shell.env("P", idle.pid().to_string()).output().expect("a shell");
    let complaint = String::from_utf8(output.stderr).expect("UTF-8");
    let sentence = complaint.lines().next().unwrap_or_default();
    assert_eq!(output.status.code(), Some(status), "{command}: {complaint}");
    assert!(sentence.starts_with("error: ") && output.stdout.is_empty(), "{command}: {complaint}");
    assert!(words.iter().all(|word| sentence.contains(word)), "{command}: {complaint}");
    complaint.lines().count()
}

#[track_caller]
fn assert_one_sentence(command: &str, words: &[&str]) {
    assert_eq!(refusal(command, 1, words), 1, "{command}");
}

#[test]
fn missing_privileges_point_to_doctor() {
    for command in ["serve --listen 0 --pid $P", "record -- true"] {
        assert_one_sentence(&format!("{POWERLESS} $PROFILER {command}"), &["CAP_BPF", "as root", "doctor"]);
    }
}

#[test]
fn root_of_a_user_namespace_is_told_that_it_is_not_enough() {
    assert_one_sentence("unshare --map-root-user $PROFILER record -- true", &["user namespace", "host"]);
    // No capability would help there, so none is asked for.
    assert_one_sentence("unshare --user $PROFILER serve --listen 0 --pid $P", &["user namespace", "host"]);
}

#[test]
fn taken_port_points_to_listen() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    assert_one_sentence(&format!("$PROFILER --pid $P --listen {address}"), &[&address, "taken", "--listen"]);
}

#[test]
fn missing_process_or_cgroup_is_named() {
    for command in ["serve --listen 0", "record", "doctor"] {
        assert_one_sentence(&format!("$PROFILER {command} --pid 4194305"), &["no process 4194305", "ps"]);
    }
    assert_one_sentence("$PROFILER --listen 0 --cgroup /no/such", &["/no/such", "/proc/PID/cgroup"]);
}

#[test]
fn proc_of_another_pid_namespace_is_refused() {
    // The daemon is process 1 there. 4194305 stands for a pid that only the wrong /proc lacks.
    for command in ["serve --listen 0 --pid 1", "serve --listen 0 --pid 4194305", "record -- true"] {
        let command = format!("unshare --pid --fork --kill-child $PROFILER {command}");
        assert_one_sentence(&command, &["/proc", "pid namespace", "mount"]);
    }
}

#[test]
fn record_without_a_target_names_both_kinds() {
    assert_one_sentence("$PROFILER record", &["COMMAND", "--pid"]);
}

#[test]
fn unusable_output_is_refused_before_the_command_runs() {
    assert_one_sentence("$PROFILER record -o out.png -- echo ran", &["out.png", ".svg"]);
    assert_one_sentence("$PROFILER record -o no/out.svg -- echo ran", &["no/out.svg", "--output"]);
}

#[test]
fn bad_value_names_its_flag_and_what_it_accepts() {
    assert_one_sentence("$PROFILER --listen 0 --pid $P --memory 1M", &["--memory", "at least"]);
    for (flag, value) in [
        ("--frequency", "0"),
        ("--history", "soon"),
        ("--memory", "lots"),
        ("--listen", "here"),
        ("--pid", "me"),
    ] {
        refusal(&format!("$PROFILER serve --pid $P {flag} {value}"), 2, &[flag, value, "expected"]);
    }
    refusal("env PROFILER_FREQUENCY=fast $PROFILER --pid $P", 2, &["--frequency", "fast", "expected"]);
    refusal("$PROFILER record --type heap -- true", 2, &["--type", "cpu"]);
    refusal("$PROFILER record --user nobody --pid $P", 2, &["--user"]);
    refusal("$PROFILER serve --pid $P --frequncy 9", 2, &["--frequncy"]);
}

#[test]
fn address_other_than_loopback_needs_a_token() {
    assert_one_sentence(
        "unshare --net $PROFILER --pid $P --listen 0.0.0.0:6070",
        &["network", "--token-file"],
    );
}

#[test]
fn unusable_token_certificate_or_config_is_named() {
    let files = Scratch::new();
    files.sh(r"printf '\r\n' >blank; printf '\nhistory = 0\n' >bad.toml
               for name in a b; do
                   openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout $name.key -out $name.crt
               done");
    for (flags, words) in [
        ("--token-file blank", ["--token-file blank", "empty"]),
        ("--token-file missing", ["--token-file missing", "cannot read"]),
        ("--tls-cert a.crt", ["--tls-key", "both"]),
        ("--tls-cert a.key --tls-key a.key", ["--tls-cert a.key", "no certificate"]),
        ("--tls-cert a.crt --tls-key a.crt", ["--tls-key a.crt", "no private key"]),
        ("--tls-cert a.crt --tls-key b.key", ["b.key", "a.crt"]),
        ("--config bad.toml", ["bad.toml, line 2", "`history`"]),
    ] {
        let folder = files.path("");
        assert_one_sentence(
            &format!("env -C {} $PROFILER --listen 0 --pid $P {flags}", folder.display()),
            &words,
        );
    }
}
