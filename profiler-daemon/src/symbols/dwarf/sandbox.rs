//! What the worker gives up before it reads its first request.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::address::page_size;

/// The worker's name in `ps`. It differs from the daemon's, so that `pidof` and `pkill` find only that.
pub const PROCESS_NAME: &CStr = c"profiler-dwarf";
const NOBODY: u32 = 65534;
/// DWARF is parsed by recursion.
const STACK_BYTES: u64 = 8 << 20;
/// For a request and its reply, and because the heap grows in steps.
const SLACK_BYTES: u64 = 1 << 20;

/// Proof that this process has no privileges left, and the means to limit its memory.
pub struct Sandbox {
    statm: File,
}

impl Sandbox {
    /// Call it while the process has one thread, and owns no descriptor but the standard three.
    pub fn enter() -> io::Result<Self> {
        close_inherited_descriptors()?;
        thread::set_name(PROCESS_NAME)?;
        let statm = File::open("/proc/self/statm")?;
        thread::set_no_new_privs(true)?;
        drop_privileges()?;
        // A change of user resets these two. If the daemon has ended already, the socket is closed.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        for resource in [Resource::Core, Resource::Nproc] {
            setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) })?;
        }
        set_soft_limit(Resource::Stack, STACK_BYTES)?;
        Ok(Self { statm })
    }

    /// Has the kernel refuse this process more than `bytes` of further heap. A refused allocation aborts it.
    pub fn allow(&self, bytes: u64) -> io::Result<()> {
        let mut buffer = [0; 128];
        let length = self.statm.read_at(&mut buffer, 0)?;
        let data = String::from_utf8_lossy(&buffer[..length]).split(' ').nth(5).map(str::parse::<u64>);
        let pages = data.and_then(Result::ok).ok_or(io::ErrorKind::InvalidData)?;
        let present = pages * page_size() as u64;
        set_soft_limit(Resource::Data, bytes.saturating_add(present + SLACK_BYTES))
    }
}

fn set_soft_limit(resource: Resource, value: u64) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    Ok(setrlimit(resource, Rlimit { current: Some(value.min(maximum.unwrap_or(value))), maximum })?)
}

/// The daemon's own descriptors close on exec, but not those that it has inherited itself.
fn close_inherited_descriptors() -> io::Result<()> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&it| it > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns it. The listing's own descriptor is closed already, and fails.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn drop_privileges() -> io::Result<()> {
    // These are the daemon's too.
    let held = thread::capabilities(None)?.effective;
    if held.contains(CapabilitySet::SETPCAP) {
        // It fails for those that this kernel does not know. Without new privileges, the set has no effect anyway.
        CapabilitySet::all().iter().for_each(|it| _ = thread::remove_capability_from_bounding_set(it));
    }
    // As another user, the worker must still be one that the daemon can kill, and reach `/proc/self/fd`.
    let can_change_user = held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::KILL)
        && fs::metadata("/")?.mode() & libc::S_IXOTH != 0;
    if process::geteuid().is_root() && can_change_user {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        // A system call filter may forbid it. The worker then stays root, but without capabilities.
        let _ = thread::set_thread_groups(&[])
            .and_then(|()| thread::set_thread_res_gid(group, group, group))
            .and_then(|()| thread::set_thread_res_uid(user, user, user));
    }
    // This empties the ambient set too.
    let none = CapabilitySet::empty();
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}
