//! Builds and drives the stand-in for a JVM.

use std::ops::RangeInclusive;

use super::{Thread, assert_nothing_is_left_in, await_hooks, threads};
use crate::support::{Daemon, Scratch, Target, eventually};

/// Both imports in `.rela.plt`.
pub const BY_PLT: &str = "";
/// Both in `.rela.dyn`.
pub const BY_GOT: &str = "-fno-plt";
/// Each way to divide them between the tables, with the tables of `pthread_create` and `pthread_setspecific`.
pub const TABLES: [(&str, [&str; 2]); 4] = [
    (BY_PLT, [".rela.plt", ".rela.plt"]),
    (BY_GOT, [".rela.dyn", ".rela.dyn"]),
    ("-DCREATE_BY_GOT", [".rela.dyn", ".rela.plt"]),
    ("-DSTORE_BY_GOT", [".rela.plt", ".rela.dyn"]),
];
/// The script that starts a launcher.
pub const LAUNCH: &str = "LD_LIBRARY_PATH=. exec ./launcher";

/// A folder with `libjvm.so`, built with `flags`, and `launcher`.
pub fn build(compiler: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "{compiler} -O2 -fPIC -shared -pthread {flags} $W/hooks/libjvm.c -o libjvm.so
         {compiler} -O2 -pthread $W/hooks/launcher.c -o launcher -ldl"
    ));
    scratch
}

/// A launcher under a daemon. The daemon goes first.
pub struct StandIn {
    pub daemon: Daemon,
    pub target: Target,
    pub pid: u32,
}

impl StandIn {
    /// Starts the daemon, then has the library loaded, and waits for the hooks.
    pub fn start(scratch: &Scratch) -> Self {
        let target = Target::start(scratch, LAUNCH);
        let mut jvm = Self::watch(target, &[]);
        jvm.ask("load");
        jvm.await_hooks("attached");
        jvm
    }

    pub fn watch(target: Target, flags: &[&str]) -> Self {
        Self { daemon: Daemon::for_pid(target.pid(), flags), pid: target.pid(), target }
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.target.ask(command)
    }

    pub fn await_hooks(&self, wanted: &str) {
        await_hooks(&self.daemon, self.pid, wanted);
    }

    pub fn threads(&self) -> Vec<Thread> {
        threads(&self.daemon, self.pid)
    }

    /// Has the library make threads among foreign ones, and checks that exactly its own are reported.
    #[track_caller]
    pub fn assert_reports_exactly(&mut self, numbers: RangeInclusive<u64>) {
        self.ask("fail-then-foreign");
        self.ask(&format!("start {}", numbers.clone().count()));
        self.ask("fail-then-foreign");
        assert_made(&self.daemon, self.pid, self.pid, numbers);
        assert_eq!(self.threads().iter().filter(|thread| thread.name == "foreign").count(), 2);
        assert_nothing_is_left_in(self.pid);
    }
}

/// Checks that the hooks saw `creator` make the library's threads with these numbers, and saw nothing else.
#[track_caller]
pub fn assert_made(daemon: &Daemon, pid: u32, creator: u32, numbers: RangeInclusive<u64>) {
    // `pthread_join` can return a moment before the kernel reports the exit.
    let mut seen = eventually("the odd threads' ends", || {
        let all = threads(daemon, pid);
        let is_ending = |it: &Thread| it.alive && it.name.ends_with(['1', '3', '5', '7', '9']);
        (!all.iter().any(is_ending)).then_some(all)
    });
    seen.retain(|thread| thread.creator_tid.is_some() || thread.vm_thread.is_some());
    let found: Vec<_> =
        seen.iter().map(|it| (it.name.clone(), it.creator_tid, it.vm_thread.clone(), it.alive)).collect();
    let expected: Vec<_> = numbers
        .map(|n| (format!("vm-{n}"), Some(creator), Some(format!("{:#x}", 0x7000_0000 + 16 * n)), n % 2 == 0))
        .collect();
    assert_eq!(found, expected);
    for thread in &seen {
        // Without section headers, a library's functions have no names.
        let [.., caller, _, _, leaf] = &thread.creation_stack[..] else { panic!("{thread:?}") };
        assert_eq!([caller, leaf], ["run_command", "pthread_create"], "{thread:?}");
        assert!(thread.was_made_by(&["obey", "run_command"]), "{thread:?}");
        assert_eq!((&*thread.role, thread.name_cut), ("native", false));
    }
}
