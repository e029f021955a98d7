//! Decodes the records of the BPF ring.

use std::collections::HashMap;
use std::ops::Range;

use profiler_common::{
    Exec, Exit, Fork, Header, LabelText, PAGE, Sample, Skipped, StackPage, Stored, WaitingThread, flag, kind,
};

use super::OffCpuEvent;
use super::attachments::Unfinished;
use super::event::{CreateCall, Event, EventKind, Invocation, Origin, RawSample};
use super::file_keys::FileKeys;
use super::return_probes::ReturnProbes;
use crate::model::{Pid, Tid, Uid};
use crate::time::Monotonic;
use crate::trace::{Loss, Trigger};
use crate::unwind::{Buffers, Stack, TopSource, UserState, arch};

/// Turns records into events.
#[derive(Default)]
pub struct Decoder {
    /// Stacks that wait for the sample that they belong to, by its thread and time.
    early: HashMap<(u32, u64), Stack>,
    /// Labels that do the same, with their time, by thread.
    labels: HashMap<u32, (u64, Box<[u8]>)>,
    return_probes: ReturnProbes,
    pub unfinished: Unfinished,
    pub file_keys: FileKeys,
    pub buffers: Buffers,
    /// The periods that the kernel has skipped, until they are taken.
    pub skipped: Vec<Loss>,
    /// The kernel's entry points of interrupts.
    pub interrupt_entries: Range<u64>,
}

fn view<T: bytemuck::Pod>(record: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(record.get(..size_of::<T>())?).ok()
}

fn invocation(record: &[u8]) -> Option<Invocation> {
    let &Exec { argument_bytes, text_bytes, .. } =
        view::<Exec>(record).filter(|it| it.argument_bytes != 0)?;
    let text = record[size_of::<Exec>()..].get(..text_bytes as usize)?;
    let (arguments, environment) = text.split_at_checked(argument_bytes as usize)?;
    Some(Invocation { arguments: arguments.into(), environment: environment.into() })
}

impl Decoder {
    /// The event that `record` completes, if any.
    pub fn decode(&mut self, record: &[u8]) -> Option<Event> {
        if *view::<u32>(record)? == kind::SKIPPED {
            let &Skipped { time, period, samples, .. } = view(record)?;
            self.skipped.push(Loss {
                time: Monotonic(time),
                trigger: Trigger::Clock { period },
                samples: samples.into(),
            });
            return None;
        }
        if *view::<u32>(record)? == kind::MAPPED_CODE {
            self.file_keys.add(view(record)?);
            return None;
        }
        let header: &Header = view(record)?;
        if header.kind == kind::STACK_PAGE {
            self.add_page(view(record)?);
            return None;
        }
        if header.kind == kind::LABELS {
            self.add_labels(view(record)?);
            return None;
        }
        if header.kind == kind::PROBED_RETURNS {
            self.return_probes.add(view(record)?);
            return None;
        }
        if header.kind == kind::FRAME_PART {
            return self.unfinished.add(view(record)?);
        }
        let origin = Origin {
            process_start: Monotonic(header.process_start),
            comm: header.comm,
            thread_name: header.thread_name,
            kernel_thread: header.flags & flag::KERNEL_THREAD != 0,
            user: (header.flags & flag::USER_UNKNOWN == 0).then_some(Uid(header.user)),
            cgroups: header.cgroups,
            patience: header.patience,
        };
        let kind = match header.kind {
            kind::SAMPLE => EventKind::Sample(origin, Box::new(self.sample(record)?)),
            kind::CREATING => EventKind::Creating(origin, Box::new(self.sample(record)?)),
            kind::FORK => match *view(record)? {
                Fork { call_time: 0, parent_pid, parent_start, .. } => EventKind::Fork {
                    origin,
                    parent_pid: Pid(parent_pid),
                    parent_start: Monotonic(parent_start),
                },
                Fork { call_time, parent_tid, argument, .. } => EventKind::Created(
                    origin,
                    CreateCall { creator: Tid(parent_tid), time: Monotonic(call_time), argument },
                ),
            },
            kind::STORED => {
                let &Stored { key, value, .. } = view(record)?;
                EventKind::Stored { origin, key, value }
            }
            kind::EXEC => EventKind::Exec(origin, invocation(record)),
            kind::EXIT => EventKind::Exit {
                origin,
                cpu_time: view::<Exit>(record)?.cpu_time,
                last_thread: header.flags & flag::LAST_THREAD != 0,
            },
            kind::FREED => EventKind::Freed { origin, cpu_time: view::<Exit>(record)?.cpu_time },
            kind::SWITCH_OUT => {
                EventKind::OffCpu(origin, Box::new(OffCpuEvent::SwitchOut(self.sample(record)?)))
            }
            kind::WAITING_THREAD => {
                let &WaitingThread { ref sample, index, since, stack_bytes } = view(record)?;
                let start = sample.facts.stack_address;
                let (sample, stack) = (self.sample(record)?, start..start.saturating_add(stack_bytes));
                EventKind::OffCpu(
                    origin,
                    Box::new(OffCpuEvent::WaitingThread { sample, stack, index, since: Monotonic(since) }),
                )
            }
            kind::TIMES_READING => {
                EventKind::OffCpu(origin, Box::new(OffCpuEvent::TimesReading(*view(record)?)))
            }
            _ => return None,
        };
        let (pid, tid) = (Pid(header.pid), Tid(header.tid));
        self.unfinished.hold(Event { time: Monotonic(header.time), pid, tid, kind })
    }

    fn sample(&mut self, record: &[u8]) -> Option<RawSample> {
        let Sample { facts, registers, kernel_depth, kernel_frames, .. } = view(record)?;
        let mut user = None;
        let has = |flag: u32| facts.header.flags & flag != 0;
        if !has(flag::KERNEL_ONLY) {
            let early =
                (!self.early.is_empty()).then(|| self.early.remove(&(facts.header.tid, facts.header.time)));
            let mut stack = early.flatten().unwrap_or_else(|| Stack::new(&self.buffers));
            stack.add(
                facts.stack_address,
                record.get(size_of::<Sample>()..)?.get(..facts.stack_bytes as usize)?,
            );
            let labels = (!self.labels.is_empty()).then(|| self.labels.remove(&facts.header.tid)).flatten();
            let (system_call, (registers, compat)) =
                (arch::system_call(registers), arch::user_registers(registers));
            let user = user.insert(UserState {
                registers,
                compat,
                system_call,
                stack,
                labels: labels.filter(|(time, _)| *time == facts.header.time).map(|(_, text)| text),
                initial_sp: facts.initial_sp,
                thread_pointer: facts.thread_pointer,
                peeked: facts.peeked,
                attachment: has(flag::INTERPRETED).then(Default::default),
                has_two_stacks: has(flag::TWO_STACKS),
                lacked_room: has(flag::NO_ROOM),
                top: match (has(flag::TOP_GUESSED), has(flag::TOP_LEARNED)) {
                    (_, true) => TopSource::Learned,
                    (true, _) => TopSource::Guessed,
                    _ => TopSource::Given,
                },
            });
            self.return_probes.undo(&facts.header, user);
        }
        let mut kernel_frames = kernel_frames.get(..*kernel_depth as usize).unwrap_or_default();
        if Pid(facts.header.pid) == Pid::INTERRUPTS {
            // Such a stack begins in the clock's own interrupt.
            let entry = kernel_frames.iter().position(|address| self.interrupt_entries.contains(address));
            kernel_frames = &kernel_frames[entry.map_or(0, |entry| entry + 1)..];
        }
        Some(RawSample {
            trigger: facts.trigger.into(),
            weight: facts.weight,
            cpu_time: facts.cpu_time,
            kernel_frames: kernel_frames.to_vec(),
            user,
        })
    }

    fn add_labels(&mut self, labels: &LabelText) {
        // A sample that is skipped leaves its labels behind.
        if self.labels.len() >= 256 {
            self.labels.retain(|_, (time, _)| *time + 1_000_000 > labels.time);
        }
        let text = labels.text.get(..labels.length as usize).unwrap_or_default();
        self.labels.insert(labels.tid, (labels.time, text.into()));
    }

    fn add_page(&mut self, page: &StackPage) {
        // A sample that found no room leaves its pages behind. No more than one stack per CPU is in use.
        if self.early.len() >= 16 {
            self.early.retain(|&(_, time), _| time + 10_000_000 > page.time);
        }
        let stack = self.early.entry((page.tid, page.time)).or_insert_with(|| Stack::new(&self.buffers));
        if page.error == 0 {
            stack.add(page.address, &page.bytes);
        } else {
            stack.add_missing(page.address, PAGE);
        }
    }
}
