//! Turns what the thread hooks see into creation stacks and identities.

use std::time::Duration;

use hashbrown::HashMap;

use super::sampling::{Moment, Sampler};
use super::state::Process;
use crate::address::ProcessAddress;
use crate::capture::{CreateCall, RawSample};
use crate::hooks::{Hook, is_hooked_library};
use crate::model::{Frame, FrameKind, Stop, Tid};
use crate::runtime::Shared;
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
            Some((time, sample)) => {
                sampler.unwind(process, Moment { tid: creator, time: *time, parent }, sample)
            }
            None => vec![FrameId::marker(Stop::Overload)],
        };
        // The leaf is the function itself, or one that jumps to it, unless the probe is on a call. Only there
        // is the stack aligned. On aarch64 it always is, and no probe is on a call.
        let is_on_call = sample.as_ref().and_then(|(_, sample)| sample.user.as_ref()).is_some_and(|user| {
            let range = process.program.mappings.space.find(ProcessAddress(user.registers.ip()));
            cfg!(target_arch = "x86_64")
                && user.registers.sp().is_multiple_of(16)
                && range.is_some_and(|it| is_hooked_library(&it.mmap.mapping))
        });
        frames.pop_if(|leaf| !is_on_call && leaf.stop() == Stop::Root);
        frames.push(*self.leaf.get_or_insert_with(|| {
            sampler
                .shared
                .updates
                .define(Location::Known(Frame::plain(FrameKind::Native, Hook::Create.symbol())))
        }));
        process.refresh_identity(creator, &mut sampler.shared);
        let creator = process.threads.owner(creator, &process.summary);
        if let Some(thread) = process.threads.get_mut(child) {
            thread.stored.argument = Some(call.argument);
            sampler.shared.updates.push(Update::Creation(Creation { thread: thread.key, creator, frames }));
        }
    }

    /// Forgets the calls that have failed.
    pub fn tidy(&mut self, now: Monotonic) {
        self.samples.retain(|_, (time, _)| now - *time < LONGEST_CALL);
    }
}

/// Records that thread `tid` gave `pthread_setspecific` this key and value.
pub fn note_stored(process: &mut Process, tid: Tid, key: u64, value: u64, shared: &mut Shared) {
    let Some(thread) = process.threads.get_mut(tid) else { return };
    if thread.stored.note(key, value, thread.identity.vm_thread, &mut process.program.thread_key)
        && value != 0
    {
        process.refresh_identity(tid, shared);
    }
}
