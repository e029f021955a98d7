//! Reads `/proc/PID/cgroup`: the container, pod and unit whose names a process's cgroup paths hold.
//!
//! Seen from another cgroup namespace a path lacks its start, so nothing here depends on the root.

/// What a process's cgroups say of it.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Membership {
    /// The ids of containers, outermost first. A node of a test cluster is itself a container.
    pub containers: Vec<String>,
    /// The pod's uid, with dashes.
    pub pod: Option<String>,
    /// The innermost systemd unit, other than a container's own scope and the user's systemd above it.
    pub unit: Option<String>,
    /// The user under whose systemd the containers run, which makes them rootless.
    pub user: Option<u32>,
}

const ID_DIGITS: usize = 64;
/// Each is looked up, and whoever owns a cgroup can nest any number below it.
const MAX_CONTAINERS: usize = 4;
const UNIT_KINDS: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

impl Membership {
    /// Parses the text of the file, under cgroup v1, v2 or both.
    pub fn parse(text: &str) -> Self {
        let mut hierarchies: Vec<(bool, Self)> = text
            .lines()
            .filter_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                Some((matches!(controllers, "" | "name=systemd"), Self::of_path(path)))
            })
            .collect();
        // With v1, a runtime may leave some hierarchies alone, and systemd fills in only its own.
        hierarchies.sort_by_key(|(is_systemds, it)| {
            (it.containers.is_empty(), it.pod.is_none(), it.unit.is_none(), !is_systemds)
        });
        hierarchies.into_iter().next().map(|(_, best)| best).unwrap_or_default()
    }

    fn of_path(path: &str) -> Self {
        let mut found = Self::default();
        // Without systemd as its driver, runc takes `slice:prefix:id` for the name of a folder.
        for name in path.split('/').flat_map(|name| name.splitn(name_parts(name), ':')) {
            if let Some(id) = container_id(name) {
                found.containers.push(id.to_owned());
                found.containers.truncate(MAX_CONTAINERS);
            } else if let Some(uid) = pod_uid(name) {
                // What lies above a pod is the kubelet's or the runtime's, and not the pod's.
                if found.pod.is_none() {
                    found = Self { pod: Some(uid), ..Self::default() };
                }
            } else if found.containers.is_empty() && found.pod.is_none() && is_unit(name) {
                // systemd puts `_` before a name that could pass for a control file.
                found.unit = Some(name.strip_prefix('_').unwrap_or(name).to_owned());
                found.user = found.user.or_else(|| manager_of(name));
            }
        }
        if found.containers.is_empty() {
            found.user = None;
        } else {
            // It runs all that its user starts, and so names none of it.
            found.unit.take_if(|unit| manager_of(unit).is_some());
        }
        found
    }
}

/// The user whose own systemd is the unit `name`.
fn manager_of(name: &str) -> Option<u32> {
    name.strip_prefix("user@")?.strip_suffix(".service")?.parse().ok()
}

/// A unit's name may hold colons too.
fn name_parts(name: &str) -> usize {
    if name.contains(".slice:") { 3 } else { 1 }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// As in `ID`, `docker-ID.scope`, `cri-containerd-ID.scope`, `crio-ID` and `libpod-payload-ID`.
fn container_id(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once('-').unwrap_or(("", name));
    // conmon watches a container from outside.
    (id.len() == ID_DIGITS && is_hex(id) && !runtime.ends_with("conmon")).then_some(id)
}

/// As in `podUID` and `kubepods-burstable-podUID.slice`, which has `_` for `-`.
fn pod_uid(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod").filter(|(parent, _)| parent.contains("kubepods"))?.1,
        None => name.strip_prefix("pod")?,
    };
    // A static pod's is a hash, without dashes.
    let digits = uid.replace(['-', '_'], "");
    (digits.len() == 32 && is_hex(&digits)).then(|| uid.replace('_', "-"))
}

fn is_unit(name: &str) -> bool {
    UNIT_KINDS.iter().any(|kind| name.strip_suffix(kind).is_some_and(|stem| !stem.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "5b5e07db-f1b9-4530-81ef-b0123456789a";

    /// In `text`, `ID` and `OUTER` stand for container ids, and `UID` and `U_D` for the forms of a pod's uid.
    fn parse(text: &str) -> (Vec<char>, bool, Option<String>) {
        let text = text.replace("UID", UID).replace("U_D", &UID.replace('-', "_"));
        let found = Membership::parse(&text.replace("ID", &"a".repeat(64)).replace("OUTER", &"b".repeat(64)));
        assert!(found.pod.as_ref().is_none_or(|uid| uid == UID), "{found:?}");
        let ids = found.containers.iter().map(|id| id.chars().next().unwrap()).collect();
        (ids, found.pod.is_some(), found.unit)
    }

    #[test]
    fn container_of_a_pod_is_found_under_every_runtime_and_driver() {
        for path in [
            "/kubepods/burstable/podUID/ID",
            "/kubepods/podUID/crio-ID",
            "/kubepods.slice/kubepods-podU_D.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_D.slice/crio-ID.scope/container",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice/docker-ID.scope",
            "/system.slice/containerd.service/kubepods-burstable-podU_D.slice:cri-containerd:ID",
            "/../../kubepods-burstable-podU_D.slice/cri-containerd-ID.scope/system.slice/inner.service",
            "/docker/OUTER/kubelet.slice/kubelet-kubepods-podU_D.slice/cri-containerd-ID.scope",
        ] {
            assert_eq!(parse(&format!("0::{path}\n")), (vec!['a'], true, None), "{path}");
            let v1 = format!("3:cpu,cpuacct:{path}\n2:rdma:/\n0::/system.slice/containerd.service\n");
            assert_eq!(parse(&v1), (vec!['a'], true, None), "{path}");
        }
    }

    #[test]
    fn container_outside_kubernetes_keeps_the_unit_that_runs_it() {
        for path in
            ["/docker/ID", "/system.slice/docker-ID.scope", "/machine.slice/libpod-ID.scope/container"]
        {
            assert_eq!(parse(&format!("0::{path}")), (vec!['a'], false, None), "{path}");
        }
        let unit = Some("db.service".to_owned());
        assert_eq!(parse("0::/system.slice/db.service/libpod-payload-ID"), (vec!['a'], false, unit));
        assert_eq!(parse("0::/docker/OUTER/docker/ID").0, ['b', 'a']);
        assert_eq!(parse(&format!("0::/OUTER{}", "/ID".repeat(60))).0, ['b', 'a', 'a', 'a']);
    }

    #[test]
    fn rootless_container_has_its_user_and_not_that_ones_systemd_as_its_unit() {
        let id = "a".repeat(64);
        for (path, unit, user) in [
            (format!("user.slice/libpod-{id}.scope/container"), None, Some(1000)),
            (format!("user.slice/docker-{id}.scope"), None, Some(1000)),
            (format!("app.slice/db.service/libpod-payload-{id}"), Some("db.service"), Some(1000)),
            // A user names the cgroups below their own.
            (format!("user@0.service/libpod-{id}.scope"), None, Some(1000)),
            ("init".into(), Some("user@1000.service"), None),
        ] {
            let found =
                Membership::parse(&format!("0::/user.slice/user-1000.slice/user@1000.service/{path}"));
            assert_eq!((found.unit.as_deref(), found.user), (unit, user), "{path}");
        }
    }

    #[test]
    fn unit_is_the_innermost_in_systemds_own_hierarchy() {
        for (text, unit) in [
            ("0::/system.slice/nginx.service/workers", "nginx.service"),
            ("0::/system.slice/_cpu.service", "cpu.service"),
            ("0::/system.slice/dbus-:1.2-a@0.service", "dbus-:1.2-a@0.service"),
            (
                "2:pids:/user.slice/user@7.service\n1:name=systemd:/user.slice/user@7.service/a.scope",
                "a.scope",
            ),
            ("1:name=systemd:/system.slice/b.service\n0::/", "b.service"),
        ] {
            assert_eq!(parse(text), (vec![], false, Some(unit.to_owned())), "{text}");
        }
    }

    #[test]
    fn lookalikes_are_no_containers() {
        assert_eq!(
            parse("0::/kubepods.slice/kubepods-podU_D.slice/crio-conmon-ID.scope"),
            (vec![], true, None)
        );
        for text in ["", "0::/", "nonsense", "0::/docker/IDa", "0::/podman/.service", "0::/a-podU_D.slice"] {
            assert_eq!(parse(text), (vec![], false, None), "{text}");
        }
    }
}
