//! `record --user`: the account that the command runs as.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, setgid, setgroups, setuid};

/// A user, with the groups that a login would have.
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    /// None for a number that has no entry, as is common in containers.
    entry: Option<User>,
}

impl Account {
    /// The account with this name or number.
    pub fn find(name: &str) -> Result<Self> {
        let (name, failure) = (name.trim(), || format!("cannot look up --user {name}"));
        let number = name.parse().ok().filter(|&number| number != u32::MAX).map(Uid::from_raw);
        let entry = number.map_or_else(|| User::from_name(name), User::from_uid).with_context(failure)?;
        let (uid, gid, groups) = match (&entry, number) {
            (Some(user), _) => (
                user.uid,
                user.gid,
                getgrouplist(&CString::new(&*user.name)?, user.gid).with_context(failure)?,
            ),
            (None, Some(uid)) => (uid, Gid::from_raw(uid.as_raw()), Vec::new()),
            (None, None) => bail!(
                "--user {name:?} is no user here: give a name from /etc/passwd, or a number such as $SUDO_UID"
            ),
        };
        ensure!(
            geteuid().is_root(),
            "only root can run the command as --user {name}: use sudo, or leave that out"
        );
        Ok(Self { uid, gid, groups, entry })
    }

    /// Has `command` run as this user. It then has none of root's capabilities.
    pub fn apply(&self, command: &mut Command) {
        match &self.entry {
            Some(user) => command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name),
            None => command.env("HOME", "/").env_remove("USER").env_remove("LOGNAME"),
        };
        let (uid, gid, groups) = (self.uid, self.gid, self.groups.clone());
        // SAFETY: these are plain system calls in a child with one thread, and nothing is allocated.
        unsafe {
            command.pre_exec(move || {
                Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?)
            })
        };
    }
}
