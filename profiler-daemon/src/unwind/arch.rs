//! The facts about x86-64 that unwinding rests on.

/// A general register, numbered as DWARF numbers it.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Register(pub u8);

#[expect(missing_docs, reason = "the names are the processor's")]
impl Register {
    pub const AX: Self = Self(0);
    pub const DX: Self = Self(1);
    pub const CX: Self = Self(2);
    pub const BX: Self = Self(3);
    pub const SI: Self = Self(4);
    pub const DI: Self = Self(5);
    pub const BP: Self = Self(6);
    pub const SP: Self = Self(7);
    pub const R8: Self = Self(8);
    pub const R9: Self = Self(9);
    pub const R10: Self = Self(10);
    pub const R11: Self = Self(11);
    pub const R12: Self = Self(12);
    pub const R13: Self = Self(13);
    pub const R14: Self = Self(14);
    pub const R15: Self = Self(15);
    pub const IP: Self = Self(16);
}

/// The registers that a function must leave as it found them, besides the stack pointer.
pub const CALLEE_SAVED: [Register; 6] =
    [Register::BX, Register::BP, Register::R12, Register::R13, Register::R14, Register::R15];
