//! Where settings come from.

use crate::support::{Daemon, Scratch, Target, require_root};

#[test]
fn flag_beats_variable_which_beats_a_file_from_windows() {
    let scratch = Scratch::new();
    let idle = Target::start(&scratch, "read line");
    std::fs::write(scratch.path("config.toml"), "\u{feff}frequency = 11\r\nmax-frequency = 101\r\n").unwrap();
    let variable = "PROFILER_MAX_FREQUENCY=102";
    for (variable, flag, highest) in
        [("", "", 101), (variable, "", 102), (variable, "--max-frequency 103", 103)]
    {
        let pid = idle.pid();
        let script = format!(r#"exec env {variable} $PROFILER --pid {pid} --config config.toml {flag} "$@""#);
        let daemon = Daemon::start(scratch.shell(&script).arg("sh"));
        let refusal = String::from_utf8(daemon.get("/profile?seconds=1&frequency=999").1).unwrap();
        assert!(refusal.contains(&format!("from 1 to {highest} hertz")), "{refusal}");
    }
}

#[test]
fn variables_of_serve_do_not_disturb_record() {
    require_root();
    let report = Scratch::new().sh("PROFILER_PID=me PROFILER_CONFIG=missing $PROFILER record -- true");
    assert!(report.contains("CPU profile"), "{report}");
}
