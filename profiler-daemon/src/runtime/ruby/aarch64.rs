//! Reads the aarch64 code of CRuby's functions, and the frames of the code that its compilers generate.

use hashbrown::HashMap;

use super::facts::{Mention, Path, Root};
use crate::aarch64::{Access, Addressing, INSTRUCTION_BYTES, Index, Instruction, Register, decode_all};
use crate::address::ElfAddress;
use crate::unwind::arch::instructions::{Machine, Value, instruction_at};
use crate::unwind::arch::strip;
use crate::unwind::{Code, Cursor, Registers, Stack};

/// A getter and the function that it calls for the thread's context have fewer instructions.
const MAX_GETTER_INSTRUCTIONS: usize = 64;
/// Below its frame record, YJIT saves three registers, and around some calls those that hold its operands.
const MAX_FRAME_BYTES: u64 = 256;
const RESULT: Register = Register(0);

/// What is known while a getter runs.
#[derive(Default)]
struct Getter {
    registers: HashMap<Register, Path>,
    /// The local variables, by the register and the offset that they are reached with.
    locals: HashMap<(Register, i64), Option<Path>>,
}

impl Getter {
    fn get(&self, register: Register) -> Option<Path> {
        self.registers.get(&register).cloned()
    }

    fn sum(&self, left: Register, right: Index) -> Option<Path> {
        self.get(left)?.sum(self.get(right.register).filter(|_| (right.bytes, right.shift) == (8, 0))?)
    }

    fn load(&self, access: &Access) -> Option<Path> {
        let address = match access.addressing {
            Addressing::Offset(offset) if [Register::SP, Register::FP].contains(&access.base) => {
                return self.locals.get(&(access.base, offset))?.clone();
            }
            Addressing::Offset(offset) => self.get(access.base)?.plus(offset.cast_unsigned()),
            Addressing::Indexed(index) => self.sum(access.base, index)?,
            Addressing::PreIndex(_) | Addressing::PostIndex(_) => return None,
        };
        Some(address.load())
    }

    fn run(&mut self, instruction: &Instruction) {
        let (target, value) = match *instruction {
            // The only such call that a getter makes is that of a TLS descriptor.
            Instruction::CallTo(_) => {
                let descriptor = self.get(RESULT).and_then(|it| it.constant());
                (RESULT, descriptor.map(|it| Path::new(Root::Descriptor(ElfAddress(it)), 0)))
            }
            Instruction::ThreadPointer { to } => (to, Some(Path::new(Root::Thread(None), 0))),
            Instruction::Set { to, value } | Instruction::Address { to, address: value } => {
                (to, Some(Path::new(Root::Zero, value)))
            }
            Instruction::Insert { to, bits, shift } => {
                let old = self.get(to).and_then(|it| it.constant());
                (to, old.map(|old| Path::new(Root::Zero, old | u64::from(bits) << shift)))
            }
            Instruction::Add { to, from, amount } => {
                (to, self.get(from).map(|it| it.plus(amount.cast_unsigned())))
            }
            Instruction::Combine { to, left, right, subtracts: false } => (to, self.sum(left, right)),
            Instruction::Load(access @ Access { registers: [Some(to), None], bytes: 8, .. }) => {
                (to, self.load(&access))
            }
            Instruction::Store(Access {
                registers: [Some(from), None],
                base,
                addressing: Addressing::Offset(at),
                ..
            }) => {
                self.locals.insert((base, at), self.get(from));
                return;
            }
            _ => (Register::ZERO, None),
        };
        self.registers
            .retain(|&register, _| register != target && instruction.written() & register.bit() == 0);
        self.registers.extend(value.map(|value| (target, value)));
    }
}

/// What the function at `entry` in `code` returns if it takes no conditional jump, which in a getter are for errors.
///
/// From 3.3, the thread's context comes from a function that is never inlined.
pub fn returned_value(code: &Code<'_>, entry: ElfAddress) -> Option<Path> {
    let (mut getter, mut address, mut returns) = (Getter::default(), entry.0, Vec::new());
    getter.registers.insert(RESULT, Path::new(Root::Argument, 0));
    for _ in 0..MAX_GETTER_INSTRUCTIONS {
        let instruction = instruction_at(code, address)?;
        address = address.wrapping_add(INSTRUCTION_BYTES);
        match instruction {
            Instruction::Return(_) if returns.is_empty() => return getter.get(RESULT),
            Instruction::Return(_) => address = returns.pop()?,
            Instruction::Call(callee) => returns.push(std::mem::replace(&mut address, callee)),
            _ if instruction.is_terminator() => break,
            _ => getter.run(&instruction),
        }
    }
    None
}

/// What the instructions in `code`, which is at `address`, have in them. An address or a large number takes several.
pub fn mentions(code: &[u8], address: ElfAddress) -> impl Iterator<Item = Mention> {
    // With the bits of the registers whose constants are addresses.
    let (mut machine, mut addresses) = (Machine::default(), 0);
    decode_all(code, address.0).flat_map(move |(at, instruction)| {
        let variable = |base: Register, offset: i64| match machine.get(base).plus(offset) {
            Value::Constant(address) if addresses & base.bit() != 0 => Mention::Variable(ElfAddress(address)),
            _ => Mention::Number(offset.unsigned_abs()),
        };
        let mut found = match instruction {
            Instruction::Call(target) | Instruction::Jump(target) => {
                [Some(Mention::Callee(ElfAddress(target))), None]
            }
            Instruction::CallTo(_) => {
                [Some(Mention::ReturnFromPointer(ElfAddress(at.wrapping_add(INSTRUCTION_BYTES)))), None]
            }
            Instruction::Add { from, amount, .. } => [Some(variable(from, amount)), None],
            Instruction::Load(access) | Instruction::Store(access) => match access.addressing {
                Addressing::Offset(offset) | Addressing::PreIndex(offset) | Addressing::PostIndex(offset) => {
                    let second = access.registers[1].map(|_| offset + i64::from(access.bytes));
                    [Some(offset), second].map(|offset| Some(variable(access.base, offset?)))
                }
                Addressing::Indexed(_) => [None; 2],
            },
            _ => [None; 2],
        };
        machine.step(&instruction, &Code::bare(&[], 0));
        let is_address = match instruction {
            Instruction::Add { from, .. } => addresses & from.bit() != 0,
            _ => matches!(instruction, Instruction::Address { .. }),
        };
        addresses = addresses & !instruction.written() | if is_address { instruction.written() } else { 0 };
        if let Instruction::Set { to, .. } | Instruction::Insert { to, .. } = instruction
            && let Value::Constant(number) = machine.get(to)
        {
            found[0] = Some(Mention::Number(number));
        }
        found.into_iter().flatten()
    })
}

/// The registers of the caller, if the frame at `cursor` is one of YJIT's. `is_entry` tells the addresses that the
/// interpreter is returned to.
///
/// Compiled methods jump to each other, and so share one native frame, which begins with a frame record.
pub fn leave_compiled(cursor: &Cursor, stack: &Stack, is_entry: impl Fn(u64) -> bool) -> Option<Registers> {
    let registers = &cursor.registers;
    let (sp, fp) = (registers.sp(), registers.get(Register::FP)?);
    let record_at =
        |address: u64| Some([stack.read(address).ok()?, strip(stack.read(address.checked_add(8)?).ok()?)]);
    let mut caller = *registers;
    // The interpreter's own frame is larger, so a near record with such a return address is this frame's.
    if let Some(record) =
        record_at(fp).filter(|record| fp.wrapping_sub(sp) <= MAX_FRAME_BYTES && is_entry(record[1]))
    {
        caller.return_with_frame_pointer(record[1], fp.checked_add(16)?, record[0]);
        return Some(caller);
    }
    // In its entry or its exit, the record is not there, or x29 does not point to it yet.
    let link = registers.link().filter(|&link| is_entry(link))?;
    let is_pushed = record_at(sp) == Some([fp, link]);
    caller.return_with_frame_pointer(link, if is_pushed { sp.checked_add(16)? } else { sp }, fp);
    Some(caller)
}
