//! What labels are made from: a process's cgroups, environment and label table, and the files of container
//! runtimes.

use super::Target;
use crate::labels::{Container, Declared, Membership, home_of};
use crate::model::{Published, label};

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const UID: &str = "5b5e07db-f1b9-4530-81ef-b0123456789a";

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The input is `/proc/PID/cgroup`.
pub fn cgroups() -> Target {
    let seeds = [
        format!("0::/kubepods/burstable/pod{UID}/{ID}\n"),
        format!("3:cpu:/a.service/kubepods-pod{}.slice:cri-containerd:{ID}\n0::/\n", UID.replace('-', "_")),
        format!("1:name=systemd:/system.slice/_db.service/libpod-payload-{ID}\n0::/docker-{ID}.scope\n"),
        format!("0::/user.slice/user@1000.service/user.slice/libpod-{ID}.scope\n"),
    ];
    Target::new(seeds, |input| {
        let text = String::from_utf8_lossy(input);
        let found = Membership::parse(&text);
        // Ids become parts of paths that root opens.
        assert!(found.containers.iter().all(|id| id.len() == 64 && is_hex(id) && text.contains(id)));
        assert!(found.pod.iter().all(|uid| is_hex(&uid.replace('-', ""))));
        assert!(found.unit.iter().all(|unit| text.contains(unit) && !unit.contains('/')));
        assert!(found.user.is_none() || (text.contains("user@") && !found.containers.is_empty()));
        found != Membership::default()
    })
}

/// The input is read as each kind of file, as the name of a log, and as an environment.
pub fn containers() -> Target {
    let seeds = [
        r#"{"annotations": {"io.kubernetes.cri.container-name": "é", "io.kubernetes.cri.image-name": "a:5/b:1"}}"#.into(),
        format!(r#"{{"annotations": {{"io.kubernetes.cri-o.ImageName": "b@sha256:{ID}"}}}}"#),
        format!(r#"{{"Name": "/db", "Image": "sha256:{ID}", "Config": {{"Image": "db", "Labels": null}}}}"#),
        format!(r#"[{{"id": "{ID}", "names": ["db"], "image": "{ID}", "metadata": "{{\"image-name\": \"a:1\"}}"}}]"#),
        "root:x:0:0::/root:/bin/sh\nann:x:1000:1000:Ann:/srv/ann:/bin/sh\n".into(),
        format!("web-1_shop_app-{ID}.log"),
        format!("shop_web-1_{UID}"),
        "OTEL_SERVICE_NAME=é\0OTEL_RESOURCE_ATTRIBUTES=service.name=a,service.version=1%2C0\0".into(),
    ];
    Target::new(seeds, |input| {
        let text = String::from_utf8_lossy(input);
        let named = [Container::from_log_link(&text, ID), Container::from_pod_folder(&text, UID)];
        for Container { name, pod, namespace, .. } in named.iter().flatten() {
            assert!([name, pod, namespace].iter().all(|part| text.contains(*part)));
            assert!(text.contains(&ID[..12]) || text.ends_with(UID), "the names of another container");
        }
        let Declared { service, version, .. } = Declared::parse(input);
        assert!(service.iter().chain(&version).all(|value| (1..=256).contains(&value.len())));
        let home = home_of(input, 1000);
        assert!(home.iter().all(|home| home.starts_with('/') && text.contains(&format!(":{home}"))));
        let described =
            [Container::from_bundle(input), Container::from_docker(input), Container::from_podman(input, ID)];
        service.is_some() || home.is_some() || named.iter().chain(&described).any(Option::is_some)
    })
}

/// The input is the text in a slot of a process's label table.
pub fn label_slots() -> Target {
    let seeds = ["kokkos_region=step\0kokkos_region=é\0kokkos_kernel=\0", "pod=a\0pid=1\0trace_id=4b=f9\0"];
    Target::new(seeds, |input| {
        let published = Published::parse(input);
        for (key, value) in published.joined() {
            assert!(!label::ALL.contains(&key) && key != "pid", "a target poses as another");
            assert!(!key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'));
            assert!(!value.is_empty() && !value.contains('\0'));
        }
        published != Published::default()
    })
}
