//! Starts the worker when it is needed, sends it files and addresses, and ends it when it fails or is idle.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use super::connection::{Connection, Fault, TIMEOUT};
use super::copy::DwarfCopy;
use super::parser::Parser;
use super::protocol::{DwarfFunction, Lookup, Reply, Request, WantedUnit};
use crate::budget::{Budget, Hold, MIB, Part, Shed};
use crate::elf::{Fingerprint, Image, SplitUnit};
use crate::model::printable;
use crate::time::Monotonic;

/// A request may take a second longer for each so many bytes of the file's DWARF.
const BYTES_PER_SECOND: usize = 16 * MIB;
/// A reply is slow if it takes this much longer than that.
const SLOW: Duration = Duration::from_millis(500);
/// The worker is idle once it has not been needed for this many times as long as its successor would take to
/// catch up. So starting it again and again costs that small a part of a core.
const IDLE_FACTOR: u32 = 1000;
const LEAST_IDLE: Duration = Duration::from_secs(10);
const MOST_IDLE: Duration = Duration::from_mins(10);
/// See [`Dwarf::forget_parsed`].
const FIRST_KEEP_FACTOR: u32 = 250;
const MOST_KEEP_FACTOR: u32 = 16_000;
const WORTH_FORGETTING: usize = 3 * MIB;

/// Where DWARF is parsed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Isolation {
    /// In a worker process, which runs this program: see [`run_dwarf_worker_if_asked`](super::run_dwarf_worker_if_asked).
    Worker,
    /// On the calling thread, with no bound on memory or time. The parser and the messages are the same. It is
    /// for tests and fuzzers, whose programs cannot be workers.
    InProcess,
}

/// Why debug information gave no answer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Failure {
    /// The file is of no use.
    Corrupt,
    /// The worker failed during the request. [`Supervisor::retry_at`] says when the file may be tried again.
    Worker(Fault),
    /// No worker can be started or asked now, which is not the file's fault.
    NoWorker,
}

enum Backend {
    Worker(Connection),
    InProcess(Parser),
}

/// A parser that is running, and what it holds.
struct Session {
    backend: Backend,
    /// The files that it has been sent, and what it says that it has parsed of each.
    files: HashMap<u64, Hold>,
    last_used: Monotonic,
    /// The time that it took to start, and to answer the first request for each file.
    warm_up: Duration,
}

struct Sessions {
    isolation: Isolation,
    budget: Budget,
    current: Option<Session>,
    backoff: Backoff<Fingerprint>,
    next_file: u64,
    has_failed_to_start: bool,
}

/// The handle to the worker. Clones share it.
#[derive(Clone)]
pub struct Supervisor(Rc<RefCell<Sessions>>);

/// The debug information of one file. Its copy outlives any worker, and is sent again to the next.
pub struct Dwarf {
    supervisor: Supervisor,
    number: u64,
    fingerprint: Fingerprint,
    copy: DwarfCopy,
    /// When the worker last let go of it, and how long its answers have taken since.
    closed: Monotonic,
    parse_time: Duration,
    /// How many times as long as that it stays open before [`Dwarf::forget_parsed`] has any effect.
    keep_factor: u32,
}

impl Supervisor {
    pub fn new(isolation: Isolation, budget: &Budget) -> Self {
        let backoff = Backoff::new();
        let sessions = Sessions {
            isolation,
            budget: budget.clone(),
            current: None,
            backoff,
            next_file: 0,
            has_failed_to_start: false,
        };
        Self(Rc::new(sessions.into()))
    }

    /// Takes `copy`, which was made of the files that have `fingerprint`.
    pub fn add(&self, fingerprint: Fingerprint, copy: DwarfCopy) -> Dwarf {
        let mut sessions = self.0.borrow_mut();
        sessions.next_file += 1;
        let (number, closed, parse_time) = (sessions.next_file, Monotonic::now(), Duration::ZERO);
        Dwarf {
            supervisor: self.clone(),
            number,
            fingerprint,
            copy,
            closed,
            parse_time,
            keep_factor: FIRST_KEEP_FACTOR,
        }
    }

    /// When the worker may be asked about these files, given how it has fared with them.
    pub fn retry_at(&self, fingerprint: &Fingerprint) -> Monotonic {
        self.0.borrow().backoff.retry_at(fingerprint)
    }

    /// Ends the worker if it is idle, and reaps it if it has ended.
    pub fn tidy(&self) {
        self.0.borrow_mut().current.take_if(|session| {
            let idle_after = (session.warm_up * IDLE_FACTOR).clamp(LEAST_IDLE, MOST_IDLE);
            session.has_ended() || Monotonic::now() - session.last_used > idle_after
        });
    }

    /// Ends the worker if it has no file.
    pub fn stop_if_empty(&self) {
        self.0.borrow_mut().current.take_if(|session| session.files.is_empty());
    }
}

impl Sessions {
    /// The running parser. A worker that has ended between requests is replaced, and costs no frame anything.
    fn running(&mut self) -> Option<&mut Session> {
        self.current.take_if(|session| session.has_ended());
        let began = Monotonic::now();
        if !self.backoff.may_ask(began) {
            return None;
        }
        if self.current.is_none() {
            let backend = match self.isolation {
                Isolation::Worker => Connection::start(&self.budget).map(Backend::Worker),
                Isolation::InProcess => Ok(Backend::InProcess(Parser::new(self.budget.clone()))),
            };
            let now = Monotonic::now();
            match backend {
                Ok(backend) => {
                    let files = HashMap::new();
                    self.current = Some(Session { backend, files, last_used: now, warm_up: now - began });
                }
                Err(error) => {
                    self.backoff.charge(now - began, now);
                    if !std::mem::replace(&mut self.has_failed_to_start, true) {
                        tracing::warn!(
                            "cannot start the DWARF worker ({error}), so frames have no lines or inlined \
                             functions: allow this program to start a process from /proc/self/exe"
                        );
                    }
                }
            }
        }
        self.current.as_mut()
    }

    /// Ends the worker, which has failed at a request that was sent at `began`.
    fn fail(&mut self, began: Monotonic) {
        self.current = None;
        self.backoff.charge(Monotonic::now() - began, Monotonic::now());
    }
}

impl Session {
    fn has_ended(&mut self) -> bool {
        if let Backend::Worker(connection) = &mut self.backend { connection.has_ended() } else { false }
    }

    fn call(
        &mut self,
        request: &Request,
        files: &[BorrowedFd<'_>],
        timeout: Duration,
    ) -> Result<Reply, Fault> {
        let reply = match &mut self.backend {
            Backend::Worker(connection) => connection.call(request, files, timeout)?,
            Backend::InProcess(parser) => {
                parser.answer(request, files.iter().flat_map(BorrowedFd::try_clone_to_owned).collect())
            }
        };
        Reply::decode(&reply, request.lookups.len()).ok_or(Fault::InvalidReply)
    }
}

impl Dwarf {
    /// What it takes, here and in the worker.
    pub fn bytes(&self) -> usize {
        let sessions = self.supervisor.0.borrow();
        let parsed = sessions.current.as_ref().and_then(|session| session.files.get(&self.number));
        self.copy.held.bytes() + parsed.map_or(0, Hold::bytes)
    }

    /// The functions at the first of `lookups`, and at as many of the others as fit in one reply. Finding them
    /// may take `allowance` more bytes. `image` is their binary.
    pub fn describe(
        &mut self,
        lookups: &[Lookup],
        allowance: usize,
        image: &Image,
    ) -> Result<Vec<Vec<DwarfFunction>>, Failure> {
        let mut request = Request {
            file: self.number,
            lookups: lookups.to_vec(),
            allowance: allowance as u64,
            ..Request::default()
        };
        let reply = self.ask(&request, None)?;
        let Some(WantedUnit { name, folder, has_package }) = reply.wanted else { return Ok(reply.frames) };
        let [name, folder] = [name, folder].map(|it| OsString::from_vec(it).into());
        request.is_offer = true;
        for file in image.split_files(&SplitUnit { name, folder, wants_package: !has_package }) {
            let copy = Arc::new(file).read(move |file| {
                // The worker keeps a copy of its own.
                let needed = Some(DwarfCopy::bytes_for(file)).filter(|&it| it <= allowance)?;
                file.budget.reserve(needed).and_then(|_reservation| DwarfCopy::new(file, needed).ok())
            });
            match copy.map(|copy| copy.map(|copy| self.ask(&request, Some(&copy)))) {
                Some(Some(Ok(Reply { wanted: Some(_), .. }))) => {}
                Some(Some(reply)) => return Ok(reply?.frames),
                _ => image.budget.shed(Shed::DebugInformation),
            }
        }
        (request.is_offer, request.is_refusal) = (false, true);
        Some(self.ask(&request, None)?.frames).filter(|frames| !frames.is_empty()).ok_or(Failure::Corrupt)
    }

    /// Sends `request`, with the copy of the file if the worker lacks that, or else with what is `offered`.
    fn ask(&mut self, request: &Request, offered: Option<&DwarfCopy>) -> Result<Reply, Failure> {
        let mut sessions = self.supervisor.0.borrow_mut();
        let session = sessions.running().ok_or(Failure::NoWorker)?;
        let is_new = !session.files.contains_key(&self.number);
        let copies = [&self.copy.main].into_iter().chain(&self.copy.supplement);
        let files: Vec<_> = match offered {
            // The worker that asked for it has ended.
            Some(_) if is_new => return Err(Failure::NoWorker),
            Some(offered) => vec![offered.main.as_fd()],
            None => copies.filter(|_| is_new).map(AsFd::as_fd).collect(),
        };
        let began = Monotonic::now();
        let reply = match session.call(request, &files, self.timeout()) {
            Ok(reply) => reply,
            Err(fault) => {
                sessions.fail(began);
                sessions.backoff.blame(
                    self.fingerprint.clone(),
                    fault == Fault::OutOfMemory,
                    Monotonic::now(),
                );
                return Err(Failure::Worker(fault));
            }
        };
        session.last_used = Monotonic::now();
        self.parse_time += session.last_used - began;
        if is_new {
            session.warm_up += session.last_used - began;
        }
        // The claim only decides which file is evicted. The budget goes by what the kernel measures.
        let growth = reply.growth.min(request.allowance.saturating_mul(2)) as isize;
        session
            .files
            .entry(self.number)
            .or_insert_with(|| self.copy.held.budget().hold(Part::Symbols, 0))
            .grow(growth);
        let excess = (session.last_used - began).saturating_sub(self.time_for_size());
        if excess > SLOW && sessions.isolation == Isolation::Worker {
            sessions.backoff.charge(excess, Monotonic::now());
        }
        if let Some(error) = &reply.error {
            tracing::debug!("unusable debug information: {}", printable(error));
            return Err(Failure::Corrupt);
        }
        Ok(reply)
    }

    /// The time that the worker has spent on it since it was opened.
    pub fn parse_time(&self) -> Duration {
        self.parse_time
    }

    /// Has the worker drop what it has parsed, if that is much, and each time after a longer while. Most units were
    /// needed only while programs started.
    pub fn forget_parsed(&mut self) {
        let now = Monotonic::now();
        if self.bytes() - self.copy.held.bytes() >= WORTH_FORGETTING
            && now - self.closed >= self.parse_time * self.keep_factor
        {
            self.close();
            (self.closed, self.parse_time) = (now, Duration::ZERO);
            self.keep_factor = (self.keep_factor * 8).min(MOST_KEEP_FACTOR);
        }
    }

    fn timeout(&self) -> Duration {
        TIMEOUT + self.time_for_size()
    }

    fn time_for_size(&self) -> Duration {
        Duration::from_secs((self.copy.held.bytes() / BYTES_PER_SECOND) as u64)
    }

    /// Waits until the worker has freed the file, since the caller may be making room for another.
    fn close(&self) {
        let mut sessions = self.supervisor.0.borrow_mut();
        let Some(session) = &mut sessions.current else { return };
        let began = Monotonic::now();
        let close = Request { file: self.number, ..Request::default() };
        if session.files.remove(&self.number).is_some() && session.call(&close, &[], self.timeout()).is_err()
        {
            sessions.fail(began);
        }
    }
}

impl Drop for Dwarf {
    fn drop(&mut self) {
        self.close();
    }
}
