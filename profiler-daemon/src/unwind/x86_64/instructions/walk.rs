//! Follows every path of the control flow from one place, those with the fewest guesses first.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashMap;
use iced_x86::{Code as Opcode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, Register as X86};

use super::callee::{self, Outcome};
use super::machine::{Machine, Value, general};
use super::path::Path;
use super::reader::{InstructionReader, is_call, is_padding, is_trap};
use super::{Call, Code, indirect};
use crate::unwind::arch::{CALLEE_SAVED, Register};

/// The instructions that all the walks of one analysis may execute between them.
const FUEL: u32 = 100_000;
/// The paths that may wait in one walk, at about two kilobytes each at most.
const MAX_WAITING: usize = 2048;

/// What the walks for one address share.
pub(super) struct Analysis<'a> {
    pub code: Code<'a>,
    pub callees: RefCell<HashMap<u64, Outcome>>,
    fuel: Cell<u32>,
}

impl<'a> Analysis<'a> {
    pub fn new(code: &Code<'a>) -> Self {
        Self { code: *code, callees: RefCell::default(), fuel: Cell::new(FUEL) }
    }

    /// Takes `amount` from the budget, or says that too little is left.
    pub fn spend(&self, amount: u32) -> bool {
        let left = self.fuel.get().checked_sub(amount);
        self.fuel.set(left.unwrap_or(0));
        left.is_some()
    }
}

/// What a path has come to.
pub(super) enum PathEvent<'a> {
    /// It is about to execute this.
    Instruction(&'a Instruction),
    /// It returns, with the return address on top of the stack.
    Return,
    /// It jumps to unseen code, with the return address on top of the stack.
    TailCall,
    /// It goes where we cannot follow.
    Lost,
}

/// Why a walk ended.
pub(super) enum SearchEnd<T> {
    Found(T),
    /// Every path was followed to its end.
    Exhausted,
    OverBudget,
}

impl<T> SearchEnd<T> {
    pub fn found(self) -> Option<T> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }
}

/// How far a walk goes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The most instructions to execute.
    pub steps: u32,
    /// Whether to look into callees, or to take every call's return as a guess.
    pub examine_callees: bool,
}

/// Shows `visit` everything on the paths from `start`, until it gives a result.
pub(super) fn walk<T>(
    analysis: &Analysis<'_>,
    start: Path,
    limits: Limits,
    mut visit: impl FnMut(&Path, PathEvent<'_>) -> Option<T>,
) -> SearchEnd<T> {
    let mut walk = PathSearch {
        analysis,
        limits,
        reader: InstructionReader::new(&analysis.code),
        info: InstructionInfoFactory::new(),
        waiting: BTreeMap::new(),
        waiting_count: 0,
        seen: HashMap::new(),
        cut_short: false,
    };
    walk.postpone(start);
    while let Some(path) = walk.next_path() {
        if let Some(found) = walk.follow(path, &mut visit) {
            return SearchEnd::Found(found);
        }
    }
    if walk.cut_short { SearchEnd::OverBudget } else { SearchEnd::Exhausted }
}

struct PathSearch<'a, 'code> {
    analysis: &'a Analysis<'code>,
    limits: Limits,
    reader: InstructionReader<'code>,
    info: InstructionInfoFactory,
    /// Paths by their cost.
    waiting: BTreeMap<u32, VecDeque<Path>>,
    waiting_count: usize,
    /// The stack pointer at the first visit to each address, until a second visit with another.
    seen: HashMap<u64, Option<Value>>,
    cut_short: bool,
}

impl PathSearch<'_, '_> {
    fn postpone(&mut self, path: Path) {
        if self.waiting_count == MAX_WAITING {
            self.cut_short = true;
            return;
        }
        self.waiting_count += 1;
        self.waiting.entry(path.cost()).or_default().push_back(path);
    }

    fn next_path(&mut self) -> Option<Path> {
        while self.limits.steps > 0 {
            let mut cheapest = self.waiting.first_entry()?;
            let Some(mut path) = cheapest.get_mut().pop_front() else {
                cheapest.remove();
                continue;
            };
            self.waiting_count -= 1;
            let Some(call) = path.pending_call.take() else { return Some(path) };
            if self.come_back(&mut path, call) {
                self.postpone(path);
            }
        }
        self.cut_short = true;
        None
    }

    /// Judges whether a path goes on after a call.
    fn come_back(&mut self, path: &mut Path, call: Call) -> bool {
        const MAX_PADDING: usize = 16;
        let code = &self.analysis.code;
        let outcome = match call {
            Call::Direct(target) if self.limits.examine_callees => callee::outcome(self.analysis, target),
            _ => Outcome::Unknown,
        };
        let mut padded = false;
        for instruction in self.reader.run(path.address).take(MAX_PADDING) {
            if code.starts_function(instruction.ip()) {
                return false;
            }
            if !is_padding(&instruction) {
                // The same call again is another block's call of `abort`, far more often than a repetition.
                let repeats = self.limits.examine_callees
                    && outcome == Outcome::Unknown
                    && instruction.is_call_near()
                    && call == Call::Direct(instruction.near_branch_target());
                if repeats || (padded && begins_prologue(&instruction)) {
                    return false;
                }
                break;
            }
            // A lone `nop` is unoptimized code's mark for the end of a statement.
            padded |= instruction.len() > 1;
        }

        path.guesses += u32::from(outcome == Outcome::Unknown) + u32::from(padded);
        outcome != Outcome::Never && path.pass_call(outcome)
    }

    /// Allows a second visit with another stack pointer, since the first may have come by a wrong guess.
    fn is_new(&mut self, path: &Path) -> bool {
        let stack = path.machine.get(Register::SP);
        let mut new = true;
        self.seen
            .entry(path.address)
            .and_modify(|first| new = first.take_if(|first| *first != stack).is_some())
            .or_insert(Some(stack));
        new
    }

    /// Runs a path until it ends or has to wait.
    fn follow<T>(
        &mut self,
        mut path: Path,
        visit: &mut impl FnMut(&Path, PathEvent<'_>) -> Option<T>,
    ) -> Option<T> {
        let mut comparison = None;
        while self.is_new(&path) {
            if self.limits.steps == 0 || !self.analysis.spend(1) {
                self.limits.steps = 0;
                return None;
            }
            self.limits.steps -= 1;
            let Some(instruction) = self.reader.at(path.address) else {
                return visit(&path, PathEvent::Lost);
            };
            if let Some(found) = visit(&path, PathEvent::Instruction(&instruction)) {
                return Some(found);
            }
            path.address = instruction.next_ip();
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                _ if is_trap(&instruction) => return None,
                _ if is_call(&instruction) => {
                    let call = if instruction.is_call_near() { Call::Direct(target) } else { Call::Indirect };
                    self.postpone(path.awaiting(call));
                    return None;
                }
                FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => {
                    return visit(&path, PathEvent::Return);
                }
                FlowControl::Return => return visit(&path, PathEvent::Lost),
                FlowControl::UnconditionalBranch => path.take(&instruction),
                FlowControl::ConditionalBranch => self.branch(&mut path, &instruction, comparison.take()),
                FlowControl::IndirectBranch => {
                    let event = self.jump_indirectly(&mut path, &instruction)?;
                    return visit(&path, event);
                }
                _ => {
                    if instruction.rflags_modified() != 0 {
                        comparison = Some(instruction).filter(|set| set.mnemonic() == Mnemonic::Cmp);
                    }
                    self.execute(&mut path, &instruction);
                }
            }
        }
        None
    }

    fn execute(&mut self, path: &mut Path, instruction: &Instruction) {
        let stack = path.machine.get(Register::SP);
        path.machine.step(instruction, &mut self.info);
        if path.machine.get(Register::SP) != stack {
            path.in_epilogue = instruction.code() == Opcode::Leaveq
                || (instruction.code() == Opcode::Pop_r64 && is_callee_saved(instruction.op0_register()));
        }
    }

    /// Lets `path` fall through, and puts off the path that takes the branch.
    fn branch(&mut self, path: &mut Path, branch: &Instruction, comparison: Option<Instruction>) {
        path.table_length = None;
        let mut taken = path.clone();
        taken.take(branch);
        if let Some(comparison) = comparison {
            let limit = comparison.try_immediate(1).ok().and_then(|limit| usize::try_from(limit).ok());
            match branch.mnemonic() {
                Mnemonic::Ja => path.table_length = limit.map(|last| last.saturating_add(1)),
                Mnemonic::Jbe => taken.table_length = limit.map(|last| last.saturating_add(1)),
                Mnemonic::Jae => path.table_length = limit,
                Mnemonic::Jb => taken.table_length = limit,
                Mnemonic::Jne => finish_probing(&mut path.machine, &comparison),
                Mnemonic::Je => finish_probing(&mut taken.machine, &comparison),
                _ => {}
            }
        }
        self.postpone(taken);
    }

    /// Puts off the targets of a jump table, or says how else the path ends.
    fn jump_indirectly(&mut self, path: &mut Path, jump: &Instruction) -> Option<PathEvent<'static>> {
        let code = &self.analysis.code;
        if jump.is_ip_rel_memory_operand() {
            if indirect::enters_resolver(code, jump) {
                path.machine.set(Register::SP, path.machine.get(Register::SP).plus(16));
            }
            return Some(PathEvent::TailCall);
        }
        let length = path.table_length.take();
        let mut targets = indirect::targets(code, path.machine.operand(jump, 0), length);
        targets.dedup();
        if !targets.is_empty() && self.analysis.spend(targets.len() as u32) {
            for target in targets {
                self.postpone(path.to(target));
            }
            // The rest of a table of unknown length is out of sight.
            return length.is_none().then_some(PathEvent::Lost);
        }
        // A tail call through a structure's member cannot use a register that was restored for the caller.
        let through_member = jump.memory_base() != X86::None
            && jump.memory_base() != X86::RSP
            && jump.memory_index() == X86::None
            && !is_callee_saved(jump.memory_base());
        path.guesses += 1;
        Some(if path.in_epilogue || through_member { PathEvent::TailCall } else { PathEvent::Lost })
    }
}

fn begins_prologue(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Endbr64
        || (instruction.code() == Opcode::Push_r64 && is_callee_saved(instruction.op0_register()))
}

fn is_callee_saved(register: X86) -> bool {
    general(register).is_some_and(|register| CALLEE_SAVED.contains(&register))
}

/// A stack probe loops until `rsp` equals another register, which then says where the stack is.
fn finish_probing(machine: &mut Machine, comparison: &Instruction) {
    match (comparison.op0_register(), comparison.op1_register()) {
        (X86::RSP, other) if other != X86::None => machine.set(Register::SP, machine.operand(comparison, 1)),
        (other, X86::RSP) if other != X86::None => machine.set(Register::SP, machine.operand(comparison, 0)),
        _ => {}
    }
}
