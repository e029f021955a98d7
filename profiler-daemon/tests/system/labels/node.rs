//! A make-believe node: real cgroups, named as each runtime names them, and the files that it writes.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Cgroup, Daemon, Scratch, Target};

/// Container number `n` has this id.
pub fn id(n: u32) -> String {
    format!("{n:08x}").repeat(8)
}

/// And its pod has this uid.
pub fn uid(n: u32) -> String {
    format!("{n:08x}-f1b9-4530-81ef-b0123456789a")
}

/// The cgroup of container `n` under the kubelet's systemd driver.
pub fn pod_scope(runtime: &str, n: u32) -> String {
    format!("kubepods.slice/kubepods-pod{}.slice/{runtime}-{}.scope", uid(n).replace('-', "_"), id(n))
}

pub struct Node {
    pub cgroup: Cgroup,
    pub scratch: Scratch,
}

impl Node {
    pub fn new() -> Self {
        let scratch = Scratch::with_workloads(&["split", "chain"]);
        scratch.sh("mkdir node");
        Self { cgroup: Cgroup::new("node"), scratch }
    }

    pub fn write(&self, path: &str, contents: &Value) {
        let path = self.scratch.path("node").join(path);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).expect("a folder");
        fs::write(path, contents.to_string()).expect("a file");
    }

    /// Has containerd know container `n` as `app` of pod `web-N` in `namespace`, and returns its cgroup.
    pub fn add_pod(&self, n: u32, namespace: &str) -> String {
        let annotations = json!({
            "io.kubernetes.cri.container-name": "app",
            "io.kubernetes.cri.sandbox-name": format!("web-{n}"),
            "io.kubernetes.cri.sandbox-namespace": namespace,
            "io.kubernetes.cri.image-name": format!("example.com:5000/app:{n}.0"),
        });
        let path = format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json", id(n));
        self.write(&path, &json!({"process": {"env": ["PASSWORD=hunter2"]}, "annotations": annotations}));
        pod_scope("cri-containerd", n)
    }

    /// Starts `split` in the cgroup `path`, with `prefix` before its command.
    pub fn start(&self, path: &str, prefix: &str) -> Target {
        let door = self.cgroup.door(path);
        let mut target =
            Target::start(&self.scratch, &format!("echo $$ >'{}'; exec {prefix} ./split", door.display()));
        target.ask("0");
        target
    }

    pub fn daemon(&self, flags: &[&str]) -> Daemon {
        let mut command = std::process::Command::new(crate::support::PROGRAM);
        command
            .args(["--cgroup", &self.cgroup.name, "--node", "n1", "--node-root"])
            .arg(self.scratch.path("node"));
        Daemon::start(command.args(AT_TEST_RATE).args(flags))
    }
}
