//! Process, thread and user numbers. All are always as the daemon's own namespaces have them.

use std::fmt;

/// A process id.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Pid(pub u32);

/// A thread id.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Tid(pub u32);

/// A user id.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Uid(pub u32);

impl Uid {
    /// Root, to whom also every process belongs that no other user could ptrace.
    pub const ROOT: Self = Self(0);
}

impl Pid {
    /// The idle task, which stands for the softirqs that idle CPUs run. `/proc` does not have it.
    pub const INTERRUPTS: Self = Self(0);

    /// The thread that the process began with.
    pub fn main_thread(self) -> Tid {
        Tid(self.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
