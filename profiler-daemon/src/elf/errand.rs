//! Works on file systems and processes that may hang, from a thread that can be left behind.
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
use crate::process::proc;
use crate::sync::lock;
use crate::time::Monotonic;

/// A volume is left alone once it has kept its callers waiting for this long.
const PATIENCE: Duration = Duration::from_secs(1);
/// Waits are forgiven in this many times their length, so a volume that crawls costs a tenth of the time.
const FORGIVENESS: u32 = 10;
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// With this many threads left behind, no remote volume is touched. Paths get a few more.
const MAX_STUCK: usize = 8;
/// The same for processes, of which each user gets [`MAX_STUCK`], so that none can use up those of all.
const MAX_STUCK_IN_PROCESSES: usize = 256;
/// A wait for a process counts this many times, since anybody can start more of them.
const PROCESS_WEIGHT: u32 = 4;
/// For so long after a process has answered, [`Volume::has_just_answered`] holds.
const BURST: Duration = Duration::from_millis(2);

type Job = Box<dyn FnOnce() + Send>;
/// A volume, with a process by its main thread, and that process's user.
type Culprit = (Volume, Option<u32>);

struct Runner {
    jobs: Sender<Job>,
    tid: Tid,
    thread: JoinHandle<()>,
}

/// A thread that was left behind.
struct Stuck {
    volume: Volume,
    /// The owner of the process that it waits for. None if it waits for a file system.
    user: Option<u32>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Trouble {
    stuck: Vec<Stuck>,
    /// When each volume's waits will have been forgiven.
    forgiven: HashMap<Volume, Monotonic>,
    recoveries: u64,
}

thread_local! {
    static ANSWERED: Cell<(Volume, Monotonic)> = const { Cell::new((Volume::Local, Monotonic(0))) };
}
/// Shared, since a job may run another, and would keep that one's thread for as long as it hangs.
static IDLE: Mutex<Vec<Runner>> = Mutex::new(Vec::new());
static TROUBLE: LazyLock<Mutex<Trouble>> = LazyLock::new(Mutex::default);
static SKIPPED: AtomicU64 = AtomicU64::new(0);

/// What hanging file systems and processes have done.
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
        self.recoveries += self.stuck.extract_if(.., |it| it.thread.is_finished()).count() as u64;
        self.forgiven.retain(|_, when| *when > now);
    }

    /// Whether any process has been slow of late.
    fn has_processes(&self) -> bool {
        self.stuck.iter().map(|it| &it.volume).chain(self.forgiven.keys()).any(|it| it.thread().is_some())
    }

    /// How many threads wait for the processes of `user`, or for file systems.
    fn stuck_for(&self, user: Option<u32>) -> usize {
        self.stuck.iter().filter(|it| it.user == user).count()
    }

    fn bars(&self, (volume, user): Culprit) -> bool {
        let most =
            if matches!(volume, Volume::Remote(_)) || user.is_some() { MAX_STUCK } else { MAX_STUCK + 4 };
        self.stuck_for(user) >= most
            || self.stuck.len() >= MAX_STUCK_IN_PROCESSES
            || self.stuck.iter().any(|it| it.volume == volume)
            || self.is_resting(volume)
    }

    /// Notes a wait, and says whether it was one too many.
    fn charge(&mut self, (volume, user): Culprit, wait: Duration) -> bool {
        let wait = if user.is_some() { wait * PROCESS_WEIGHT } else { wait };
        // Servers often fail together, and each would take its second.
        let (now, wait) = (Monotonic::now(), wait * (1 + self.stuck_for(user) as u32));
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

    /// The thread ends when its job does, since its queue is closed.
    fn leave_behind(self, (volume, user): Culprit) {
        let on = |what, device| format!("{what} on device {}:{}", libc::major(device), libc::minor(device));
        let what = match volume {
            Volume::Local => return,
            Volume::Remote(device) => on("the file system", device),
            Volume::PathTo(device) => on("a path to a binary", device),
            Volume::PerfMaps(device) => on("a path to the perf map of a binary", device),
            Volume::DebugPaths(device) => on("a path to the debug files of a binary", device),
            Volume::Memory(main) => format!("the memory of process {main}"),
            Volume::Exec(main) => format!("process {main}, which is in execve,"),
        };
        let mut trouble = lock(&TROUBLE);
        // One that crawls would fill the log.
        if trouble.recoveries < 8 || trouble.recoveries.is_power_of_two() {
            tracing::warn!("{what} does not answer, and is left alone until it does");
        }
        trouble.stuck.push(Stuck { volume, user, thread: self.thread });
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
                        lock(&IDLE).push(runner);
                        ANSWERED.set((self, Monotonic::now()));
                        return Some(result);
                    }
                    Err(RecvTimeoutError::Disconnected) => return None,
                    Err(RecvTimeoutError::Timeout) if runner.is_asleep() => {
                        let culprit = self.culprit();
                        if lock(&TROUBLE).charge(culprit, LOOK_EVERY) {
                            runner.leave_behind(culprit);
                            return None;
                        }
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        });
        SKIPPED.fetch_add(result.is_none().into(), Relaxed);
        result
    }

    /// Whether it has done a job for the calling thread a moment ago. A burst of small reads may then do
    /// without the other thread, which would take many times as long as they do.
    pub fn has_just_answered(self) -> bool {
        let (volume, when) = ANSWERED.get();
        volume == self && Monotonic::now() - when < BURST
    }

    /// Whether jobs on it are refused for now.
    pub fn is_barred(self) -> bool {
        let mut trouble = lock(&TROUBLE);
        trouble.tidy();
        if self.thread().is_some() && !trouble.has_processes() {
            return false;
        }
        drop(trouble);
        let culprit = self.culprit();
        lock(&TROUBLE).bars(culprit)
    }

    fn hand_over(self, job: Job) -> Option<Runner> {
        let runner = (!self.is_barred()).then(|| lock(&IDLE).pop().or_else(Runner::start))??;
        runner.jobs.send(job).ok().map(|()| runner)
    }

    fn thread(self) -> Option<Tid> {
        if let Self::Memory(tid) | Self::Exec(tid) = self { Some(tid) } else { None }
    }

    /// A thread's `status` file takes none of the locks that it could be holding.
    fn culprit(self) -> Culprit {
        let Some(tid) = self.thread() else { return (self, None) };
        let main = proc::process_of(tid).map_or(tid, Pid::main_thread);
        let user = proc::status_field(tid, "Uid:").and_then(|ids| ids.first().copied()).unwrap_or(u32::MAX);
        (if self == Self::Memory(tid) { Self::Memory(main) } else { Self::Exec(main) }, Some(user))
    }
}
