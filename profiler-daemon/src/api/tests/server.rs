//! A server whose source answers from a script, and notes what it was asked.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::api::limits::ConnectionLimits;
use crate::budget::Budget;
use crate::formats::tests::fixture;
use crate::model::{
    Creator, Filter, Grouping, Labels, Listing, Pid, Point, ProcessSummary, Profile, Query, QueryError,
    Recording, Role, Series, Source, ThreadSummary, Tid, TimeRange, Uid, When,
};

/// How long a test waits for what should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// The user to whom the server confines this process's requests.
pub fn own_user() -> Option<Uid> {
    Some(Uid(rustix::process::geteuid().as_raw())).filter(|&user| user != Uid::ROOT)
}

/// Every profile is the 70/30 one. The pids 400, 404, 429 and 503 fail as those statuses say, and 500 panics.
#[derive(Default)]
pub struct Scripted {
    pub asked: Mutex<Vec<(Filter, When)>>,
    pub frequencies: Mutex<Vec<Option<u32>>>,
    pub recordings: Arc<AtomicUsize>,
    pub halted: AtomicBool,
    /// While this is set, queries of history do not return.
    pub stuck: AtomicBool,
    /// Each list has so many more processes.
    pub padding: AtomicUsize,
}

fn check(filter: &Filter) -> Result<(), QueryError> {
    let sentence = "the script says no".to_owned();
    match filter.pid {
        Some(Pid(400)) => Err(QueryError::Invalid(sentence)),
        Some(Pid(404)) => Err(QueryError::NotFound(sentence)),
        Some(Pid(429)) => Err(QueryError::Busy(sentence)),
        Some(Pid(503)) => Err(QueryError::Unavailable(sentence)),
        Some(Pid(500)) => panic!("{sentence}"),
        _ => Ok(()),
    }
}

fn listing<T>(rows: Vec<T>) -> Listing<T> {
    Listing {
        range: fixture::empty().range,
        rows,
        missing: Default::default(),
        empty: None,
        cpus_left_out: Arc::default(),
        unlisted: None,
    }
}

impl Source for Scripted {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        check(&query.filter)?;
        self.asked.lock().unwrap().push((query.filter.clone(), when));
        let start = Instant::now();
        while self.stuck.load(SeqCst) && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(fixture::seventy_thirty())
    }

    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        check(&query.filter)?;
        self.frequencies.lock().unwrap().push(frequency);
        self.recordings.fetch_add(1, SeqCst);
        Ok(Box::new(ScriptedRecording {
            next: fixture::seventy_thirty(),
            recordings: self.recordings.clone(),
        }))
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        check(filter)?;
        self.asked.lock().unwrap().push((filter.clone(), when));
        let range = fixture::empty().range;
        let process = |pid, comm: &str, ended_at| ProcessSummary {
            pid: Pid(pid),
            ppid: (pid != 7).then_some(Pid(7)),
            comm: comm.into(),
            program: (pid == 9).then(|| format!("/bin/{comm}").into()),
            earlier: Vec::new(),
            runtime: "native",
            cpu: Duration::from_millis(1_500),
            started_at: range.from,
            ended_at,
            hooks: "attached".into(),
            labels: Labels::from_iter([("service", comm)]),
        };
        let mut rows = vec![process(7, "app", None), process(9, "a\u{202e}b", Some(range.until))];
        rows.extend(vec![process(11, &"x".repeat(100), None); self.padding.load(SeqCst)]);
        Ok(listing(rows))
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        check(filter)?;
        self.asked.lock().unwrap().push((filter.clone(), when));
        let range = fixture::empty().range;
        let main = ThreadSummary {
            pid: Pid(7),
            tid: Tid(7),
            name: "app".into(),
            name_is_cut: false,
            role: Role::Native,
            cpu: Duration::from_millis(1_500),
            sampled: Duration::from_millis(250),
            started_at: range.from,
            ended_at: None,
            creator: None,
            vm_thread: None,
        };
        let frames =
            [fixture::located("/bin/app", 16, &[("main", 3), ("start", 9)]), fixture::native("a\nb")];
        let worker = ThreadSummary {
            tid: Tid(8),
            name: "pool-1-thread-1".into(),
            name_is_cut: true,
            role: Role::Java,
            ended_at: Some(range.until),
            creator: Some(Creator { tid: Tid(7), stack: frames.map(Arc::new).into() }),
            vm_thread: Some(0x7f00),
            ..main.clone()
        };
        Ok(listing(vec![main, worker]))
    }

    fn series(&self, filter: &Filter, when: When, _: &Grouping) -> Result<Listing<Series>, QueryError> {
        check(filter)?;
        self.asked.lock().unwrap().push((filter.clone(), when));
        let range = fixture::empty().range;
        let points = vec![Point { range, cpu: Duration::from_millis(1_500) }];
        Ok(listing(vec![Series { labels: Labels::from_iter([("service", "app")]), points }]))
    }

    fn history(&self) -> Result<crate::model::HistoryStatus, QueryError> {
        Err(QueryError::Unavailable("it has none".into()))
    }

    fn is_ready(&self) -> bool {
        !self.halted.load(SeqCst)
    }

    fn register_metrics(&self, registry: &mut Registry) {
        registry.register("scripted_samples", "Samples", Counter::<u64>::default());
    }
}

struct ScriptedRecording {
    next: Profile,
    recordings: Arc<AtomicUsize>,
}

impl Recording for ScriptedRecording {
    fn take(&mut self) -> Result<Profile, QueryError> {
        let profile = self.next.clone();
        self.next.range = TimeRange { from: profile.range.until, until: profile.range.until + When::RECENT };
        Ok(profile)
    }

    fn samples(&self) -> u64 {
        self.next.completeness.samples
    }
}

impl Drop for ScriptedRecording {
    fn drop(&mut self) {
        self.recordings.fetch_sub(1, SeqCst);
    }
}

pub struct Server {
    pub address: SocketAddr,
    pub source: Arc<Scripted>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Server {
    pub async fn start() -> Self {
        Self::within(ConnectionLimits::default()).await
    }

    pub async fn within(limits: ConnectionLimits) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, source) = (listener.local_addr().unwrap(), Arc::new(Scripted::default()));
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(crate::api::serve_within(
            limits,
            listener,
            source.clone(),
            Budget::unbounded(),
            Default::default(),
            Registry::default(),
            async { drop(stopped.await) },
        ));
        Self { address, source, stop, task }
    }

    /// Returns when `serve` has.
    pub async fn stop(self) {
        self.stop.send(()).unwrap();
        tokio::time::timeout(PATIENCE, self.task).await.unwrap().unwrap().unwrap();
    }

    pub async fn await_recordings(&self, count: usize) {
        eventually(async || self.source.recordings.load(SeqCst) == count).await;
    }
}

/// Fails the test unless `condition` comes true.
pub async fn eventually(condition: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "the condition never came true");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
