//! Follows every path of the control flow from one place, those that pass the fewest calls first.

use std::cell::Cell;
use std::collections::VecDeque;

use hashbrown::HashSet;

use super::instruction_at;
use super::machine::{Machine, Value};
use crate::aarch64::{INSTRUCTION_BYTES, Instruction, Register};
use crate::unwind::Code;

/// The instructions that all the searches of one analysis may execute between them.
const FUEL: u32 = 100_000;
/// Those of one search.
const MAX_STEPS: u32 = 20_000;
/// The paths that may wait in one search, at about two kilobytes each at most.
const MAX_WAITING: usize = 2048;
/// Linkers' stubs and GCC's tail calls jump through these.
const VENEER_REGISTERS: [Register; 2] = [Register(16), Register(17)];
/// `stp x16, x30, [sp, #-16]!`, with which a PLT's header begins. The resolver pops the two.
const SAVE_FOR_RESOLVER: [u8; 4] = 0xa9bf_7bf0_u32.to_le_bytes();

/// What the searches for one address share.
pub(super) struct Analysis<'a> {
    pub code: Code<'a>,
    fuel: Cell<u32>,
}

/// One path through the code.
#[derive(Clone)]
pub(super) struct Path {
    pub address: u64,
    pub machine: Machine,
}

/// What a path has come to.
pub(super) enum PathEvent<'a> {
    /// It is about to execute this.
    Instruction(&'a Instruction),
    /// It leaves the function, whose caller will go on at this address.
    Exit(Value),
    /// It jumps through a register, perhaps to places that are not followed.
    Dispatch,
}

/// What a visitor makes of an event.
pub(super) enum Verdict<T> {
    Found(T),
    Continue,
    /// Drop this path.
    Abandon,
}

impl<'a> Analysis<'a> {
    pub fn new(code: &Code<'a>) -> Self {
        Self { code: *code, fuel: Cell::new(FUEL) }
    }

    /// Takes one step from the budget, or says that none is left.
    pub fn spend(&self) -> bool {
        self.fuel.replace(self.fuel.get().saturating_sub(1)) > 0
    }

    /// Shows `visit` everything on the paths from `start`, until it gives a result.
    pub fn search<T>(
        &self,
        start: Path,
        mut visit: impl FnMut(&Path, PathEvent<'_>) -> Verdict<T>,
    ) -> Option<T> {
        let mut search = Search { analysis: self, waiting: [start].into(), seen: HashSet::new(), steps: 0 };
        while let Some(path) = search.waiting.pop_front() {
            if let Verdict::Found(found) = search.follow(path, &mut visit) {
                return Some(found);
            }
        }
        None
    }
}

struct Search<'a, 'code> {
    analysis: &'a Analysis<'code>,
    waiting: VecDeque<Path>,
    /// An address, the stack pointer there, and whether x30 was lost. The first visit may have come by a wrong way.
    seen: HashSet<(u64, Value, bool)>,
    steps: u32,
}

impl Search<'_, '_> {
    fn is_new(&mut self, Path { address, machine }: &Path) -> bool {
        self.steps += 1;
        self.steps <= MAX_STEPS
            && self.analysis.spend()
            && self.seen.insert((
                *address,
                machine.get(Register::SP),
                machine.get(Register::LR) == Value::Unknown,
            ))
    }

    /// Runs a path until it ends or has to wait.
    fn follow<T>(
        &mut self,
        mut path: Path,
        visit: &mut impl FnMut(&Path, PathEvent<'_>) -> Verdict<T>,
    ) -> Verdict<T> {
        let (code, mut previous) = (&self.analysis.code, Instruction::Nop);
        while self.is_new(&path)
            && let Some(instruction) = instruction_at(code, path.address)
        {
            match visit(&path, PathEvent::Instruction(&instruction)) {
                Verdict::Continue => {}
                verdict => return verdict,
            }
            let has_room = self.waiting.len() < MAX_WAITING;
            path.machine.step(&instruction, code);
            path.address = path.address.wrapping_add(INSTRUCTION_BYTES);
            match instruction {
                Instruction::Jump(target) => path.address = target,
                Instruction::Branch { target, if_unequal } => {
                    if has_room {
                        self.waiting.push_front(Path { address: target, ..path.clone() });
                    }
                    // A stack probe loops until the stack pointer equals another register.
                    if let (Instruction::Compare(Register::SP, end), true) = (previous, if_unequal) {
                        path.machine.set(Register::SP, path.machine.get(end));
                    }
                }
                Instruction::Call(_) | Instruction::CallTo(_) => {
                    if has_room && !code.starts_function(path.address) {
                        self.waiting.push_back(path);
                    }
                    break;
                }
                Instruction::Return(register) => {
                    return visit(&path, PathEvent::Exit(path.machine.get(register)));
                }
                Instruction::JumpTo(register) => {
                    match (self.exit_by_jump(&mut path, register), path.machine.get(register)) {
                        (Some(return_address), _) => return visit(&path, PathEvent::Exit(return_address)),
                        (None, target) => match (visit(&path, PathEvent::Dispatch), target) {
                            (Verdict::Continue, Value::Case(first) | Value::Constant(first)) => {
                                path.address = first
                            }
                            (verdict, _) => return verdict,
                        },
                    }
                }
                Instruction::Trap => break,
                _ => {}
            }
            previous = instruction;
        }
        Verdict::Abandon
    }

    /// The return address, if the jump through `register` that `path` has just passed leaves the function.
    fn exit_by_jump(&self, path: &mut Path, register: Register) -> Option<Value> {
        let (code, machine) = (&self.analysis.code, &mut path.machine);
        let (link, stack) = (machine.get(Register::LR), machine.get(Register::SP));
        if code.bytes_from(path.address.wrapping_sub(5 * INSTRUCTION_BYTES)).starts_with(&SAVE_FOR_RESOLVER) {
            machine.set(Register::SP, stack.plus(16));
        }
        // An epilogue has reloaded x30, and released its slot.
        let is_unwound = matches!((link, stack), (Value::Loaded(slot), Value::At(top))
            if slot.base == top.base && slot.offset < top.offset);
        let is_switch =
            matches!(machine.get(register), Value::Case(_)) || self.follows_sum(path.address, register);
        let is_tail_call =
            is_unwound || register == Register::LR || (VENEER_REGISTERS.contains(&register) && !is_switch);
        is_tail_call.then_some(link)
    }

    /// Whether the jump that ends at `address` goes to a sum of two registers, as that of a `switch` does.
    fn follows_sum(&self, address: u64, register: Register) -> bool {
        let before = instruction_at(&self.analysis.code, address.wrapping_sub(2 * INSTRUCTION_BYTES));
        matches!(before, Some(Instruction::Combine { to, .. }) if to == register)
    }
}
