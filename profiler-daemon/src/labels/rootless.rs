//! Looks a rootless container up in its user's own files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::node::{LARGEST_FILE, read};
use super::{Container, podman};
use crate::target::{Root, Volume};
use crate::time::Monotonic;

/// A user chooses the number of their cgroups and the size of their files, so they get one part in this many of the time.
const SHARE: u32 = 100;
/// They may use this much ahead of it.
const BURST: Duration = Duration::from_millis(100);

/// The files of all users.
#[derive(Default)]
pub(super) struct UserFiles {
    /// When each user's share will have covered their look-ups so far.
    covered: RefCell<HashMap<u32, Monotonic>>,
}

impl UserFiles {
    /// The names of container `id`, which runs under the systemd of `user`. None too if that user has had their share.
    pub fn container(&self, root: &Arc<Root>, user: u32, id: &str) -> Option<Container> {
        let Container { name, version, .. } =
            self.within_share(user, Monotonic::now, || look_up(root, user, id))?;
        // Labels that a user gives a container do not put it into a pod.
        Some(Container { name, version, ..Container::default() })
    }

    fn within_share<T>(
        &self,
        user: u32,
        clock: impl Fn() -> Monotonic,
        work: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let (mut covered, began) = (self.covered.borrow_mut(), clock());
        covered.retain(|_, time| *time > began);
        let time = covered.entry(user).or_insert(began);
        if *time - began > BURST * SHARE {
            return None;
        }
        let result = work();
        *time = *time + (clock() - began) * SHARE;
        result
    }
}

fn look_up(root: &Arc<Root>, user: u32, id: &str) -> Option<Container> {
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn user_with_slow_files_gets_a_share_of_the_time_and_delays_no_other() {
        let (files, now) = (UserFiles::default(), Cell::new(Monotonic::now()));
        let pass = |time| now.set(now.get() + time);
        let look_up = |user| {
            let work = || {
                pass(Duration::from_millis(60));
                Some(())
            };
            files.within_share(user, || now.get(), work).is_some()
        };
        assert_eq!([1, 1, 1, 2, 1].map(look_up), [true, true, false, true, false]);
        pass(Duration::from_secs(2));
        assert_eq!([1, 1].map(look_up), [true, false]);
    }
}
