//! Decodes A64 instructions, as far as they bear on frames, addresses and the flow of control.
//!
//! Instructions are told apart by their encoding class, so one of a later extension still shows which general register
//! it writes. It is built for every host, since `imports` reads the libraries of both architectures.

mod arithmetic;
mod control;
mod memory;
#[cfg(test)]
mod tests;

/// The length of every instruction, and its alignment.
pub const INSTRUCTION_BYTES: u64 = 4;

/// A general register, numbered as DWARF numbers it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Register(pub u8);

impl Register {
    /// x29. It points to a frame record: the caller's x29, and the return address.
    pub const FP: Self = Self(29);
    /// x30, in which a call leaves the return address.
    pub const LR: Self = Self(30);
    /// The stack pointer.
    pub const SP: Self = Self(31);
    /// The program counter.
    pub const IP: Self = Self(32);
    /// It reads as zero, and ignores what is written.
    pub const ZERO: Self = Self(33);

    /// Its bit in [`Instruction::written`].
    pub fn bit(self) -> u32 {
        1_u32.checked_shl(self.0.into()).unwrap_or(0)
    }
}

/// One instruction. Operands have 64 bits unless a field says otherwise.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[expect(missing_docs, reason = "each variant's formula names its fields")]
pub enum Instruction {
    /// `to = from + amount`. A move between registers is one too.
    Add { to: Register, from: Register, amount: i64 },
    /// `to = left + (right << shift)`, or with `subtracts`, minus.
    Combine { to: Register, left: Register, right: Index, subtracts: bool },
    /// `to = from & mask`
    Mask { to: Register, from: Register, mask: u64 },
    /// `to = value`
    Set { to: Register, value: u64 },
    /// `movk`: `bits` replace those at `shift` in `to`.
    Insert { to: Register, bits: u16, shift: u8 },
    /// `adr` and `adrp`: `to = address`
    Address { to: Register, address: u64 },
    /// `mrs to, tpidr_el0`
    ThreadPointer { to: Register },
    /// Reads memory.
    Load(Access),
    /// Writes memory.
    Store(Access),
    /// `cmp` of two registers.
    Compare(Register, Register),
    /// `b`
    Jump(u64),
    /// A branch on the flags, on a register or on a bit. `if_unequal` marks `b.ne`.
    Branch { target: u64, if_unequal: bool },
    /// `bl`
    Call(u64),
    /// `br`
    JumpTo(Register),
    /// `blr`
    CallTo(Register),
    /// `ret`
    Return(Register),
    /// `svc`
    SystemCall,
    /// Execution ends here in a fault.
    Trap,
    /// `nop`
    Nop,
    /// Anything else, with the bits of the registers that it writes. Signing an address does not count as a write.
    Other(u32),
}

/// A register as the second operand of a sum or of an address.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Index {
    /// The register.
    pub register: Register,
    /// How many of its low bytes count.
    pub bytes: u8,
    /// Whether those are extended by their sign.
    pub is_signed: bool,
    /// How far the result is shifted to the left.
    pub shift: u8,
}

impl Index {
    /// The operand, if the register holds `value`.
    pub fn apply(self, value: u64) -> u64 {
        extend(value, self.bytes, self.is_signed) << self.shift
    }
}

/// A load or a store of one register or of two.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Access {
    /// The general registers, in the order of their addresses. None stands for a vector register too.
    pub registers: [Option<Register>; 2],
    /// The size of each.
    pub bytes: u8,
    /// Whether a load extends its value by the sign.
    pub is_signed: bool,
    /// The register that the address is computed from.
    pub base: Register,
    /// How it is.
    pub addressing: Addressing,
}

/// How an [`Access`] gets from its base to its address.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Addressing {
    /// `[base, #offset]`
    Offset(i64),
    /// `[base, #offset]!`
    PreIndex(i64),
    /// `[base], #offset`
    PostIndex(i64),
    /// `[base, index]`
    Indexed(Index),
}

/// The low `bytes` of `value`, extended by zeros or by their sign.
pub fn extend(value: u64, bytes: u8, is_signed: bool) -> u64 {
    let unused = 64 - 8 * u32::from(bytes.clamp(1, 8));
    if is_signed {
        ((value << unused).cast_signed() >> unused).cast_unsigned()
    } else {
        value << unused >> unused
    }
}

impl Instruction {
    /// The instruction that `word` is at `address`.
    pub fn decode(word: u32, address: u64) -> Self {
        let word = Word(word);
        match word.bits(25, 4) {
            0b0000 if word.bits(16, 16) == 0 => Self::Trap,
            0b0010 => arithmetic::scalable(word),
            0b1000 | 0b1001 => arithmetic::with_immediate(word, address),
            0b1010 | 0b1011 => control::decode(word, address),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => memory::decode(word),
            0b0101 | 0b1101 => arithmetic::with_registers(word),
            0b0111 | 0b1111 => arithmetic::floating(word),
            _ => Self::Other(0),
        }
    }

    /// The bits of the registers that it writes itself. What a callee writes is not among them.
    pub fn written(&self) -> u32 {
        let written_back = |access: &Access| match access.addressing {
            Addressing::PreIndex(_) | Addressing::PostIndex(_) => access.base.bit(),
            Addressing::Offset(_) | Addressing::Indexed(_) => 0,
        };
        match self {
            Self::Add { to, .. }
            | Self::Combine { to, .. }
            | Self::Mask { to, .. }
            | Self::Set { to, .. }
            | Self::Insert { to, .. }
            | Self::Address { to, .. }
            | Self::ThreadPointer { to } => to.bit(),
            Self::Load(access) => {
                access.registers.iter().flatten().fold(written_back(access), |all, it| all | it.bit())
            }
            Self::Store(access) => written_back(access),
            Self::Call(_) | Self::CallTo(_) => Register::LR.bit(),
            Self::SystemCall => Register(0).bit(),
            Self::Other(written) => *written,
            _ => 0,
        }
    }

    /// Whether it leaves a return address in x30.
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Call(_) | Self::CallTo(_))
    }

    /// Whether execution never goes on to the next instruction.
    pub fn is_terminator(&self) -> bool {
        matches!(self, Self::Jump(_) | Self::JumpTo(_) | Self::Return(_) | Self::Trap)
    }
}

/// The instructions in `code`, which is at `address`, each with its own address.
pub fn decode_all(
    code: &[u8],
    address: u64,
) -> impl DoubleEndedIterator<Item = (u64, Instruction)> + ExactSizeIterator + Clone {
    code.as_chunks().0.iter().enumerate().map(move |(index, word)| {
        let at = address.wrapping_add(index as u64 * INSTRUCTION_BYTES);
        (at, Instruction::decode(u32::from_le_bytes(*word), at))
    })
}

/// An encoded instruction.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn bits(self, lowest: u32, count: u32) -> u32 {
        self.0 >> lowest & ((1 << count) - 1)
    }

    fn has(self, bit: u32) -> bool {
        self.bits(bit, 1) != 0
    }

    fn signed(self, lowest: u32, count: u32) -> i64 {
        ((self.0 << (32 - lowest - count)).cast_signed() >> (32 - count)).into()
    }

    fn matches(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    /// The register at `lowest`, in a field where 31 stands for zero.
    fn register(self, lowest: u32) -> Register {
        Some(self.register_or_sp(lowest)).filter(|&it| it != Register::SP).unwrap_or(Register::ZERO)
    }

    fn register_or_sp(self, lowest: u32) -> Register {
        Register(self.bits(lowest, 5) as u8)
    }

    /// An instruction of no interest but for the register that it writes, which is in the usual field.
    fn writing(self) -> Instruction {
        Instruction::Other(self.register(0).bit())
    }

    /// The extended register of a sum or of an address.
    fn index(self, shift: u32) -> Index {
        Index {
            register: self.register(16),
            bytes: 1 << self.bits(13, 2),
            is_signed: self.has(15),
            shift: shift as u8,
        }
    }
}
