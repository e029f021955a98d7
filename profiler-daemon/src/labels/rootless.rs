//! Looks a rootless container up in its user's own files.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::node::{LARGEST_FILE, read};
use super::{Container, podman};
use crate::target::{Root, Volume};

/// The names of container `id`, which runs under the systemd of `user`.
pub(super) fn container(root: &Arc<Root>, user: u32, id: &str) -> Option<Container> {
    let home = home_of(&read(root, "etc/passwd")?, user)?;
    let (root, id) = (Arc::clone(root), id.to_owned());
    // A home may be on a server, and its user can mount anything there.
    Volume::Home(user).run(move || {
        let read = |path: &str| read_if_owned(&root, path, user);
        let (storage, state) =
            (format!("{home}/.local/share/containers/storage"), format!("run/user/{user}/containers"));
        podman::container(read, &storage, &state, &id).or_else(|| {
            Container::from_docker(&read(&format!(
                "{home}/.local/share/docker/containers/{id}/config.v2.json"
            ))?)
        })
    })?
}

/// The home of `user` in the text of `/etc/passwd`. The C library would read the daemon's own, and not the node's.
pub fn home_of(passwd: &[u8], user: u32) -> Option<String> {
    String::from_utf8_lossy(passwd).lines().find_map(|line| {
        let mut fields = line.split(':');
        let (uid, home) = (fields.nth(2)?, fields.nth(2)?);
        (uid.parse() == Ok(user) && home.starts_with('/')).then(|| home.to_owned())
    })
}

/// A link to another user's file must not show that one's names.
fn read_if_owned(root: &Root, path: &str, user: u32) -> Option<Vec<u8>> {
    let file = root.open(Path::new(path)).filter(|file| file.metadata().is_ok_and(|it| it.uid() == user))?;
    let mut bytes = Vec::new();
    file.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
