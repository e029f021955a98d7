//! Reads the x86-64 code of CRuby's functions, and the frames of the code that its compilers generate.

use hashbrown::HashMap;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Operand,
};

use super::facts::{Mention, Path, Root};
use crate::address::ElfAddress;
use crate::unwind::arch::Register;
use crate::unwind::{Code, Cursor, Position, Registers, Stack};

/// A getter has fewer instructions.
const MAX_GETTER_INSTRUCTIONS: usize = 48;
/// YJIT's entry saves three registers, and a frame pointer twice if it is asked to keep one.
const MAX_ENTRY_WORDS: u64 = 5;
/// Around some calls, it saves the registers that hold its operands too.
const MAX_FRAME_WORDS: u64 = 24;
/// No VM stack is larger.
const MAX_VM_STACK_BYTES: u64 = 1 << 30;

/// What is known while a getter runs.
#[derive(Default)]
struct Machine {
    registers: HashMap<Operand, Path>,
    /// The local variables, by the register and the offset that they are reached with.
    locals: HashMap<(Operand, u64), Option<Path>>,
}

impl Machine {
    fn address(&self, it: &Instruction) -> Option<Path> {
        let mut address = Path::new(Root::Zero, it.memory_displacement64());
        for register in [it.memory_base(), it.memory_index()] {
            if ![Operand::None, Operand::RIP].contains(&register) {
                address = self.registers.get(&register)?.clone().sum(address)?;
            }
        }
        let address = Some(address).filter(|_| it.memory_index_scale() == 1)?;
        if it.memory_segment() == Operand::FS { address.in_thread() } else { Some(address) }
    }

    /// The value of the second operand.
    fn source(&self, it: &Instruction) -> Option<Path> {
        match it.op1_kind() {
            OpKind::Register => self.registers.get(&it.op1_register()).cloned(),
            OpKind::Memory => match self.address(it)? {
                // A control block begins with its own address.
                address if address == Path::new(Root::Thread(None), 0) => Some(address),
                Path { root: Root::Stack, offsets } => {
                    self.locals.get(&(it.memory_base(), offsets[0]))?.clone()
                }
                address => Some(address.load()),
            },
            _ => Some(Path::new(Root::Zero, it.try_immediate(1).ok()?)),
        }
    }

    /// The only calls that a getter makes are those that find thread-local storage.
    fn call_result(&self, it: &Instruction) -> Option<Path> {
        let address = |register| Some(ElfAddress(self.registers.get(&register)?.constant()?));
        Some(match it.memory_base() {
            Operand::RAX => Path::new(Root::Descriptor(address(Operand::RAX)?), 0),
            _ => Path::new(Root::TlsBlock(address(Operand::RDI)?), 0),
        })
    }

    fn run(&mut self, it: &Instruction, factory: &mut InstructionInfoFactory) {
        let (target, value) = match it.mnemonic() {
            Mnemonic::Call => (Operand::RAX, self.call_result(it)),
            Mnemonic::Mov if it.op0_kind() == OpKind::Memory => {
                self.locals.insert((it.memory_base(), it.memory_displacement64()), self.source(it));
                return;
            }
            Mnemonic::Mov => (it.op0_register(), self.source(it)),
            Mnemonic::Lea => (it.op0_register(), self.address(it)),
            Mnemonic::Add => {
                let first = self.registers.get(&it.op0_register()).cloned();
                (it.op0_register(), first.zip(self.source(it)).and_then(|(first, second)| first.sum(second)))
            }
            _ => (Operand::None, None),
        };
        for used in factory.info(it).used_registers() {
            if ![OpAccess::Read, OpAccess::CondRead].contains(&used.access()) {
                self.registers.remove(&used.register().full_register());
            }
        }
        self.registers.remove(&target);
        self.registers.extend(value.filter(|_| target.is_gpr64()).map(|value| (target, value)));
        self.registers.insert(Operand::RSP, Path::new(Root::Stack, 0));
    }
}

/// What the function at `entry` in `code` returns if it takes no conditional jump, which in a getter are for errors.
pub fn returned_value(code: &Code<'_>, entry: ElfAddress) -> Option<Path> {
    let (mut machine, mut factory) = (Machine::default(), InstructionInfoFactory::new());
    machine.registers.insert(Operand::RDI, Path::new(Root::Argument, 0));
    for it in decode(code.bytes_from(entry.0), entry).take(MAX_GETTER_INSTRUCTIONS) {
        match it.flow_control() {
            FlowControl::Return => return machine.registers.remove(&Operand::RAX),
            FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Exception => break,
            _ => machine.run(&it, &mut factory),
        }
    }
    None
}

fn decode(code: &[u8], address: ElfAddress) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address.0, DecoderOptions::NONE).into_iter()
}

/// What the instructions in `code`, which is at `address`, have in them.
pub fn mentions(code: &[u8], address: ElfAddress) -> impl Iterator<Item = Mention> {
    decode(code, address).flat_map(|it| {
        let is_fixed = it.is_ip_rel_memory_operand();
        (0..it.op_count()).filter_map(move |operand| match (it.flow_control(), it.op_kind(operand)) {
            (FlowControl::Call | FlowControl::UnconditionalBranch, _) => {
                Some(Mention::Callee(ElfAddress(it.near_branch_target())))
            }
            (FlowControl::IndirectCall, _) if !is_fixed => {
                Some(Mention::ReturnFromPointer(ElfAddress(it.next_ip())))
            }
            (_, OpKind::Memory) if is_fixed => {
                Some(Mention::Variable(ElfAddress(it.memory_displacement64())))
            }
            (_, OpKind::Memory) => Some(Mention::Number(it.memory_displacement64())),
            _ => it.try_immediate(operand).ok().map(Mention::Number),
        })
    })
}

/// The registers of the caller, if the frame at `cursor` is one of YJIT's. `is_entry` tells the addresses that the
/// interpreter is returned to.
///
/// Compiled methods jump to each other, and so share one native frame. All of its words have been pushed, so that no
/// old return address lingers in it.
pub fn leave_compiled(cursor: &Cursor, stack: &Stack, is_entry: impl Fn(u64) -> bool) -> Option<Registers> {
    let Cursor { registers, position } = cursor;
    // But for its entry and its exit, it keeps the two ends of the VM's stack in these.
    let ends = registers.get(Register::BX).zip(registers.get(Register::R13));
    let words = match position {
        _ if ends.is_none_or(|(values, frame)| frame.wrapping_sub(values) < MAX_VM_STACK_BYTES) => {
            MAX_FRAME_WORDS
        }
        Position::Interrupted => MAX_ENTRY_WORDS,
        Position::AfterCall => return None,
    };
    let slots = (0..=words).map(|word| registers.sp().wrapping_add(8 * word));
    let (slot, ip) =
        slots.map_while(|slot| Some((slot, stack.read(slot).ok()?))).find(|it| is_entry(it.1))?;
    let mut caller = *registers;
    caller.return_to(ip, slot.checked_add(8)?);
    [Register::BX, Register::R12, Register::R13].into_iter().for_each(|saved| caller.set(saved, None));
    let below = slot.wrapping_sub(8);
    if registers.get(Register::BP) == Some(below) {
        caller.set(Register::BP, stack.read(below).ok());
    }
    Some(caller)
}
