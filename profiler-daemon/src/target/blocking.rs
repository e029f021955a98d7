//! Blocking I/O with a timeout: work on a file system or a process that may hang runs on a thread that can be
//! abandoned.
//!
//! No signal ends a wait for a page or a lookup, short of one that ends the process.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Volume, proc};
use crate::model::{Pid, Tid};
use crate::sync::lock;
use crate::time::Monotonic;

/// A volume is skipped once it has kept its callers waiting for this long.
const TIMEOUT: Duration = Duration::from_secs(1);
/// A wait counts against its volume for this many times its length, so a slow volume costs a tenth of the
/// time.
const COOL_DOWN_FACTOR: u32 = 10;
const POLL_EVERY: Duration = Duration::from_millis(20);
/// With this many threads abandoned, no remote volume is touched. Path look-ups get a few more.
const MAX_STUCK: usize = 8;
/// The limit on abandoned threads for all processes. Each [`Tenant`] gets [`MAX_STUCK`], so that none can use
/// it up.
const MAX_STUCK_IN_PROCESSES: usize = 256;
/// The limit for one user, who may be able to make more cgroups.
const MAX_STUCK_OF_USER: usize = 64;
/// A process is expected to answer sooner than a server.
const POLL_PROCESS_EVERY: Duration = Duration::from_millis(4);
/// A wait for a process counts this many times, since anybody can start more of them.
const PROCESS_WEIGHT: u32 = 4;
/// For so long after a process has answered, [`Volume::has_just_answered`] holds.
const BURST: Duration = Duration::from_millis(8);

type Answer = Box<dyn Any + Send>;
type Job = Box<dyn FnOnce() -> Answer + Send>;
/// What a job is waiting for.
#[derive(Clone, Copy)]
struct Blocker {
    /// A process stands here by its main thread.
    volume: Volume,
    /// Whose process it is. None for a file system.
    tenant: Option<Tenant>,
}

/// The processes of one user in one cgroup, which share their limits. Containers often share a user.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Tenant {
    user: u32,
    cgroups_hash: u64,
}

/// Who is charged for a wait.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Account {
    Volume(Volume),
    Tenant(Tenant),
}

struct Runner {
    jobs: Sender<Job>,
    answers: Receiver<Answer>,
    tid: Tid,
    thread: JoinHandle<()>,
}

/// An abandoned thread.
struct Stuck {
    volume: Volume,
    /// Whose process it waits for. None if it waits for a file system.
    tenant: Option<Tenant>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct HangState {
    stuck: Vec<Stuck>,
    /// When the waits charged to each account stop counting.
    cools_down_at: HashMap<Account, Monotonic>,
    recoveries: u64,
}

thread_local! {
    static ANSWERED: Cell<(Volume, Monotonic)> = const { Cell::new((Volume::Local, Monotonic(0))) };
}
/// Idle threads. They are shared, since a job may run another, and would keep that one's thread for as long
/// as it hangs.
static IDLE: Mutex<Vec<Runner>> = Mutex::new(Vec::new());
/// One for the process: a stuck thread outlives whoever started it, and its volume hangs for every caller.
static HANG_STATE: LazyLock<Mutex<HangState>> = LazyLock::new(Mutex::default);
static SKIPPED: AtomicU64 = AtomicU64::new(0);

/// Statistics on file systems and processes that hang.
#[derive(Clone, Copy, Debug)]
pub struct Hangs {
    /// Abandoned threads that are still blocked.
    pub stuck_threads: usize,
    /// Reads that were given up or not tried.
    pub skipped: u64,
    /// Abandoned threads that have finished.
    pub recoveries: u64,
}

impl Hangs {
    /// The present figures.
    pub fn now() -> Self {
        let mut state = lock(&HANG_STATE);
        state.tidy();
        Self {
            stuck_threads: state.stuck.len(),
            skipped: SKIPPED.load(Relaxed),
            recoveries: state.recoveries,
        }
    }
}

impl HangState {
    fn tidy(&mut self) {
        let now = Monotonic::now();
        self.recoveries += self.stuck.extract_if(.., |it| it.thread.is_finished()).count() as u64;
        self.cools_down_at.retain(|_, when| *when > now);
    }

    /// Whether any process has been slow of late.
    fn has_processes(&self) -> bool {
        self.stuck.iter().any(|it| it.tenant.is_some())
            || self.cools_down_at.keys().any(|it| matches!(it, Account::Tenant(_)))
    }

    /// How many threads wait for the processes of `tenant`, or for file systems.
    fn stuck_for(&self, tenant: Option<Tenant>) -> usize {
        self.stuck.iter().filter(|it| it.tenant == tenant).count()
    }

    fn refuses(&self, Blocker { volume, tenant }: Blocker) -> bool {
        let most =
            if matches!(volume, Volume::Remote(_)) || tenant.is_some() { MAX_STUCK } else { MAX_STUCK + 4 };
        let of_user =
            |user| self.stuck.iter().filter(|it| it.tenant.is_some_and(|it| it.user == user)).count();
        self.stuck_for(tenant) >= most
            || self.stuck.len() >= MAX_STUCK_IN_PROCESSES
            || self.stuck.iter().any(|it| it.volume == volume)
            || self.is_cooling_down(Account::Volume(volume))
            || tenant.is_some_and(|it| {
                of_user(it.user) >= MAX_STUCK_OF_USER || self.is_cooling_down(Account::Tenant(it))
            })
    }

    /// Charges a wait. True if the job has to be abandoned.
    fn charge(&mut self, Blocker { volume, tenant }: Blocker, wait: Duration) -> bool {
        // Servers often fail together, and each would take its second.
        let together = 1 + self.stuck_for(tenant) as u32;
        let weight = if tenant.is_some() { PROCESS_WEIGHT } else { 1 };
        let charges = tenant.map(|it| (Account::Tenant(it), wait)).into_iter();
        let (now, mut is_too_much) = (Monotonic::now(), false);
        for (account, wait) in charges.chain([(Account::Volume(volume), wait * weight * together)]) {
            let cools_down_at = self.cools_down_at.entry(account).or_insert(now);
            *cools_down_at = (*cools_down_at).max(now) + wait * COOL_DOWN_FACTOR;
            is_too_much |= *cools_down_at - now > TIMEOUT * (COOL_DOWN_FACTOR - 1);
        }
        is_too_much
    }

    /// Whether `account` is so near its timeout that no job should begin.
    fn is_cooling_down(&self, account: Account) -> bool {
        self.cools_down_at
            .get(&account)
            .is_some_and(|when| *when - Monotonic::now() > TIMEOUT * (COOL_DOWN_FACTOR - 2))
    }
}

impl Runner {
    fn start() -> Option<Self> {
        let ((jobs, queue), (reply, answers)) = (mpsc::channel::<Job>(), mpsc::channel::<Answer>());
        let thread = thread::Builder::new().name("files".into()).spawn(move || {
            let _ = reply.send(Box::new(Tid(rustix::thread::gettid().as_raw_pid().cast_unsigned())));
            queue.into_iter().for_each(|job| _ = reply.send(job()));
        });
        Some(Self { jobs, thread: thread.ok()?, tid: *answers.recv().ok()?.downcast().ok()?, answers })
    }

    /// A job that computes, or waits for a CPU, is not the volume's fault.
    fn is_asleep(&self) -> bool {
        let stat =
            std::fs::read_to_string(format!("/proc/{}/task/{}/stat", Pid(std::process::id()), self.tid));
        !stat.is_ok_and(|stat| stat.contains(") R "))
    }

    /// The thread ends when its job does, since its queue is closed.
    fn abandon(self, Blocker { volume, tenant }: Blocker) {
        let on = |what, device| format!("{what} on device {}:{}", libc::major(device), libc::minor(device));
        let what = match volume {
            Volume::Local => return,
            Volume::Remote(device) => on("the file system", device),
            Volume::PathTo(device) => on("a path to a binary", device),
            Volume::PerfMaps(device) => on("a path to the perf map of a binary", device),
            Volume::DebugPaths(device) => on("a path to the debug files of a binary", device),
            Volume::Home(user) => format!("the home of user {user}"),
            Volume::Memory(main) => format!("the memory of process {main}"),
            Volume::Exec(main) => format!("process {main}, which is in execve,"),
        };
        let mut state = lock(&HANG_STATE);
        // A slow volume would fill the log.
        if state.recoveries < 8 || state.recoveries.is_power_of_two() {
            tracing::warn!("{what} does not answer, and is skipped until it does");
        }
        state.stuck.push(Stuck { volume, tenant, thread: self.thread });
    }
}

impl Volume {
    /// The result of `job`, which works on this volume. None if that hangs, or if `job` panics on the other
    /// thread.
    pub fn run<T: Send + 'static>(self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        if self == Self::Local {
            return Some(job());
        }
        self.run_elsewhere(Box::new(move || Box::new(job())))?.downcast().ok().map(|result| *result)
    }

    /// The code of a channel is large, so jobs of all types share this.
    fn run_elsewhere(self, job: Job) -> Option<Answer> {
        let result = self.hand_over(job).and_then(|runner| {
            let step = if self.thread().is_some() { POLL_PROCESS_EVERY } else { POLL_EVERY };
            loop {
                match runner.answers.recv_timeout(step) {
                    Ok(result) => {
                        lock(&IDLE).push(runner);
                        self.note_answer();
                        return Some(result);
                    }
                    Err(RecvTimeoutError::Disconnected) => return None,
                    Err(RecvTimeoutError::Timeout) if runner.is_asleep() => {
                        let blocker = self.blocker();
                        if lock(&HANG_STATE).charge(blocker, step) {
                            runner.abandon(blocker);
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

    /// Notes that it has answered the calling thread.
    pub fn note_answer(self) {
        ANSWERED.set((self, Monotonic::now()));
    }

    /// Whether it has done a job for the calling thread a moment ago. A burst of small reads may then do
    /// without the other thread, which would take many times as long as they do.
    pub fn has_just_answered(self) -> bool {
        let (volume, when) = ANSWERED.get();
        volume == self && Monotonic::now() - when < BURST
    }

    /// Whether jobs on it are refused for now.
    pub fn refuses_jobs(self) -> bool {
        let mut state = lock(&HANG_STATE);
        state.tidy();
        if self.thread().is_some() && !state.has_processes() {
            return false;
        }
        drop(state);
        let blocker = self.blocker();
        lock(&HANG_STATE).refuses(blocker)
    }

    fn hand_over(self, job: Job) -> Option<Runner> {
        let runner = (!self.refuses_jobs()).then(|| lock(&IDLE).pop().or_else(Runner::start))??;
        runner.jobs.send(job).ok().map(|()| runner)
    }

    fn thread(self) -> Option<Tid> {
        if let Self::Memory(tid) | Self::Exec(tid) = self { Some(tid) } else { None }
    }

    /// What to charge for a wait on it. A thread's `status` and `cgroup` files take none of the locks that it
    /// could be holding.
    fn blocker(self) -> Blocker {
        let Some(tid) = self.thread() else { return Blocker { volume: self, tenant: None } };
        let main = proc::process_of(tid).map_or(tid, Pid::main_thread);
        let user = proc::status_field(tid, "Uid:").and_then(|ids| ids.first().copied()).unwrap_or(u32::MAX);
        let cgroups = std::fs::read(format!("/proc/{tid}/cgroup")).unwrap_or_default();
        let cgroups_hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(cgroups);
        let process = if self == Self::Memory(tid) { Self::Memory(main) } else { Self::Exec(main) };
        Blocker { volume: process, tenant: Some(Tenant { user, cgroups_hash }) }
    }
}
