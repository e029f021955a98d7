//! Services, versions and the operator's own labels.

use serde_json::json;

use super::labels_of;
use super::node::Node;
use crate::support::{PROGRAM, Target};

#[test]
fn service_is_the_declared_one_or_the_unit_or_the_name() {
    let node = Node::new();
    let declare = "env OTEL_SERVICE_NAME=cart OTEL_RESOURCE_ATTRIBUTES=service.version=1.2";
    let before = node.start("system.slice/a.service", declare);
    let daemon = node.daemon(&[]);
    let after = node.start("system.slice/a.service", declare);
    for target in [&before, &after] {
        let expected = json!({"node": "n1", "unit": "a.service", "service": "cart", "version": "1.2"});
        assert_eq!(labels_of(&daemon, target.pid()), expected);
    }
    for (path, prefix, service) in [
        ("system.slice/a.service", "", "a.service"),
        ("system.slice/a.service", "env OTEL_SERVICE_NAME=cart env -i", "a.service"),
        ("user.slice/session-4.scope", "", "split"),
        ("plain", "", "split"),
    ] {
        let target = node.start(path, prefix);
        assert_eq!(labels_of(&daemon, target.pid())["service"], service, "{path} {prefix}");
    }
}

#[test]
fn jar_main_class_script_or_module_names_the_service() {
    let node = Node::new();
    node.scratch.sh("echo 'class Shop { public static void main(String[] a) throws Exception {
            System.out.println(); System.in.read(); } }' >Shop.java
        javac Shop.java; jar cfe cart.jar Shop Shop.class; echo 'print(flush=True); input()' >till.py");
    let daemon = node.daemon(&[]);
    for (command, service) in [
        ("java -Dkey=SECRET -cp . Shop", "Shop"),
        ("java -jar ./cart.jar", "cart.jar"),
        ("python3 -W ignore ./till.py", "till.py"),
        ("python3 -m till", "till"),
        ("python3 -c 'print(flush=True); input()'", "python3"),
    ] {
        let door = node.cgroup.door("plain");
        let mut target =
            Target::start(&node.scratch, &format!("echo $$ >'{}'; exec {command} SECRET", door.display()));
        target.hear();
        assert_eq!(labels_of(&daemon, target.pid())["service"], service);
    }
}

#[test]
fn two_builds_of_a_unit_are_two_versions() {
    let node = Node::new();
    let build =
        |id| node.scratch.sh(&format!("rm split; gcc -O2 -Wl,--build-id=0x{id}00000000 $W/split.c -o split"));
    build("111111111111");
    let mut old = node.start("a.service", "");
    build("222222222222");
    let daemon = node.daemon(&[]);
    let mut new = node.start("a.service", "");
    old.ask("0.2");
    new.ask("0.3");
    daemon.folded("unit=a.service&version=111111111111").assert_time(&["spin"], 0.2);
    daemon.folded("service=a.service&version=222222222222").assert_time(&["spin"], 0.3);
}

#[test]
fn short_processes_have_the_labels_of_their_unit() {
    let node = Node::new();
    let daemon = node.daemon(&[]);
    let door = node.cgroup.door("jobs.service");
    let jobs = "for _ in $(seq 100); do ./chain 0.005; done";
    Target::start(&node.scratch, &format!("echo $$ >'{}'; {jobs}", door.display())).run_to_end();
    let (all, labelled) = (daemon.folded("since=1h"), daemon.folded("since=1h&service=jobs.service"));
    assert!(
        all.count(&["spin"]) > 300 && labelled.count(&["spin"]) == all.count(&["spin"]),
        "{all}\n{labelled}"
    );
}

#[test]
fn service_that_daemonizes_before_it_is_seen_has_its_labels() {
    let node = Node::new();
    let (manager, unit) = (node.cgroup.door("init.scope"), node.cgroup.door("a.service"));
    node.scratch.sh(&format!(
        r#"echo 'echo $$ >"{}"; exec env OTEL_SERVICE_NAME=cart sh -c "(while :; do :; done) & echo \$!"' >start"#,
        unit.display()
    ));
    let daemon = node.daemon(&["--exclude-namespace", "vault"]);
    let mut target = Target::start(
        &node.scratch,
        &format!("echo $$ >'{}'; echo; read _; sh start; echo; read _", manager.display()),
    );
    target.hear();
    daemon.send_signal(rustix::process::Signal::STOP);
    let pid: u64 = target.ask("go").parse().unwrap();
    target.hear();
    daemon.send_signal(rustix::process::Signal::CONT);
    let rows = daemon.process_rows("service=cart&unit=a.service");
    assert!(rows.iter().any(|row| row["pid"] == pid), "{:?}", daemon.process_rows(""));
}

#[test]
fn own_labels_filter_and_reach_go_pprof_with_a_hostile_service_as_text() {
    let node = Node::new();
    let mut target = node.start("plain", "env OTEL_SERVICE_NAME=\"$(printf 'a\\n\\033[1m\\377b')\"");
    let daemon = node.daemon(&["--label", "zone=east,tier = gold"]);
    target.ask("0.2");
    daemon.folded("label=zone=east&label=tier%3Dgold").assert_time(&["spin"], 0.2);
    assert_eq!(daemon.folded("label=zone=east&label=tier=iron").count(&[]), 0);
    assert_eq!(daemon.get("/profile?label=zone").0, 400);

    let service = labels_of(&daemon, target.pid())["service"].as_str().unwrap().to_owned();
    assert!(
        service.starts_with('a') && service.ends_with('b') && !service.contains(char::is_control),
        "{service:?}"
    );
    std::fs::write(node.scratch.path("cpu.pb.gz"), daemon.get("/profile").1).unwrap();
    let tags = node.scratch.sh("go tool pprof -tags cpu.pb.gz");
    for text in ["zone: Total", "east", "node: Total", "n1", &service] {
        assert!(tags.contains(text), "{text}: {tags}");
    }
}

#[test]
fn bad_label_flag_says_what_is_expected() {
    for (flags, words) in [
        (&["--label", "zone"][..], "expected KEY=VALUE"),
        (&["--label", "a.b=c"], "letters, digits and _"),
        (&["--label", "pid=1"], "reserved"),
        (&["--label", "state=x"], "reserved"),
        (&["--label", "a=1", "--label", "a=2"], "two values"),
        (&["--exclude-namespace", "kube-*"], "such as kube-system"),
        (&["--node-root", "/dev/null"], "not a folder"),
    ] {
        let own = std::process::id().to_string();
        let output = std::process::Command::new(PROGRAM).args(["--pid", &own]).args(flags).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(words), "{flags:?}: {error}");
    }
}
