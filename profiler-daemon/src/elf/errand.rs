//! Works on file systems that may hang, from a thread that can be left behind.
//!
//! No signal ends a wait for a page or a lookup, short of one that ends the process.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Volume;
use crate::model::{Pid, Tid};
use crate::sync::lock;
use crate::time::Monotonic;

/// A volume is left alone once it has kept its callers waiting for this long.
const PATIENCE: Duration = Duration::from_secs(1);
/// Waits are forgiven in this many times their length, so a volume that crawls costs a tenth of the time.
const FORGIVENESS: u32 = 10;
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// With this many threads left behind, no remote volume is touched. Paths get a few more.
const MAX_STUCK: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

struct Runner {
    jobs: Sender<Job>,
    tid: Tid,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Trouble {
    stuck: Vec<(Volume, JoinHandle<()>)>,
    /// When each volume's waits will have been forgiven.
    forgiven: HashMap<Volume, Monotonic>,
    recoveries: u64,
}

thread_local! {
    static RUNNER: Cell<Option<Runner>> = const { Cell::new(None) };
}
static TROUBLE: LazyLock<Mutex<Trouble>> = LazyLock::new(Mutex::default);
static SKIPPED: AtomicU64 = AtomicU64::new(0);

/// What hanging file systems have done.
#[derive(Clone, Copy, Debug)]
pub struct Hangs {
    /// Threads that wait for one now.
    pub stuck_threads: usize,
    /// Reads that were given up or not tried.
    pub skipped: u64,
    /// Threads that have come back.
    pub recoveries: u64,
}

impl Hangs {
    /// The present figures.
    pub fn now() -> Self {
        let mut trouble = lock(&TROUBLE);
        trouble.tidy();
        Self {
            stuck_threads: trouble.stuck.len(),
            skipped: SKIPPED.load(Relaxed),
            recoveries: trouble.recoveries,
        }
    }
}

impl Trouble {
    fn tidy(&mut self) {
        let now = Monotonic::now();
        self.recoveries += self.stuck.extract_if(.., |(_, thread)| thread.is_finished()).count() as u64;
        self.forgiven.retain(|_, when| *when > now);
    }

    fn bars(&mut self, volume: Volume) -> bool {
        self.tidy();
        let most = if matches!(volume, Volume::Remote(_)) { MAX_STUCK } else { MAX_STUCK + 4 };
        self.stuck.len() >= most || self.stuck.iter().any(|(other, _)| *other == volume)
    }

    /// Notes a wait, and says whether it was one too many.
    fn charge(&mut self, volume: Volume, wait: Duration) -> bool {
        // Servers often fail together, and each would take its second.
        let (now, wait) = (Monotonic::now(), wait * (1 + self.stuck.len() as u32));
        let forgiven = self.forgiven.entry(volume).or_insert(now);
        *forgiven = (*forgiven).max(now) + wait * FORGIVENESS;
        *forgiven - now > PATIENCE * (FORGIVENESS - 1)
    }

    /// Whether `volume` has so little credit that a job had better not begin.
    fn is_resting(&self, volume: Volume) -> bool {
        self.forgiven.get(&volume).is_some_and(|when| *when - Monotonic::now() > PATIENCE * (FORGIVENESS - 2))
    }
}

impl Runner {
    fn start() -> Option<Self> {
        let ((jobs, queue), (tell, told)) = (mpsc::channel::<Job>(), mpsc::channel());
        let thread = thread::Builder::new().name("files".into()).spawn(move || {
            let _ = tell.send(Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned()));
            queue.into_iter().for_each(|job| job());
        });
        Some(Self { jobs, thread: thread.ok()?, tid: told.recv().ok()? })
    }

    /// A job that computes, or waits for a CPU, is not the volume's fault.
    fn is_asleep(&self) -> bool {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/task/{}/stat", Pid(std::process::id()), self.tid));
        !stat.is_ok_and(|stat| stat.contains(") R "))
    }
}

impl Volume {
    /// The result of `job`, which works on this volume. None if that hangs, or if `job` panics elsewhere.
    pub fn run<T: Send + 'static>(self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        if self == Self::Local {
            return Some(job());
        }
        let (reply, answer) = mpsc::sync_channel(1);
        let result = self.hand_over(Box::new(move || _ = reply.send(job()))).and_then(|runner| {
            loop {
                match answer.recv_timeout(LOOK_EVERY) {
                    Ok(result) => {
                        RUNNER.set(Some(runner));
                        return Some(result);
                    }
                    Err(RecvTimeoutError::Disconnected) => return None,
                    Err(_) if runner.is_asleep() && lock(&TROUBLE).charge(self, LOOK_EVERY) => {
                        self.leave_behind(runner);
                        return None;
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        });
        SKIPPED.fetch_add(result.is_none().into(), Relaxed);
        result
    }

    fn hand_over(self, job: Job) -> Option<Runner> {
        let mut trouble = lock(&TROUBLE);
        let is_barred = trouble.bars(self) || trouble.is_resting(self);
        drop(trouble);
        let runner = (!is_barred).then(|| RUNNER.take().or_else(Runner::start))??;
        runner.jobs.send(job).ok().map(|()| runner)
    }

    /// The thread ends when its job does, since its queue is closed.
    fn leave_behind(self, runner: Runner) {
        let (what, device) = match self {
            Self::Local => return,
            Self::Remote(device) => ("the file system", device),
            Self::PathTo(device) => ("a path to a binary", device),
            Self::PerfMaps(device) => ("a path to the perf map of a binary", device),
            Self::DebugPaths(device) => ("a path to the debug files of a binary", device),
        };
        let mut trouble = lock(&TROUBLE);
        // One that crawls would fill the log.
        if trouble.recoveries < 8 || trouble.recoveries.is_power_of_two() {
            let (major, minor) = (libc::major(device), libc::minor(device));
            tracing::warn!(
                "{what} on device {major}:{minor} does not answer, and is left alone until it does"
            );
        }
        trouble.stuck.push((self, runner.thread));
    }
}
