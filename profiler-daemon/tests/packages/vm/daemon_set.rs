//! The Dockerfile's image, run by containerd and runc as the DaemonSet describes. This stands in for a kubelet.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::thread::CapabilitySet;
use serde_json::Value;

use super::unit::assert_confined;
use super::{Client, Guest, Targets, step};
use crate::manifests::{self, TOKEN, list, text};
use crate::support::Scratch;

const NODE: &str = "node-7";
/// What containerd grants unless it is told otherwise.
const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE \
                                    NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

/// Builds deploy/Dockerfile into `test/image.tar`.
pub fn build_image(scratch: &Scratch) {
    scratch.sh("buildah --root $PWD/storage --runroot $PWD/run --storage-driver vfs build --quiet --isolation chroot \
                --disable-compression --file deploy/Dockerfile --tag oci-archive:$PWD/test/image.tar:1 dist/");
}

pub fn check(guest: &mut Guest, targets: &Targets) {
    manifests::copy(&guest.scratch);
    let pod = manifests::object(&guest.scratch, "DaemonSet")["spec"]["template"]["spec"].take();
    let container = &pod["containers"][0];
    let id = "5e".repeat(32);
    let flags = [pod_flags(guest, &pod), variables(container), security(container)].concat().join(" ");
    let run = |guest: &mut Guest, id: &str| {
        guest.sh(&format!(
            "ctr -n k8s.io run --detach --snapshotter native --pid-file /run/pod.pid --log-uri file:///var/log/pod.log \
             {flags} {} test/image:1 {id}",
            identity(id).join(" ")
        ));
        guest.sh("cat /run/pod.pid")
    };
    let pid = step("start the container", || {
        guest
            .sh(r#"printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >containerd.toml
                    prlimit --memlock=65536 containerd --log-level warn --config containerd.toml >/var/log/containerd.log 2>&1 &"#);
        guest.eventually("containerd", |guest| guest.try_sh("test -S /run/containerd/containerd.sock"));
        // The pod must start although root's other processes have used up perf's allowance of locked memory.
        guest.sh("echo 0 >/proc/sys/kernel/perf_event_mlock_kb");
        guest.sh("ctr -n k8s.io images import --snapshotter native --base-name test/image image.tar");
        run(guest, &id)
    });

    let port = container["ports"][0]["containerPort"].as_u64().expect("a port");
    // The second address stands for the pod's, and the first is where a port forward ends.
    let kubelet = Client::beside(&pid, &format!("127.0.0.2:{port}"), None);
    let [client, stranger] = [Some(TOKEN), None].map(|token| Client::beside(&pid, "127.0.0.1:6070", token));
    step("probes and token", || {
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let request = &container[probe]["httpGet"];
            assert_eq!(request["port"], container["ports"][0]["name"]);
            guest.eventually(probe, |guest| kubelet.get(guest, text(&request["path"])));
        }
        assert!(kubelet.get(guest, "/processes").is_err_and(|error| error.contains("404")));
        assert!(stranger.get(guest, "/processes").is_err_and(|error| error.contains("401")));
        assert_confined(guest, &pid, CapabilitySet::IPC_LOCK);
    });
    step("the node's programs", || {
        client.assert_native_stacks(guest);
        client.assert_kernel_names(guest);
        client.assert_java_and_hooks(guest, targets);
    });
    step("labels", || {
        let own = client.process(guest, &format!("pid={pid}")).expect("the daemon itself")["labels"].take();
        let found = ["node", "namespace", "pod", "container", "container_id"].map(|name| &own[name]);
        assert_eq!(found, [NODE, "profiler", "profiler-x7", "daemon", &id], "{own}");
        let other = client.process(guest, &format!("pid={}", targets.split)).expect("a target");
        assert_eq!(other["labels"]["unit"], "agent.service", "{other}");
    });
    step("replacement", || {
        let stored = client.make_history(guest);
        guest.sh(&format!("ctr -n k8s.io task kill {id}"));
        guest.eventually("the pod's end", |guest| {
            guest.try_sh(&format!("ctr -n k8s.io container delete {id}"))
        });
        let successor = run(guest, &"6f".repeat(32));
        Client::beside(&successor, "127.0.0.1:6070", Some(TOKEN)).assert_history(guest, &stored, 1);
    });
}

/// The cgroup and the names that a kubelet would give to container `id`.
fn identity(id: &str) -> Vec<String> {
    let names = ["sandbox-namespace=profiler", "sandbox-name=profiler-x7", "container-name=daemon"];
    let cgroup = format!("--cgroup /kubepods/burstable/pod5b5e07db-f1b9-4530-81ef-b0123456789a/{id}");
    names.iter().map(|name| format!("--annotation io.kubernetes.cri.{name}")).chain([cgroup]).collect()
}

fn pod_flags(guest: &mut Guest, pod: &Value) -> Vec<String> {
    let for_cluster = "affinity automountServiceAccountToken enableServiceLinks nodeSelector tolerations";
    assert_known(pod, &format!("containers hostPID volumes {for_cluster}"));
    let container = &pod["containers"][0];
    let probes = "livenessProbe readinessProbe startupProbe";
    assert_known(container, &format!("env image name ports resources securityContext volumeMounts {probes}"));

    // Under cgroup v2, a container that is not privileged sees only its own cgroup.
    let mut flags =
        vec!["--with-ns cgroup: --mount type=cgroup,src=cgroup,dst=/sys/fs/cgroup,options=ro".into()];
    if pod["hostPID"] == true {
        flags.push("--with-ns pid:/proc/1/ns/pid".into());
    }
    let limits = &container["resources"]["limits"];
    let mebibytes: u64 = text(&limits["memory"]).trim_end_matches("Mi").parse().expect("a limit in Mi");
    flags.push(format!("--memory-limit {} --cpus {}", mebibytes << 20, text(&limits["cpu"])));

    let secret = manifests::object(&guest.scratch, "Secret");
    for mount in list(&container["volumeMounts"]) {
        let volume = list(&pod["volumes"]).find(|it| it["name"] == mount["name"]).expect("a volume");
        if let Some(path) = volume["hostPath"]["path"].as_str() {
            assert_eq!(volume["hostPath"]["type"], "DirectoryOrCreate");
            guest.sh(&format!("mkdir -p {path}"));
            flags.push(format!(
                "--mount type=bind,src={path},dst={},options=rbind:rw",
                text(&mount["mountPath"])
            ));
            continue;
        }
        let volume = &volume["secret"];
        assert_eq!(volume["secretName"], secret["metadata"]["name"]);
        let mode = volume["defaultMode"].as_u64().unwrap_or(0o644);
        for (key, value) in secret["data"].as_object().expect("keys") {
            let content = BASE64_STANDARD.decode(text(value)).expect("base64");
            let content = content.escape_ascii();
            guest.sh(&format!(
                "mkdir -p secret; printf '{content}' >secret/{key}; chmod {mode:o} secret/{key}"
            ));
        }
        flags.push(format!(
            "--mount type=bind,src=/test/secret,dst={},options=rbind:ro",
            text(&mount["mountPath"])
        ));
    }
    flags
}

fn variables(container: &Value) -> Vec<String> {
    let flag = |variable: &Value| {
        let is_node = variable["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName";
        format!(
            "--env '{}={}'",
            text(&variable["name"]),
            if is_node { NODE } else { text(&variable["value"]) }
        )
    };
    list(&container["env"]).map(flag).collect()
}

fn security(container: &Value) -> Vec<String> {
    let context = &container["securityContext"];
    // The guest has no SELinux.
    let fields = "allowPrivilegeEscalation appArmorProfile capabilities readOnlyRootFilesystem runAsUser";
    assert_known(context, &format!("{fields} seccompProfile seLinuxOptions"));
    assert_eq!(context["runAsUser"], 0);
    let capabilities = &context["capabilities"];
    let mut flags: Vec<_> =
        list(&capabilities["add"]).map(|it| format!("--cap-add CAP_{}", text(it))).collect();
    if list(&capabilities["drop"]).any(|name| name == "ALL") {
        flags.extend(DEFAULT_CAPABILITIES.split_whitespace().map(|name| format!("--cap-drop CAP_{name}")));
    }
    let switches = [
        (context["allowPrivilegeEscalation"] != false, "--allow-new-privs"),
        (context["readOnlyRootFilesystem"] == true, "--read-only"),
        (context["seccompProfile"]["type"] == "RuntimeDefault", "--seccomp"),
        (context["appArmorProfile"]["type"] != "Unconfined", "--apparmor-default-profile runtime-default"),
    ];
    flags.extend(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned()));
    flags
}

/// A field that this file passed over would go untested.
fn assert_known(object: &Value, fields: &str) {
    for field in object.as_object().expect("an object").keys() {
        assert!(fields.split(' ').any(|known| known == field), "teach this test what `{field}` does");
    }
}
