//! Turns what the thread hooks see into creation stacks and identities.

use std::time::Duration;

use hashbrown::HashMap;

use super::sampling::Sampler;
use super::state::Process;
use crate::capture::{CreateCall, RawSample};
use crate::hooks::{Hook, is_libjvm};
use crate::model::{Frame, FrameKind, Stop, Tid};
use crate::time::Monotonic;
use crate::trace::{Creation, FrameId, Location, Update};

/// A call that has made no thread after this long has failed, and its copy of a stack must not linger.
const LONGEST_CALL: Duration = Duration::from_secs(10);

/// Calls of `pthread_create` that wait for their threads. Those that fail are never unwound.
#[derive(Default)]
pub struct PendingCalls {
    /// By calling thread.
    samples: HashMap<Tid, (Monotonic, Box<RawSample>)>,
    /// The leaf of every creation stack, whether the probe is on a call or in one of libc's aliases.
    leaf: Option<FrameId>,
}

impl PendingCalls {
    /// Keeps the sample that thread `tid` gave at `time`, as it made a call.
    pub fn begin(&mut self, tid: Tid, time: Monotonic, sample: Box<RawSample>) {
        self.samples.insert(tid, (time, sample));
    }

    /// Gives the new thread `child` the stack from which `call` was made. `parent` is a thread of
    /// the process's parent.
    pub fn complete(
        &mut self,
        sampler: &mut Sampler,
        process: &mut Process,
        child: Tid,
        parent: Option<Tid>,
        call: CreateCall,
    ) {
        let creator = call.creator;
        let sample = self.samples.remove(&creator).filter(|(time, _)| *time == call.time);
        let mut frames = match &sample {
            Some((time, sample)) => sampler.unwind(process, creator, parent, *time, sample),
            None => vec![FrameId::marker(Stop::Overload)],
        };
        // The leaf is the function itself, or one that jumps to it, unless the probe is on a call. Only there
        // is the stack aligned.
        let is_on_call = sample.as_ref().and_then(|(_, sample)| sample.user.as_ref()).is_some_and(|user| {
            let range = process.space.find(user.registers.ip());
            user.registers.sp().is_multiple_of(16) && range.is_some_and(|it| is_libjvm(&it.mmap.mapping))
        });
        frames.pop_if(|leaf| !is_on_call && leaf.stop() == Stop::Root);
        frames.push(*self.leaf.get_or_insert_with(|| {
            sampler.updates.define(Location::Known(Frame::plain(FrameKind::Native, Hook::Create.symbol())))
        }));
        sampler.refresh_identity(process, creator);
        let creator = process.owner(creator);
        if let Some(thread) = process.threads.get_mut(&child) {
            thread.stored.argument = Some(call.argument);
            sampler.updates.push(Update::Creation(Creation { thread: thread.key, creator, frames }));
        }
    }

    /// Forgets the calls that have failed.
    pub fn tidy(&mut self, now: Monotonic) {
        self.samples.retain(|_, (time, _)| now - *time < LONGEST_CALL);
    }
}

impl Sampler {
    /// Takes note that thread `tid` gave `pthread_setspecific` this key and value.
    pub fn note_stored(&mut self, process: &mut Process, tid: Tid, key: u64, value: u64) {
        let Some(thread) = process.threads.get_mut(&tid) else { return };
        if thread.stored.note(key, value, thread.identity.vm_thread, &mut process.vm_key) && value != 0 {
            self.refresh_identity(process, tid);
        }
    }

    /// Asks the runtime about thread `tid`, if that lives, and tells history of any change.
    pub fn refresh_identity(&mut self, process: &mut Process, tid: Tid) {
        if let Some(thread) = process.threads.get(&tid).filter(|thread| thread.ended.is_none()) {
            let seen = thread.stored.current();
            self.identify(process, tid, seen);
            process.publish_thread(tid, &mut self.updates);
        }
    }

    /// The same for all threads of `process`.
    pub fn refresh_identities(&mut self, process: &mut Process) {
        process.living_threads().into_iter().for_each(|tid| self.refresh_identity(process, tid));
    }
}
