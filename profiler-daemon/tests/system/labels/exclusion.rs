//! `--exclude-namespace`.

use super::node::{Node, pod_scope, uid};
use crate::support::{Daemon, Target, eventually};

fn assert_unseen(daemon: &Daemon, pid: u32) {
    for route in
        ["/profile?pid=", "/threads?pid=", "/processes?pid=", "/profile?seconds=0.1&pid=", "/profile?tid="]
    {
        assert_eq!(daemon.get(&format!("{route}{pid}")).0, 404, "{route}");
    }
    let call =
        daemon.grpcurl("profiler.v1.ProfilerService/GetProfile", &format!(r#"{{"pid": {pid}}}"#)).output();
    assert!(String::from_utf8_lossy(&call.expect("grpcurl").stderr).contains("NotFound"));
}

#[test]
fn pod_of_an_excluded_namespace_leaves_no_trace() {
    let node = Node::new();
    let (open, secret) = (node.add_pod(1, "shop"), node.add_pod(2, "vault"));
    let mut targets = vec![node.start(&open, ""), node.start(&secret, "")];
    let daemon = node.daemon(&["--exclude-namespace", "other, Vault"]);
    targets.push(node.start(&secret, ""));
    targets.iter_mut().for_each(|target| _ = target.ask("0.2"));

    daemon.folded("since=1h").assert_time(&["spin"], 0.2);
    let waits = daemon.text("/profile?type=wall&seconds=0.2&format=speedscope");
    let has_waits = |target: &Target| waits.contains(&format!("(pid {},", target.pid()));
    assert_eq!(targets.iter().map(has_waits).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(daemon.process_rows("").len(), 1);
    assert_eq!(daemon.process_rows("namespace=vault").len(), 0);
    targets[1..].iter().for_each(|target| assert_unseen(&daemon, target.pid()));
}

#[test]
fn process_that_enters_an_excluded_pod_ends_there_and_loses_its_hooks() {
    let node = Node::new();
    node.scratch.sh("gcc -O2 -fPIC -shared -pthread $W/hooks/libjvm.c -o libjvm.so
         gcc -O2 -pthread $W/hooks/launcher.c -o launcher -ldl");
    let mut target = Target::start(&node.scratch, "LD_LIBRARY_PATH=. exec ./launcher");
    node.cgroup.admit(&target);
    let daemon = node.daemon(&["--exclude-namespace", "vault"]);
    let row = |pid: u32| daemon.process_rows(&format!("pid={pid}"))[0].clone();
    let descriptors = || {
        let all = std::fs::read_dir(format!("/proc/{}/fd", daemon.child.id())).unwrap().flatten();
        let names = all.filter_map(|entry| std::fs::read_link(entry.path()).ok());
        names.filter(|name| name.to_string_lossy().replace('-', "_").contains("bpf_link")).count()
    };
    assert_eq!(row(target.pid())["alive"], true);
    let without_hooks = descriptors();
    target.ask("load");
    eventually("the hooks", || (row(target.pid())["hooks"] == "attached").then_some(()));
    assert!(descriptors() > without_hooks);

    node.cgroup.admit_to(&node.add_pod(1, "vault"), target.pid());
    target.ask("start 4");
    assert_eq!(row(target.pid())["alive"], false);
    assert!(!daemon.text(&format!("/threads?pid={}", target.pid())).contains("vm-"));
    eventually("the hooks to go", || (descriptors() == without_hooks).then_some(()));
}

#[test]
fn pod_is_left_out_until_its_namespace_is_known() {
    let node = Node::new();
    let mut target = node.start(&pod_scope("other", 1), "env OTEL_SERVICE_NAME=cart");
    let daemon = node.daemon(&["--exclude-namespace", "vault"]);
    target.ask("0.1");
    assert_unseen(&daemon, target.pid());

    node.scratch.sh(&format!("mkdir -p node/var/log/pods/shop_web-1_{}", uid(1)));
    eventually("its samples", || {
        target.ask("0.05");
        (daemon.folded("namespace=shop&service=cart").count(&["main", "spin"]) > 0).then_some(())
    });
}
