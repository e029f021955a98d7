//! The lists of processes, threads and series, of real programs.

use serde_json::{Value, json};

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Target, eventually};

/// It runs each line of its input.
const SHELL: &str = "exec bash -c 'echo; while read -r line; do eval \"$line\"; done' SECRET";

fn path_of(scratch: &Scratch, command: &str) -> String {
    scratch.sh(&format!("readlink -f $(which {command})")).trim().to_owned()
}

fn list(daemon: &Daemon, path: &str) -> Vec<Value> {
    serde_json::from_str(&daemon.text(path)).expect("a JSON array")
}

fn seconds<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> f64 {
    rows.into_iter().map(|row| row[field].as_f64().expect("seconds")).sum()
}

#[test]
fn program_is_the_executable_and_its_script_and_no_other_argument() {
    let scratch = Scratch::new();
    scratch.sh("echo >till.py; echo >till.rb; echo >till.js; ln -s $(which true) ./java");
    let mut shell = Target::start(&scratch, SHELL);
    shell.hear();
    let folder = scratch.path("kept").display().to_string();
    let daemon = Daemon::for_pid(shell.pid(), &["--data-dir", &folder]);
    let program = |command, script| format!("{} {script}", path_of(&scratch, command)).trim().to_owned();
    let mut expected = vec![(shell.pid(), std::process::id(), program("bash", ""))];
    for (command, program) in [
        ("exec /bin/true SECRET", program("true", "")),
        ("exit", program("bash", "")),
        ("exec env KEY=SECRET python-3.13 -W ignore till.py SECRET", program("python-3.13", "till.py")),
        ("exec python-3.13 -m till SECRET", program("python-3.13", "till")),
        ("exec python-3.13 -c SECRET=1 till.py", program("python-3.13", "")),
        ("exec python-3.13 'till.py --key SECRET'", program("python-3.13", "")),
        ("exec ruby-4.0 -e SECRET=1", program("ruby-4.0", "")),
        ("exec node -e SECRET=1", program("node", "")),
        ("exec node till.js SECRET", program("node", "till.js")),
        ("exec java-21 -Dpassword=SECRET -cp SECRET shop.Main SECRET", program("java-21", "shop.Main")),
        ("exec -a python3 /bin/true SECRET", program("true", "")),
        ("exec ./java SECRET", program("true", "")),
    ] {
        let pid = shell.ask(&format!("({command}) >/dev/null 2>&1 & wait; echo $!")).parse().unwrap();
        expected.push((pid, shell.pid(), program));
    }
    let check = |daemon: &Daemon| {
        let rows = daemon.process_rows("");
        for (pid, ppid, program) in &expected {
            let row = rows.iter().find(|row| row["pid"] == *pid).expect("a row");
            assert_eq!((&row["ppid"], &row["program"]), (&json!(ppid), &json!(program)), "{row}");
        }
        assert!(!json!(rows).to_string().contains("SECRET"), "{rows:?}");
    };
    check(&daemon);

    let mut daemon = daemon;
    daemon.send_signal(rustix::process::Signal::TERM);
    assert!(daemon.child.wait().unwrap().success());
    let mut reader = std::process::Command::new(crate::support::PROGRAM);
    check(&Daemon::start(reader.args(["serve", "--read-only", "--data-dir", &folder])));
}

#[test]
fn lists_agree_with_the_series_after_a_process_becomes_another_service() {
    let scratch = Scratch::with_workloads(&["split"]);
    scratch.sh("cp split next");
    let spin = "import os, time\n\
        print(flush=True); input()\n\
        while time.process_time() < 0.4: pass\n\
        os.execve(\"./next\", [\"next\", \"0\"], {\"OTEL_SERVICE_NAME\": \"new\"})";
    let mut target =
        Target::start(&scratch, &format!("exec env OTEL_SERVICE_NAME=old python-3.13 -c '{spin}'"));
    target.hear();
    let (pid, daemon) = (target.pid(), Daemon::for_pid(target.pid(), &AT_TEST_RATE));
    eventually("the process", || daemon.process_rows("service=old").pop());
    target.tell("");
    eventually("its execve", || daemon.process_rows("service=new").pop());
    target.ask("0.2");
    target.run_to_end();
    // It is still sampled for a moment after it has ended.
    let answers = || ["/series?service=old", "/series?service=new", "/processes"].map(|it| list(&daemon, it));
    let [old, new, all] = eventually("the last sample", || {
        let earlier = answers();
        std::thread::sleep(std::time::Duration::from_millis(300));
        Some(earlier).filter(|it| *it == answers() && it[2][0]["alive"] == false)
    });
    let [old, new] = [old, new].map(|it| seconds(it[0]["points"].as_array().unwrap(), "cpu_seconds"));
    let assert_same =
        |found: f64, truth: f64| assert!((found - truth).abs() < 1e-6, "{found} is not {truth}");

    let [row] = &all[..] else { panic!("{all:?}") };
    assert_eq!((&row["comm"], &row["labels"]["service"]), (&json!("next"), &json!("new")));
    assert_same(seconds([row], "cpu_seconds"), old + new);
    let earlier = row["earlier"].as_array().unwrap().iter();
    assert_same(seconds(earlier.filter(|it| it["labels"]["service"] == "old"), "cpu_seconds"), old);
    for (service, truth) in [("old", old), ("new", new)] {
        let rows = daemon.process_rows(&format!("service={service}"));
        assert_eq!(rows[0]["labels"]["service"], service);
        assert_same(seconds(&rows, "cpu_seconds"), truth);
        assert_same(
            seconds(&list(&daemon, &format!("/threads?service={service}")), "sampled_seconds"),
            truth,
        );
    }

    for (path, method, request, words) in [
        ("processes?", "ListProcesses", json!({}), format!("{pid}  {:>4}  ", std::process::id())),
        ("threads?comm=next&", "ListThreads", json!({"comm": "next"}), "exited  native  next".to_owned()),
        (
            "series?by=service&rows=1&",
            "ListSeries",
            json!({"by": "service", "rows": 1}),
            "\n1 more".to_owned(),
        ),
    ] {
        let mut request = request;
        request["format"] = "text".into();
        let reply = daemon.grpc_reply(&format!("profiler.v1.ProfilerService/{method}"), &request.to_string());
        for text in [&daemon.text(&format!("/{path}format=text")), reply["text"].as_str().unwrap()] {
            println!("{text}");
            assert!(text.starts_with("Range") && text.contains(&words), "{text}");
        }
    }
    assert_eq!(list(&daemon, "/series?by=service&rows=1&format=json").len(), 1);
}
