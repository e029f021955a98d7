//! Each container runtime's layout gives the same labels.

use std::process::Command;

use serde_json::json;

use super::labels_of;
use super::node::{Node, id, pod_scope, uid};
use crate::support::{Cgroup, Daemon, PROGRAM, Target, eventually};

fn pod_labels(n: u32) -> serde_json::Value {
    json!({
        "node": "n1", "container_id": id(n), "container": "app", "pod": format!("web-{n}"), "namespace": "shop",
        "service": "shop/app", "version": format!("{n}.0"),
    })
}

#[test]
fn containerd_cri_o_and_docker_pods_get_their_own_labels() {
    let node = Node::new();
    let names = |n| {
        json!({
            "io.kubernetes.container.name": "app", "io.kubernetes.pod.name": format!("web-{n}"),
            "io.kubernetes.pod.namespace": "shop", "io.kubernetes.cri-o.ImageName": format!("app:{n}.0"),
        })
    };
    let cri_o = format!("run/containers/storage/overlay-containers/{}/userdata/config.json", id(2));
    node.write(&cri_o, &json!({"annotations": names(2)}));
    let docker = json!({"Name": "/k8s_app_web-3", "Config": {"Image": "app:3.0", "Labels": names(3)}});
    node.write(&format!("var/lib/docker/containers/{}/config.v2.json", id(3)), &docker);
    let paths = [
        node.add_pod(1, "shop"),
        format!("{}/container", pod_scope("crio", 2)),
        format!("kubepods/burstable/pod{}/{}", uid(3), id(3)),
    ];
    // Each is process 1 of a namespace of its own, as in a container.
    let start = |path: &String| node.start(path, "unshare --pid --fork --kill-child");
    let mut targets = vec![start(&paths[0])];
    let daemon = node.daemon(&[]);
    targets.extend(paths[1..].iter().map(start));

    for (n, target) in (1..).zip(&mut targets) {
        assert_eq!(target.ask(&format!("0.{}", n + 1)), "1");
        assert_eq!(labels_of(&daemon, target.only_child()), pod_labels(n));
    }
    // Labels outlive their pod.
    drop(targets);
    node.scratch.sh("rm -r node/*");
    let time =
        |filter: &str, seconds| daemon.folded(&format!("since=1h&{filter}")).assert_time(&["spin"], seconds);
    time("pod=web-1", 0.2);
    time("version=2.0&service=shop/app", 0.3);
    time(&format!("container={}", &id(3)[..12]), 0.4);
    time("container=app&namespace=shop&node=n1", 0.9);
    assert_eq!(daemon.folded("since=1h&namespace=sho").count(&[]), 0);
    assert_eq!(daemon.process_rows("pod=web-2&comm=split").len(), 1);
    let listed = daemon
        .grpc_reply("profiler.v1.ProfilerService/ListProcesses", r#"{"pod": "web-3", "comm": "split"}"#);
    assert_eq!(
        listed["processes"].as_array().map(|rows| (rows.len(), &rows[0]["labels"])),
        Some((1, &pod_labels(3)))
    );
}

#[test]
fn plain_docker_container_is_its_own_service() {
    let node = Node::new();
    let image = format!("sha256:{}", id(0xabc));
    let state = json!({"Name": "/db", "Image": image, "Config": {"Image": "postgres", "Labels": null}});
    node.write(&format!("var/lib/docker/containers/{}/config.v2.json", id(1)), &state);
    let target = node.start(&format!("system.slice/docker-{}.scope", id(1)), "");
    assert_eq!(
        labels_of(&node.daemon(&[]), target.pid()),
        json!({"node": "n1", "container_id": id(1), "container": "db", "service": "db", "version": "00000abc0000"})
    );
}

#[test]
fn kubelets_log_names_serve_for_any_other_runtime_even_if_they_come_late() {
    let node = Node::new();
    node.scratch.sh(&format!("mkdir -p node/var/log/containers node/var/log/pods/shop_web-1_{}", uid(1)));
    let mut target = node.start(&pod_scope("other", 1), "");
    let daemon = node.daemon(&[]);
    let early = labels_of(&daemon, target.pid());
    assert_eq!([&early["pod"], &early["namespace"], &early["service"]], ["web-1", "shop", "split"]);

    node.scratch.sh(&format!("ln -s nowhere node/var/log/containers/web-1_shop_app-{}.log", id(1)));
    eventually("the container's name", || {
        target.ask("0.02");
        (labels_of(&daemon, target.pid())["service"] == "shop/app").then_some(())
    });
}

#[test]
fn cgroup_v1_alone_is_enough_and_a_move_in_it_is_seen() {
    let node = Node::new();
    let mounts = std::fs::read_to_string("/proc/mounts").unwrap();
    let pids = mounts
        .lines()
        .find_map(|line| line.strip_prefix("cgroup ")?.strip_suffix(",pids 0 0")?.split(' ').next());
    // Where the host has no v1, a hierarchy without controllers lives as long as this mount namespace does.
    let mount =
        "mkdir v1; exec unshare -m sh -ec 'mount -t cgroup -o none,name=profiler-test none v1; echo; read _'";
    let mut holder = pids.is_none().then(|| Target::start(&node.scratch, mount));
    let root = holder.as_mut().map(|it| (it.hear(), format!("/proc/{}/cwd/v1", it.pid())).1);
    let v1 = Cgroup::below(root.as_deref().or(pids).unwrap().as_ref(), "v1");
    let mut target = node.start("plain", "");
    let daemon = node.daemon(&[]);
    target.ask("0.2");
    v1.admit_to(&node.add_pod(1, "shop"), target.pid());
    target.ask("0.3");
    daemon.folded("pod=web-1").assert_time(&["spin"], 0.3);
    daemon.folded("service=split").assert_time(&["spin"], 0.2);
}

#[test]
fn daemon_in_the_pods_cgroup_namespace_still_sees_which_pod_it_is() {
    let node = Node::new();
    let path = node.add_pod(1, "shop");
    // Process 1 of this pid namespace stands for the node's, and is in the node's cgroup namespace.
    let target = node.start(&path, "unshare --pid --fork --kill-child --mount-proc");
    let script = format!(
        "echo $$ >'{}'; exec nsenter --target {} --pid --mount unshare --cgroup \"$@\"",
        node.cgroup.door(&path).display(),
        target.only_child()
    );
    let mut command = Command::new("sh");
    command.args(["-ec", &script, "sh", PROGRAM, "--pid", "1", "--node", "n1", "--node-root"]);
    assert_eq!(labels_of(&Daemon::start(command.arg(node.scratch.path("node"))), 1), pod_labels(1));
}

#[test]
fn command_that_is_gone_before_it_is_seen_has_its_containers_labels() {
    let node = Node::new();
    let path = node.add_pod(1, "shop");
    let mut resident = node.start(&path, "");
    let (outside, inside) = (node.cgroup.door("runtime.service"), node.cgroup.door(&path));
    let enter = format!("sh -c 'echo $$ >\"{}\"; exec ./chain 0.2'", inside.display());
    let daemon = node.daemon(&[]);
    let mut runtime = Target::start(
        &node.scratch,
        &format!("echo $$ >'{}'; echo; read _; {enter}; echo", outside.display()),
    );
    runtime.hear();
    eventually("two sightings of the resident", || {
        resident.ask("0.05");
        (daemon.folded("comm=split").count(&[]) > 200).then_some(())
    });
    daemon.send_signal(rustix::process::Signal::STOP);
    runtime.ask("go");
    daemon.send_signal(rustix::process::Signal::CONT);
    daemon.folded("since=1h&pod=web-1").assert_time(&["chain", "spin"], 0.2);
}
