//! `kill -9` leaves the daemon no chance to clean up, so the kernel has to.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use profiler_daemon::model::Tid;
use profiler_daemon::target::proc;

use crate::support::{Daemon, Scratch, Target, eventually};

/// The keys in `fdinfo`, and the commands `BPF_*_GET_FD_BY_ID`.
const KINDS: [(&str, u32); 3] = [("prog_id", 13), ("map_id", 14), ("link_id", 30)];

/// The programs, maps and links that the daemon has descriptors for.
fn held_by(daemon: &Daemon) -> BTreeSet<(u32, u32)> {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", daemon.child.id())).expect("a living daemon");
    let text: String = entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
    let object = |line: &str| {
        let (key, id) = line.split_once(':')?;
        Some((KINDS.iter().find(|kind| kind.0 == key)?.1, id.trim().parse().ok()?))
    };
    text.lines().filter_map(object).collect()
}

fn exists(&(command, id): &(u32, u32)) -> bool {
    let attributes = [id, 0, 0];
    // SAFETY: the kernel only reads the attributes, and a descriptor that it returns is ours to close.
    let descriptor = unsafe {
        let result = libc::syscall(libc::SYS_bpf, command, &attributes, size_of_val(&attributes));
        (result >= 0).then(|| OwnedFd::from_raw_fd(result as i32))
    };
    descriptor.is_some()
}

/// How many bytes of the code of libc and libjvm differ from their files.
fn patched_bytes(pid: u32) -> usize {
    let memory = File::open(format!("/proc/{pid}/mem")).expect("a living JVM");
    let mut mappings = proc::executable_mappings(Tid(pid));
    mappings.retain(|mapping| mapping.path.ends_with("libc.so.6") || mapping.path.ends_with("libjvm.so"));
    let differences = mappings.iter().map(|mapping| {
        let [mut loaded, mut stored] = [(); 2].map(|()| vec![0; (mapping.end.0 - mapping.start.0) as usize]);
        memory.read_exact_at(&mut loaded, mapping.start.0).expect("a living JVM");
        let length = File::open(&mapping.path)
            .expect("its file")
            .read_at(&mut stored, mapping.file_offset.0)
            .expect("its file");
        let pages =
            loaded[..length].chunks(4096).zip(stored.chunks(4096)).filter(|(one, other)| one != other);
        pages.flat_map(|(one, other)| one.iter().zip(other)).filter(|(one, other)| one != other).count()
    });
    differences.sum()
}

#[test]
fn killed_daemon_leaves_nothing_in_the_kernel_and_its_hooked_jvm_runs_on() {
    let scratch = Scratch::new();
    let mut target = Target::start(&scratch, "exec java-17 $W/hooks/Starter.java");
    assert_eq!(target.hear(), "ready");
    let pid = target.pid();
    assert_eq!(patched_bytes(pid), 0);
    let mut daemon = Daemon::for_pid(pid, &[]);
    eventually("the hooks", || (daemon.process_rows("")[0]["hooks"] == "attached").then_some(()));
    let held = held_by(&daemon);
    assert!(KINDS.iter().all(|kind| held.iter().any(|object| object.0 == kind.1)), "{held:?}");
    assert!(held.iter().all(exists) && patched_bytes(pid) >= 2);

    // It dies while the JVM's threads run into its breakpoints.
    target.tell("start");
    daemon.child.kill().unwrap();
    daemon.child.wait().unwrap();
    eventually("the kernel to free it all", || (!held.iter().any(exists)).then_some(()));
    eventually("the breakpoints' removal", || (patched_bytes(pid) == 0).then_some(()));
    assert_eq!(target.hear(), "done");
    target.run_to_end();
}
