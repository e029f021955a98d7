//! Looks a container up in the node's own files, so that no socket and no cluster credentials are needed.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::rootless::UserFiles;
use super::{Container, Membership, podman};
use crate::target::Root;

/// containerd's state, as installed by itself, k3s and RKE2, k0s, and MicroK8s.
const CONTAINERD: [&str; 4] =
    ["run/containerd", "run/k3s/containerd", "run/k0s/containerd", "var/snap/microk8s/common/run/containerd"];
const CONTAINERD_NAMESPACES: [&str; 2] = ["k8s.io", "default"];
const CRI_O: [&str; 2] = ["run/containers/storage", "var/lib/containers/storage"];
const DOCKER: [&str; 2] = ["var/lib/docker", "var/snap/docker/common/var-lib-docker"];
const PODMAN_GRAPH_ROOT: &str = "var/lib/containers/storage";
const PODMAN_RUN_ROOT: &str = "run/containers/storage";
pub(super) const LARGEST_FILE: u64 = 2 << 20;

/// The node's file system.
pub struct NodeFiles {
    root: Option<Arc<Root>>,
    of_users: UserFiles,
}

impl NodeFiles {
    /// The files below `root`. By default they are process 1's, which in a pod with `hostPID` are the node's.
    pub fn at(root: Option<&PathBuf>) -> Self {
        let root = root.map_or_else(|| Root::at("/proc/1/root").or_else(|| Root::at("/")), Root::at);
        Self { root: root.map(Arc::new), of_users: UserFiles::default() }
    }

    /// The id and the names of the outermost of the containers that the node knows.
    pub fn container<'a>(&self, membership: &'a Membership) -> Option<(&'a str, Container)> {
        let find = |id: &str| {
            // CRI-O shares Podman's lists, where its containers have other names than their pods give them.
            let outside_pods = membership.pod.is_none().then(|| self.outside_pods(membership.user, id));
            outside_pods.flatten().or_else(|| self.by_id(id))
        };
        membership.containers.iter().find_map(|id| Some((&**id, find(id)?)))
    }

    /// The names of the pod with this `uid`. Its folder is there before its first process is.
    pub fn pod(&self, uid: &str) -> Option<Container> {
        self.names_in("var/log/pods").find_map(|folder| Container::from_pod_folder(&folder, uid))
    }

    /// A container of root's Podman, or a rootless one of `user`.
    fn outside_pods(&self, user: Option<u32>, id: &str) -> Option<Container> {
        match user {
            Some(user) => self.of_users.container(self.root.as_ref()?, user, id),
            None => podman::container(|path| self.read(path), PODMAN_GRAPH_ROOT, PODMAN_RUN_ROOT, id),
        }
    }

    fn by_id(&self, id: &str) -> Option<Container> {
        let containerd = CONTAINERD.iter().flat_map(|state| {
            CONTAINERD_NAMESPACES.map(|space| format!("{state}/io.containerd.runtime.v2.task/{space}/{id}"))
        });
        let cri_o = CRI_O.map(|storage| format!("{storage}/overlay-containers/{id}/userdata"));
        let bundle = |folder: String| Container::from_bundle(&self.read(&format!("{folder}/config.json"))?);
        let docker =
            |data| Container::from_docker(&self.read(&format!("{data}/containers/{id}/config.v2.json"))?);
        containerd.chain(cri_o).find_map(bundle).or_else(|| DOCKER.iter().find_map(docker)).or_else(|| {
            self.names_in("var/log/containers").find_map(|link| Container::from_log_link(&link, id))
        })
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        read(self.root.as_ref()?, path)
    }

    fn names_in(&self, folder: &str) -> impl Iterator<Item = String> {
        let entries = self.root.as_ref().and_then(|root| root.list(Path::new(folder)));
        entries
            .into_iter()
            .flatten()
            .map_while(Result::ok)
            .map(|it| it.file_name().to_string_lossy().into_owned())
    }
}

/// The start of the file at `path`, which is root's to choose.
pub(super) fn read(root: &Root, path: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    root.open(Path::new(path))?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Lets this thread see whole cgroup paths. In a container's cgroup namespace they lack the part that they
/// share with the container's own, which for the daemon and its neighbours is the part that names them.
pub fn see_whole_cgroup_paths() {
    let (Ok(nodes), Ok(own)) =
        (fs::File::open("/proc/1/ns/cgroup"), fs::metadata("/proc/thread-self/ns/cgroup"))
    else {
        return;
    };
    if nodes.metadata().is_ok_and(|it| it.ino() != own.ino())
        && let Err(error) =
            move_into_link_name_space(std::os::fd::AsFd::as_fd(&nodes), Some(LinkNameSpaceType::ControlGroup))
    {
        tracing::debug!("processes in the daemon's own pod get no pod labels: {error}");
    }
}
