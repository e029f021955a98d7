//! Where Podman lists its containers. Its `config.json` has no names, and its database is locked and changes format.

use super::Container;

const DRIVERS: [&str; 4] = ["overlay", "vfs", "btrfs", "zfs"];

/// The names of container `id`, by the lists below Podman's `graphroot` and `runroot`, which `read` gives.
pub(super) fn container(
    read: impl Fn(&str) -> Option<Vec<u8>>,
    graph_root: &str,
    run_root: &str,
    id: &str,
) -> Option<Container> {
    // The second list has those of `--rm`, and the third all of a transient store.
    let lists = [
        (graph_root, "containers.json"),
        (graph_root, "volatile-containers.json"),
        (run_root, "volatile-containers.json"),
    ];
    let mut paths = DRIVERS
        .iter()
        .flat_map(|driver| lists.map(|(root, list)| format!("{root}/{driver}-containers/{list}")));
    paths.find_map(|path| Container::from_podman(&read(&path)?, id))
}
