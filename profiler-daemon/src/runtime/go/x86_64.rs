//! Reads the few functions of Go's runtime whose instructions tell what its tables do not.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register as Reg};
use profiler_common::runtime::go::GoLayout;
use profiler_common::runtime::go::fixed::{G_M, G_SAVED_SP};

use super::binary::BuildLayout;
use super::pclntab::FuncInfo;
use super::stack_pointer::{Pointer, SpState};
use crate::address::ElfAddress;
use crate::unwind::arch::{CALLEE_SAVED, Register};
use crate::unwind::rule::Rule;
use crate::unwind::{Code, Position};
use crate::unwind::{Offsets, Saved};

/// The unit of addresses in the tables.
pub const PC_QUANTUM: u64 = 1;
/// Whether `runtime.clone` leaves the stack pointer to the kernel.
pub const IS_CLONE_PLAIN: bool = false;
/// The register in which Go's code has the current `g`, if thread-local storage may lack it.
pub const G_REGISTER: Option<Register> = None;

/// The runtime's functions that change stacks are all shorter.
const MAX_BYTES: usize = 4096;
/// The registers in which they keep the old stack pointer.
const COPIES: [(Reg, Register); 3] =
    [(Reg::R12, Register::R12), (Reg::RBX, Register::BX), (Reg::RDX, Register::DX)];

/// Like [`SpState`], with any register for the copy.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    pointer: Pointer,
    copy: Option<Reg>,
    slot: Option<u16>,
}

impl Progress {
    fn state(self) -> SpState {
        let copy = COPIES
            .into_iter()
            .find(|(register, _)| Some(*register) == self.copy)
            .map(|(_, register)| register);
        SpState { pointer: self.pointer, copy, slot: self.slot }
    }

    fn apply(&mut self, instruction: &Instruction, is_stated: impl FnOnce() -> bool) {
        let (target, source) = (instruction.op0_register().full_register(), instruction.op1_register());
        let is_move = instruction.mnemonic() == Mnemonic::Mov;
        match instruction.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => {}
            Mnemonic::Call => self.copy = self.copy.filter(|&copy| copy != Reg::RDX),
            _ if target == Reg::RSP => {
                self.slot = None;
                self.pointer = match self.pointer {
                    Pointer::Own if is_move => Pointer::Foreign,
                    Pointer::Own if !is_stated() => Pointer::Aligned,
                    _ if is_move => Pointer::Own,
                    same => same,
                };
            }
            Mnemonic::Mov if source == Reg::RSP && target != Reg::None && self.pointer == Pointer::Own => {
                self.copy = Some(target);
            }
            Mnemonic::Mov if Some(source) == self.copy && instruction.memory_base() == Reg::RSP => {
                self.slot = instruction.memory_displacement64().try_into().ok();
            }
            _ => self.copy = self.copy.filter(|&copy| copy != target),
        }
    }
}

fn decode(code: &[u8], entry: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, &code[..code.len().min(MAX_BYTES)], entry, DecoderOptions::NONE).into_iter()
}

/// The state before the instruction at `address`, in the function whose `code` is at `entry`.
pub fn state_at(
    code: &[u8],
    entry: u64,
    address: u64,
    frame_size: impl Fn(u64) -> Option<i32>,
) -> Option<SpState> {
    let (mut state, mut jumps) = (Some(Progress::default()), Vec::<(u64, Progress)>::new());
    for instruction in decode(code, entry) {
        let ip = instruction.ip();
        state = state.or_else(|| Some(jumps.iter().find(|(target, _)| *target == ip)?.1));
        if ip >= address {
            return state.filter(|_| ip == address).map(Progress::state);
        }
        let Some(now) = &mut state else { continue };
        now.apply(&instruction, || frame_size(ip) != frame_size(instruction.next_ip()));
        let flow = instruction.flow_control();
        if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
            jumps.push((instruction.near_branch_target(), *now));
        }
        if matches!(
            flow,
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
        ) {
            state = None;
        }
    }
    None
}

/// The offsets that the code of `systemstack` and of `nanotime1` uses. None unless it also uses those that are
/// taken to be the same in every release. `function` finds one by its name, and by whether it writes the stack pointer.
pub fn layout<'a>(function: impl Fn(&str, bool) -> Option<Code<'a>>) -> Option<BuildLayout> {
    let Code { bytes: system_stack, address: entry, .. } = function("runtime.systemstack", true)?;
    let nanotime = function("runtime.nanotime1", true)?.bytes;
    let loads = |offset| {
        let is_load = |it: &Instruction| it.mnemonic() == Mnemonic::Mov && it.op1_kind() == OpKind::Memory;
        decode(system_stack, 0).filter(is_load).any(|it| it.memory_displacement64() == offset)
    };
    if !loads(G_M) || !loads(G_SAVED_SP) {
        return None;
    }
    // `nanotime1` has the `m` in RBX. It saves `vdsoSP` in RDX, and compares `curg` with the current `g`.
    let field = |mnemonic, register| {
        let is_it = |it: &Instruction| {
            (it.mnemonic(), it.op0_register(), it.memory_base()) == (mnemonic, register, Reg::RBX)
        };
        Some(decode(nanotime, 0).find(is_it)?.memory_displacement64()).filter(|&offset| offset < 4096)
    };
    let (g_slot, g_slot_at) = g_slot(system_stack, entry)?;
    let (m_goroutine, m_vdso_sp) = (field(Mnemonic::Cmp, Reg::R14)?, field(Mnemonic::Mov, Reg::RDX)?);
    Some(BuildLayout {
        offsets: GoLayout { g_slot, m_goroutine: m_goroutine as u32, g_saved_link: 0, m_vdso_sp },
        g_slot_at,
    })
}

/// The offset of `g` from the thread pointer, and the place of a word that is to be added to it.
fn g_slot(code: &[u8], entry: u64) -> Option<(u64, Option<ElfAddress>)> {
    let mut previous = Instruction::default();
    for instruction in decode(code, entry) {
        if instruction.segment_prefix() == Reg::FS {
            let offset = instruction.memory_displacement64();
            return match instruction.memory_base() {
                Reg::None => Some((offset, None)),
                base if previous.op0_register() != base => None,
                _ if previous.op1_kind() == OpKind::Immediate32to64 => {
                    Some((offset.wrapping_add_signed(previous.immediate32to64()), None))
                }
                _ if previous.mnemonic() == Mnemonic::Mov && previous.is_ip_rel_memory_operand() => {
                    Some((offset, Some(ElfAddress(previous.ip_rel_memory_address()))))
                }
                _ => None,
            };
        }
        previous = instruction;
    }
    None
}

/// Go's functions preserve no register, but for the one through which C calls them.
pub fn rule(
    function: &FuncInfo<'_>,
    frame_bytes: i32,
    _: &Code<'_>,
    _: u64,
    position: Position,
    _: impl Fn(u64) -> Option<i32>,
) -> Rule {
    let mut saved = [Saved::Lost; CALLEE_SAVED.len()];
    if function.name == b"crosscall2" && position == Position::AfterCall {
        // Three arguments are at the stack pointer, and the registers above them.
        let at = |offset: i32| (offset - frame_bytes).try_into().map_or(Saved::Lost, Saved::At);
        saved = [at(24), Saved::At(-16), at(32), at(40), at(48), at(56)];
    }
    Rule::Cfi(Offsets { base: Register::SP, offset: frame_bytes, saved })
}
