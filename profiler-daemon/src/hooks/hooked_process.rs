//! The hooks of one process, from the first try to their removal.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::{MAX_HITS_PER_SECOND, hook};

use super::library::{self, HookedLibrary};
use super::rate::{self, Rate};
use super::worker::Removal;
use super::{AttachError, Hook, HookReport, HookRequest};
use crate::budget::Budget;
use crate::capture::{Probe, Probes};
use crate::model::printable;
use crate::time::Monotonic;

/// The loader relocates libjvm within milliseconds, and the VM's first threads follow at once.
const MIN_BACKOFF: Duration = Duration::from_micros(250);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

enum HookState {
    Untried,
    Attached(Vec<Probe>, Rate),
    Failed(AttachError),
    /// Unlike a failure, this holds whichever thread the hooks go through.
    TooBusy,
}

impl HookState {
    fn is_pending(&self) -> bool {
        matches!(self, Self::Untried | Self::Failed(AttachError::Transient(_)))
    }

    /// Why the hook does not work, unless it does.
    fn failure(&self) -> Option<String> {
        match self {
            Self::Untried => Some("attaching".into()),
            Self::Attached(..) => None,
            Self::Failed(error) => Some(error.to_string()),
            Self::TooBusy => Some(format!(
                "dropped, as it fired over {MAX_HITS_PER_SECOND} times a second for {} seconds",
                rate::MAX_TIME_OVER_LIMIT.as_secs()
            )),
        }
    }
}

/// One process that has hooks, or is getting them.
pub struct HookedProcess {
    request: HookRequest,
    /// Open only while a hook is pending.
    library: Option<HookedLibrary>,
    states: [HookState; hook::COUNT],
    began: Monotonic,
    metered: Monotonic,
    /// When [`HookedProcess::advance`] has work again.
    pub due: Monotonic,
    reported: Arc<str>,
}

impl HookedProcess {
    /// `earlier` is the entry that the request replaces.
    pub fn new(request: HookRequest, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.request.library.is_same_load(&request.library));
        let states = Hook::ALL.map(|hook| match earlier.map(|earlier| &earlier.states[hook as usize]) {
            Some(HookState::TooBusy) => HookState::TooBusy,
            _ => HookState::Untried,
        });
        let began = Monotonic::now().max(request.not_before);
        Self { request, library: None, states, began, metered: began, due: began, reported: "".into() }
    }

    /// Tries the hooks that are pending, and sends those that fire too often to `removal`. Returns a
    /// report if there is news.
    pub fn advance(&mut self, probes: &mut Probes, removal: &Removal, budget: &Budget) -> Option<HookReport> {
        for hook in Hook::ALL {
            if self.states[hook as usize].is_pending() {
                self.states[hook as usize] = match self.attach(hook, probes, removal, budget) {
                    Ok(placed) => HookState::Attached(placed, Rate::new(Monotonic::now())),
                    // Everything fails for a thread that is ending, and another may take its place.
                    Err(error) => {
                        HookState::Failed(library::mappings(self.request.thread).err().unwrap_or(error))
                    }
                };
            }
        }
        let now = Monotonic::now();
        if now - self.metered >= rate::READ_EVERY {
            self.metered = now;
            self.drop_busy_hooks(probes, now, removal);
        }
        let is_settled = !self.states.iter().any(HookState::is_pending);
        let is_firing =
            self.states.iter().any(|it| matches!(it, HookState::Attached(_, rate) if !rate.is_idle));
        self.due = self.metered + if is_firing { rate::READ_EVERY } else { rate::READ_IDLE_EVERY };
        if is_settled {
            self.library = None;
        } else {
            self.due = self.due.min(now + ((now - self.began) / 8).clamp(MIN_BACKOFF, MAX_BACKOFF));
        }

        let (HookRequest { id, pid, .. }, status) = (&self.request, self.status());
        if *self.reported == status {
            return None;
        }
        if is_settled && self.states.iter().any(|state| state.failure().is_some()) {
            tracing::warn!("thread hooks of process {pid}: {}", printable(&status));
        }
        tracing::debug!("thread hooks of process {pid} after {:?}: {}", now - self.began, printable(&status));
        self.reported = status.into();
        Some(HookReport { id: *id, pid: *pid, status: Arc::clone(&self.reported), is_settled })
    }

    /// The probes that are in place, for the caller to remove.
    pub fn into_probes(self) -> impl Iterator<Item = Probe> {
        self.states.into_iter().flat_map(|state| match state {
            HookState::Attached(placed, _) => placed,
            _ => Vec::new(),
        })
    }

    fn attach(
        &mut self,
        hook: Hook,
        probes: &mut Probes,
        removal: &Removal,
        budget: &Budget,
    ) -> Result<Vec<Probe>, AttachError> {
        if removal.is_behind() {
            return Err(AttachError::Transient("earlier hooks are still being removed".into()));
        }
        let HookRequest { pid, thread, library: mapping, .. } = &self.request;
        let library = match &mut self.library {
            Some(library) => library,
            absent => {
                let library = HookedLibrary::open(*thread, mapping, budget)?;
                probes
                    .admit(*pid, &library.code)
                    .map_err(|error| AttachError::Permanent(error.to_string()))?;
                absent.insert(library)
            }
        };
        library.site(hook)?.probe(hook, *thread, probes)
    }

    fn drop_busy_hooks(&mut self, probes: &Probes, now: Monotonic, removal: &Removal) {
        for (state, hits) in self.states.iter_mut().zip(probes.hits(self.request.pid).unwrap_or_default()) {
            if let HookState::Attached(_, rate) = state
                && rate.is_excessive(hits, now)
                && let HookState::Attached(placed, _) = std::mem::replace(state, HookState::TooBusy)
            {
                placed.into_iter().for_each(|probe| removal.send(probe));
            }
        }
    }

    fn status(&self) -> String {
        match self.states.each_ref().map(HookState::failure) {
            [None, None] => "attached".into(),
            [Some(one), Some(other)] if one == other => format!("both hooks: {one}"),
            failures => {
                let named = Hook::ALL.iter().zip(failures);
                let named =
                    named.filter_map(|(hook, failure)| Some(format!("{}: {}", hook.symbol(), failure?)));
                named.collect::<Vec<_>>().join("; ")
            }
        }
    }
}
