//! Fetches debug files from debuginfod servers, one at a time and on a thread of its own.
//!
//! Nothing that samples or answers waits for it: a frame gets its names once its file is in the `cache`.

mod cache;
mod download;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Result;
use reqwest::Url;

pub use self::cache::Cache;
use self::download::{Failure, Server};
use crate::budget::Budget;
use crate::elf::{Arrivals, Fetcher};
use crate::sync::lock;
use crate::time::Monotonic;

/// Further requests are dropped. They come again with the next query.
const MAX_QUEUED: usize = 256;
const MAX_REMEMBERED: usize = 8192;
/// The pause before a file is asked for again, and its limit. Each attempt doubles it.
const FILE_PAUSES: (Duration, Duration) = (Duration::from_mins(1), Duration::from_hours(6));
/// The same for a server that has failed.
const SERVER_PAUSES: (Duration, Duration) = (Duration::from_secs(10), Duration::from_mins(10));
/// [`Fetcher::settle`] gives up when the downloads have made no progress for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// When something may be tried again.
#[derive(Clone, Copy, Default)]
struct Backoff {
    due: Monotonic,
    pause: Duration,
}

impl Backoff {
    fn lengthen(&mut self, (first, longest): (Duration, Duration)) {
        self.pause = (2 * self.pause).clamp(first, longest);
        self.due = Monotonic::now() + self.pause;
    }
}

/// What the thread shares with those who ask.
#[derive(Default)]
struct State {
    /// By build id. One that is in the queue is never due.
    files: Mutex<HashMap<String, Backoff>>,
    pending: AtomicUsize,
    /// When a download last began, or gained a good deal.
    progress: Mutex<Monotonic>,
}

impl State {
    fn note_progress(&self) {
        *lock(&self.progress) = Monotonic::now();
    }
}

/// The handle to the thread, which ends with it.
pub struct Client {
    cache: Cache,
    queue: mpsc::SyncSender<String>,
    state: Arc<State>,
    /// If there is one, recordings wait for downloads until it is set.
    interrupt: Option<Arc<AtomicBool>>,
}

impl Client {
    /// A client of the servers at `urls`, in their order. Without any, it only tells where the cache is.
    pub fn start(
        urls: &[Url],
        cache: Cache,
        arrivals: Arrivals,
        interrupt: Option<Arc<AtomicBool>>,
        budget: &Budget,
    ) -> Result<Self> {
        let ((queue, requests), state) = (mpsc::sync_channel::<String>(MAX_QUEUED), Arc::<State>::default());
        if !urls.is_empty() {
            let servers =
                urls.iter().map(|url| Ok((Server::new(url)?, Backoff::default()))).collect::<Result<_>>()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let mut worker =
                Worker { servers, cache: cache.clone(), state: Arc::clone(&state), budget: budget.clone() };
            std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
                for build_id in requests {
                    runtime.block_on(worker.serve(&build_id, &arrivals));
                }
            })?;
        }
        Ok(Self { cache, queue, state, interrupt })
    }
}

impl Fetcher for Client {
    fn folder(&self) -> &Path {
        &self.cache.folder
    }

    fn request(&self, build_id: &str) {
        let (mut files, now) = (lock(&self.state.files), Monotonic::now());
        // It becomes a part of a URL and of a path.
        if files.get(build_id).is_some_and(|it| it.due > now)
            || !build_id.bytes().all(|it| it.is_ascii_hexdigit())
        {
            return;
        }
        if files.len() >= MAX_REMEMBERED {
            files.retain(|_, it| it.due > now);
        }
        if files.len() < MAX_REMEMBERED && self.queue.try_send(build_id.to_owned()).is_ok() {
            files.entry(build_id.to_owned()).or_default().due = Monotonic::NEVER;
            if self.state.pending.fetch_add(1, Ordering::SeqCst) == 0 {
                self.state.note_progress();
            }
        }
    }

    fn settle(&self) {
        let Some(interrupt) = &self.interrupt else { return };
        // The signal that has ended the recording does not count.
        interrupt.store(false, Ordering::SeqCst);
        while self.state.pending.load(Ordering::SeqCst) > 0 && !interrupt.load(Ordering::SeqCst) {
            if Monotonic::now() - *lock(&self.state.progress) > LONGEST_SILENCE {
                return tracing::warn!(
                    "the debuginfod server is too slow, so the profile lacks some of its names"
                );
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }
}

struct Worker {
    servers: Vec<(Server, Backoff)>,
    cache: Cache,
    state: Arc<State>,
    budget: Budget,
}

impl Worker {
    /// Gets the file of `build_id` and its supplement into the cache.
    async fn serve(&mut self, build_id: &str, arrivals: &Arrivals) {
        let can_ask = self.servers.iter().map(|(_, it)| it.due).min().unwrap_or_default();
        let is_asked = can_ask <= Monotonic::now();
        if let Some(supplement) = self.fetch(build_id, "").await {
            if let Some(id) = supplement {
                self.fetch(&id, build_id).await;
            }
            arrivals.note(build_id);
        }
        let mut files = lock(&self.state.files);
        let backoff = files.entry(build_id.to_owned()).or_default();
        if is_asked {
            backoff.lengthen(FILE_PAUSES)
        } else {
            backoff.due = can_ask
        }
        self.state.pending.fetch_sub(1, Ordering::SeqCst);
    }

    /// Gets one file into the cache, but not at the cost of that of `spared`. Gives the id of its supplement.
    async fn fetch(&mut self, id: &str, spared: &str) -> Option<Option<String>> {
        if let Some(image) = self.cache.open(id, &self.budget) {
            return Some(image.supplement_id());
        }
        for (server, backoff) in self.servers.iter_mut().filter(|(_, it)| it.due <= Monotonic::now()) {
            self.state.note_progress();
            let outcome =
                server.download(id, spared, &self.cache, &self.budget, || self.state.note_progress()).await;
            if !matches!(outcome, Err(Failure::Unavailable(_))) {
                *backoff = Backoff::default();
            }
            match outcome {
                Ok(image) => return Some(image.supplement_id()),
                Err(Failure::Absent) => tracing::debug!("{server} has no debug file for {id}"),
                Err(Failure::Unusable(reason)) => {
                    tracing::warn!("the debug file {id} from {server} is not used: {reason}")
                }
                Err(Failure::Unavailable(reason)) => {
                    backoff.lengthen(SERVER_PAUSES);
                    tracing::warn!(
                        "{server} failed ({reason}), and is left alone for {} s",
                        backoff.pause.as_secs()
                    );
                }
            }
        }
        None
    }
}
