//! Follows a thread between its system stack and that of the task which it runs, such as a goroutine.

use std::ops::ControlFlow;

use profiler_common::saved;

use super::arch::Register;
use super::{Cursor, Position, Registers, UserState};
use crate::model::Stop;

/// With a link register, such a runtime keeps the return address at the bottom of each frame. It and the padding take
/// this much, before anything else that a frame holds.
const LINK_BYTES: u64 = if Register::LINK.is_some() { 16 } else { 0 };

/// What is special about a frame of such a runtime.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Switch {
    /// It is the first of a task or a thread, or the task that called it has given up the thread.
    Top,
    /// A signal handler made it look as if the interrupted instruction had called it.
    Injected,
    /// It may have given the thread to another task.
    Scheduler,
    /// It makes a thread, which starts in it with the stack pointer that was its second argument.
    Spawn,
    /// It has moved the stack pointer, and keeps the old one in this register.
    Register(Register),
    /// It has moved the stack pointer, and keeps the old one at this distance above the new one.
    Slot(u16),
    /// It runs on the system stack, and its frame is where the task left its own.
    ToTask,
    /// It runs on the system stack, and has no frame: the task will go on in its caller.
    Growth,
    /// It runs on the task's stack, and was called by C on the system stack.
    ToSystem,
    /// It has moved the stack pointer, and nothing tells from where.
    Lost,
}

/// Where each of the two stacks continues, as of the frame that a walk has reached. Each value is used once.
pub(super) struct SavedStacks {
    /// The task's stack pointer and instruction pointer.
    task: Option<(u64, u64)>,
    system: Option<u64>,
    is_scheduling: bool,
}

impl SavedStacks {
    pub fn new(sample: &UserState) -> Self {
        let word = |index: usize| Some(sample.peeked[index]).filter(|&it| sample.has_two_stacks && it != 0);
        Self {
            task: word(saved::TASK_SP).zip(word(saved::TASK_PC)),
            system: word(saved::SYSTEM_SP),
            is_scheduling: false,
        }
    }

    /// Moves `cursor` out of a frame of `frame_bytes`, its return address included, unless it has no caller.
    #[inline(never)]
    pub fn leave(
        &mut self,
        switch: Switch,
        frame_bytes: u32,
        cursor: &mut Cursor,
        sample: &UserState,
    ) -> Result<ControlFlow<()>, Stop> {
        let (sp, stack) = (cursor.registers.sp(), &sample.stack);
        let above = |sp: u64| {
            let caller_sp = sp.wrapping_add(frame_bytes.into());
            let ip = match Register::LINK {
                None => stack.read(caller_sp.wrapping_sub(8))?,
                Some(_) if frame_bytes == 0 => cursor.registers.link().ok_or(Stop::NoRule)?,
                Some(_) => stack.read(sp)?,
            };
            Ok::<_, Stop>((caller_sp, ip))
        };
        self.is_scheduling |= switch == Switch::Scheduler;
        let (caller_sp, ip) = match switch {
            Switch::Top => return Ok(ControlFlow::Break(())),
            Switch::Growth if self.is_scheduling => return Ok(ControlFlow::Break(())),
            Switch::Spawn if cursor.registers.get(Register::SECOND_ARGUMENT) == Some(sp) => {
                return Ok(ControlFlow::Break(()));
            }
            Switch::Lost => return Err(Stop::NoRule),
            Switch::Injected | Switch::Scheduler | Switch::Spawn => above(sp)?,
            Switch::Register(register) => above(cursor.registers.get(register).ok_or(Stop::NoRule)?)?,
            Switch::Slot(offset) => above(stack.read(sp.wrapping_add(offset.into()))?)?,
            Switch::ToTask => above(self.task.take().ok_or(Stop::NoRule)?.0)?,
            Switch::Growth => self.task.take().ok_or(Stop::NoRule)?,
            Switch::ToSystem => {
                // It has a frame on each stack, and keeps in them what it has overwritten.
                let system_sp = self.system.ok_or(Stop::NoRule)?;
                (self.task, self.system) =
                    (above(sp).ok(), stack.read(system_sp.wrapping_add(LINK_BYTES)).ok());
                above(system_sp)?
            }
        };
        // Such a runtime's functions preserve no register.
        cursor.registers = Registers::default();
        cursor.registers.return_to(ip, caller_sp);
        match (Register::LINK, switch) {
            // The handler has pushed the link register, in order to overwrite it.
            (Some(link), Switch::Injected) => {
                cursor.registers.return_to(ip, caller_sp.wrapping_add(LINK_BYTES));
                cursor.registers.set(link, stack.read(caller_sp).ok());
            }
            (Some(link), Switch::Growth) => cursor.registers.set(link, Some(sample.peeked[saved::TASK_LINK])),
            _ => {}
        }
        cursor.position =
            if switch == Switch::Injected { Position::Interrupted } else { Position::AfterCall };
        Ok(ControlFlow::Continue(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_thread_has_no_caller_whatever_lies_above_its_stack() {
        let mut sample = UserState::default();
        sample.stack.add(0x1000, &0x40_1234_u64.to_le_bytes());
        let caller = |new_stack: u64| {
            let mut cursor = Cursor { registers: Registers::default(), position: Position::Interrupted };
            cursor.registers.return_to(0x40_0000, 0x1000);
            cursor.registers.set(Register::SECOND_ARGUMENT, Some(new_stack));
            let flow = SavedStacks::new(&sample).leave(Switch::Spawn, 8, &mut cursor, &sample);
            flow.map(|flow| flow.is_continue().then(|| cursor.registers.ip()))
        };
        assert_eq!([caller(0x1000), caller(0x9000)], [Ok(None), Ok(Some(0x40_1234))]);
    }
}
