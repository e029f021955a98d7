//! Decodes the records of the BPF ring.

use std::collections::HashMap;

use profiler_common::{Exit, Fork, Header, PAGE, Sample, UserRegisters, flag, kind};

use super::event::{Event, EventKind, Origin, RawSample, UserState};
use crate::model::{Pid, Tid};
use crate::time::Monotonic;
use crate::unwind::{Registers, Stack};

/// The code segment of 32-bit user code.
const USER32_CS: u64 = 0x23;

/// Turns records into events.
#[derive(Default)]
pub struct Decoder {
    /// Stacks that wait for the sample that they belong to, by its thread and time.
    interrupted: HashMap<(u32, u64), Stack>,
}

fn view<T: bytemuck::Pod>(record: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(record.get(..size_of::<T>())?).ok()
}

impl Decoder {
    /// The event that `record` completes, if any.
    pub fn decode(&mut self, record: &[u8]) -> Option<Event> {
        let header: &Header = view(record)?;
        let origin = Origin {
            process_start: Monotonic(header.process_start),
            comm: header.comm,
            thread_name: header.thread_name,
            kernel_thread: header.flags & flag::KERNEL_THREAD != 0,
        };
        let kind = match header.kind {
            kind::SAMPLE => EventKind::Sample(origin, Box::new(self.sample(record)?)),
            kind::INTERRUPTED_STACK => {
                // A sample that found no room leaves its entry behind. No more than one per CPU is in use.
                if self.interrupted.len() >= 32 {
                    self.interrupted.retain(|&(_, time), _| time + 10_000_000 > header.time);
                }
                let mut stack = Stack::default();
                add_copy(&mut stack, record)?;
                self.interrupted.insert((header.tid, header.time), stack);
                return None;
            }
            kind::FORK => {
                let fork: &Fork = view(record)?;
                EventKind::Fork(origin, Pid(fork.parent_pid), Tid(fork.parent_tid))
            }
            kind::EXEC => EventKind::Exec(origin),
            kind::EXIT => EventKind::Exit {
                origin,
                cpu_time: view::<Exit>(record)?.cpu_time,
                last_thread: header.flags & flag::LAST_THREAD != 0,
            },
            kind::FREED => EventKind::Freed(origin, view::<Exit>(record)?.cpu_time),
            _ => return None,
        };
        Some(Event { time: Monotonic(header.time), pid: Pid(header.pid), tid: Tid(header.tid), kind })
    }

    fn sample(&mut self, record: &[u8]) -> Option<RawSample> {
        let Sample { facts, registers, kernel_depth, kernel_frames, .. } = view(record)?;
        let mut user = None;
        if facts.header.flags & flag::KERNEL_ONLY == 0 {
            let mut stack =
                self.interrupted.remove(&(facts.header.tid, facts.header.time)).unwrap_or_default();
            add_copy(&mut stack, record)?;
            user = Some(UserState {
                registers: in_dwarf_order(registers),
                // An interrupt or exception leaves -1 here.
                system_call: Some(registers.orig_ax).filter(|&number| number.cast_signed() >= 0),
                stack,
                initial_sp: facts.initial_sp,
                thread_pointer: facts.thread_pointer,
                flags: facts.header.flags,
                compat: registers.cs & 0xffff == USER32_CS,
            });
        }
        Some(RawSample {
            period: facts.period,
            weight: facts.weight,
            cpu_time: facts.cpu_time,
            kernel_frames: kernel_frames.get(..*kernel_depth as usize).unwrap_or_default().to_vec(),
            user,
        })
    }
}

fn add_copy(stack: &mut Stack, record: &[u8]) -> Option<()> {
    let Sample { facts, missing, .. } = view(record)?;
    let bytes = record.get(size_of::<Sample>()..)?.get(..facts.stack_bytes as usize)?;
    if facts.header.flags & flag::BY_PAGE == 0 {
        stack.add(facts.stack_address, bytes);
        return Some(());
    }
    let mut offset = 0;
    for run in missing.get(..bytes.len() / PAGE as usize)?.chunk_by(|a, b| a == b) {
        let length = run.len() * PAGE as usize;
        let address = facts.stack_address.wrapping_add(offset as u64);
        if run[0] == 0 {
            stack.add(address, &bytes[offset..offset + length]);
        } else {
            stack.add_missing(address, length as u64);
        }
        offset += length;
    }
    Some(())
}

fn in_dwarf_order(r: &UserRegisters) -> Registers {
    Registers::new([
        r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15,
        r.ip,
    ])
}
