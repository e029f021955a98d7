//! Podman's containers, and rootless ones. The paths and lists are as Podman 4.3 and 5.4 make them.

use serde_json::{Value, json};

use super::labels_of;
use super::node::{Node, id, pod_scope};

const MANAGER: &str = "user.slice/user-1000.slice/user@1000.service";
const STORAGE: &str = "srv/ann/.local/share/containers/storage";

/// A list with another container, and container `n` as `name`, to which it was renamed.
fn list(n: u32, name: &str) -> Value {
    let entry = |n: u32, name: &str| {
        let metadata = json!({"image-name": format!("example.com/app:{n}.0"), "name": "before"}).to_string();
        json!({"id": id(n), "names": [name], "image": id(0xabc), "layer": id(0xdef), "metadata": metadata})
    };
    json!([entry(99, "other"), entry(n, name)])
}

fn labels(n: u32, name: &str) -> Value {
    json!({"node": "n1", "container_id": id(n), "container": name, "service": name, "version": format!("{n}.0")})
}

fn node_with_user() -> Node {
    let node = Node::new();
    node.scratch
        .sh("mkdir node/etc; printf 'root:x:0:0::/root:\nann:x:1000:1000::/srv/ann:\n' >node/etc/passwd");
    node
}

#[test]
fn root_and_rootless_containers_have_their_names() {
    let node = node_with_user();
    let (roots, users) = ("machine.slice/libpod", &*format!("{MANAGER}/user.slice/libpod"));
    let cases = [
        (1, roots, "var/lib/containers/storage/overlay-containers/containers.json"),
        (2, roots, "var/lib/containers/storage/overlay-containers/volatile-containers.json"),
        (3, roots, "run/containers/storage/overlay-containers/volatile-containers.json"),
        (4, users, &format!("{STORAGE}/vfs-containers/containers.json")),
        (5, users, "run/user/1000/containers/overlay-containers/volatile-containers.json"),
    ];
    let mut targets = Vec::new();
    for (n, parent, file) in cases {
        node.write(file, &list(n, &format!("app-{n}")));
        targets.push(node.start(&format!("{parent}-{}.scope/container", id(n)), ""));
    }
    let claim = json!({"io.kubernetes.pod.name": "web-0", "io.kubernetes.pod.namespace": "shop"});
    let docker = json!({"Name": "/app-6", "Config": {"Image": "app:6.0", "Labels": claim}});
    node.write(&format!("srv/ann/.local/share/docker/containers/{}/config.v2.json", id(6)), &docker);
    targets.push(node.start(&format!("{MANAGER}/user.slice/docker-{}.scope", id(6)), ""));
    node.scratch.sh("chown -R 1000 node/srv/ann node/run/user/1000");

    let daemon = node.daemon(&[]);
    for (n, target) in (1..).zip(&targets) {
        assert_eq!(labels_of(&daemon, target.pid()), labels(n, &format!("app-{n}")));
    }
}

#[test]
fn list_of_another_user_or_of_cri_o_names_nothing() {
    let node = node_with_user();
    node.write("srv/bob/containers.json", &list(1, "secret"));
    node.scratch.sh(&format!(
        "cd node; mkdir -p {STORAGE}/vfs-containers; ln -s /srv/bob/containers.json {STORAGE}/vfs-containers
         chown -hR 1000 srv/ann; chown -R 1001 srv/bob"
    ));
    node.write("var/lib/containers/storage/overlay-containers/containers.json", &list(2, "k8s_app_web"));
    node.write("var/lib/containers/storage/vfs-containers/containers.json", &list(3, "roots"));
    let users = |n| format!("{MANAGER}/user.slice/libpod-{}.scope", id(n));
    let paths = [users(1), pod_scope("crio", 2), users(3)];
    let targets = paths.map(|path| node.start(&path, ""));
    let daemon = node.daemon(&[]);
    for (n, target) in (1..).zip(&targets) {
        let found = labels_of(&daemon, target.pid());
        assert_eq!([&found["container_id"], &found["service"]], [&id(n), "split"], "{found}");
        assert!(found.get("container").is_none() && found.get("unit").is_none(), "{found}");
    }
}
