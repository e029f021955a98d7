//! The hooks of one process, from the first try to their removal.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::{MAX_HITS_PER_SECOND, hook};

use super::library::{self, Library};
use super::rate::{self, Rate};
use super::worker::Removal;
use super::{Hook, Obstacle, Report, Request};
use crate::capture::{Probe, Probes};
use crate::model::printable;
use crate::time::Monotonic;

/// The loader relocates libjvm within milliseconds, and the VM's first threads follow at once.
const SOONEST_RETRY: Duration = Duration::from_micros(250);
const LATEST_RETRY: Duration = Duration::from_secs(1);

enum State {
    Untried,
    Attached(Vec<Probe>, Rate),
    Blocked(Obstacle),
    /// Unlike a failure, this holds whichever thread the hooks go through.
    TooBusy,
}

impl State {
    fn is_pending(&self) -> bool {
        matches!(self, Self::Untried | Self::Blocked(Obstacle::NotYet(_)))
    }

    /// Why the hook does not work, unless it does.
    fn trouble(&self) -> Option<String> {
        match self {
            Self::Untried => Some("attaching".into()),
            Self::Attached(..) => None,
            Self::Blocked(obstacle) => Some(obstacle.to_string()),
            Self::TooBusy => Some(format!(
                "dropped, as it fired over {MAX_HITS_PER_SECOND} times a second for {} seconds",
                rate::PATIENCE.as_secs()
            )),
        }
    }
}

/// One process.
pub struct Target {
    request: Request,
    /// Open only while a hook is pending.
    library: Option<Library>,
    states: [State; hook::COUNT],
    began: Monotonic,
    metered: Monotonic,
    /// When [`Target::advance`] has work again.
    pub due: Monotonic,
    reported: Arc<str>,
}

impl Target {
    /// `earlier` is the target that the request replaces.
    pub fn new(request: Request, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.request.library.is_same_load(&request.library));
        let states = Hook::ALL.map(|hook| match earlier.map(|earlier| &earlier.states[hook as usize]) {
            Some(State::TooBusy) => State::TooBusy,
            _ => State::Untried,
        });
        let began = Monotonic::now().max(request.not_before);
        Self { request, library: None, states, began, metered: began, due: began, reported: "".into() }
    }

    /// Tries the hooks that are pending, and sends those that fire too often to `removal`. Returns a
    /// report if there is news.
    pub fn advance(&mut self, probes: &mut Probes, removal: &Removal) -> Option<Report> {
        for hook in Hook::ALL {
            if self.states[hook as usize].is_pending() {
                self.states[hook as usize] = match self.attach(hook, probes, removal) {
                    Ok(placed) => State::Attached(placed, Rate::new(Monotonic::now())),
                    // Everything fails for a thread that is ending, and another may take its place.
                    Err(obstacle) => {
                        State::Blocked(library::mappings(self.request.thread).err().unwrap_or(obstacle))
                    }
                };
            }
        }
        let now = Monotonic::now();
        if now - self.metered >= rate::READ_EVERY {
            self.metered = now;
            self.drop_busy_hooks(probes, now, removal);
        }
        let is_settled = !self.states.iter().any(State::is_pending);
        self.due = self.metered + rate::READ_EVERY;
        if is_settled {
            self.library = None;
        } else {
            self.due = self.due.min(now + ((now - self.began) / 8).clamp(SOONEST_RETRY, LATEST_RETRY));
        }

        let (Request { id, pid, .. }, status) = (&self.request, self.status());
        if *self.reported == status {
            return None;
        }
        if is_settled && self.states.iter().any(|state| state.trouble().is_some()) {
            tracing::warn!("thread hooks of process {pid}: {}", printable(&status));
        }
        tracing::debug!("thread hooks of process {pid} after {:?}: {}", now - self.began, printable(&status));
        self.reported = status.into();
        Some(Report { id: *id, pid: *pid, status: Arc::clone(&self.reported), is_settled })
    }

    /// Gives up the probes that are in place.
    pub fn into_probes(self) -> impl Iterator<Item = Probe> {
        self.states.into_iter().flat_map(|state| match state {
            State::Attached(placed, _) => placed,
            _ => Vec::new(),
        })
    }

    fn attach(&mut self, hook: Hook, probes: &mut Probes, removal: &Removal) -> Result<Vec<Probe>, Obstacle> {
        if removal.is_behind() {
            return Err(Obstacle::NotYet("earlier hooks are still being removed".into()));
        }
        let Request { pid, thread, library: mapping, .. } = &self.request;
        let library = match &mut self.library {
            Some(library) => library,
            absent => {
                let library = Library::open(*thread, mapping)?;
                probes.admit(*pid, &library.code).map_err(|error| Obstacle::Never(error.to_string()))?;
                absent.insert(library)
            }
        };
        library.site(hook)?.probe(hook, *thread, probes)
    }

    fn drop_busy_hooks(&mut self, probes: &Probes, now: Monotonic, removal: &Removal) {
        for (state, hits) in self.states.iter_mut().zip(probes.hits(self.request.pid).unwrap_or_default()) {
            if let State::Attached(_, rate) = state
                && rate.is_excessive(hits, now)
                && let State::Attached(placed, _) = std::mem::replace(state, State::TooBusy)
            {
                placed.into_iter().for_each(|probe| removal.send(probe));
            }
        }
    }

    fn status(&self) -> String {
        match self.states.each_ref().map(State::trouble) {
            [None, None] => "attached".into(),
            [Some(one), Some(other)] if one == other => format!("both hooks: {one}"),
            troubles => {
                let named = Hook::ALL.iter().zip(troubles);
                let named =
                    named.filter_map(|(hook, trouble)| Some(format!("{}: {}", hook.symbol(), trouble?)));
                named.collect::<Vec<_>>().join("; ")
            }
        }
    }
}
