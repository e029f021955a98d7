//! Watches the thread that frees compiled code in JDK 9 to 19. No counter of the VM shows its work.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::model::{Pid, comm_bytes};
use crate::target::proc;
use crate::time::Monotonic;

/// The backoff between searches. The thread begins with the compilers, so under `-Xint` it never does.
const FIRST_WAIT: Duration = Duration::from_millis(10);
const LAST_WAIT: Duration = Duration::from_secs(30);

/// The scheduler's statistics of the thread, as text. They change whenever it runs.
pub type Statistics = [u8; 64];

/// The sweeper thread of one JVM.
pub struct Sweeper {
    pid: Pid,
    statistics: Option<File>,
    next_search: Monotonic,
    wait: Duration,
}

impl Sweeper {
    pub fn new(pid: Pid) -> Self {
        Self { pid, statistics: None, next_search: Monotonic(0), wait: FIRST_WAIT }
    }

    /// Zeros while there is no such thread; none if its statistics cannot be read.
    pub fn statistics(&mut self, now: Monotonic) -> Option<Statistics> {
        if self.statistics.is_none() && now >= self.next_search {
            let (pid, name) = (self.pid, comm_bytes("Sweeper thread"));
            let mut threads = proc::threads(pid).into_iter();
            if let Some(tid) = threads.find(|&tid| proc::stat(pid, tid).is_some_and(|stat| stat.comm == name))
            {
                self.statistics = Some(File::open(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?);
            }
            (self.next_search, self.wait) = (now + self.wait, (self.wait * 2).min(LAST_WAIT));
        }
        let mut text = [0; 64];
        self.statistics.iter().try_for_each(|file| file.read_at(&mut text, 0).map(drop)).ok()?;
        Some(text)
    }
}
