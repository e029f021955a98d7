//! The class of branches, exceptions and system instructions.

use super::{Instruction, Register, Word};

const NOT_EQUAL: u32 = 1;

pub(super) fn decode(word: Word, address: u64) -> Instruction {
    let target = |lowest, count| address.wrapping_add_signed(4 * word.signed(lowest, count));
    match word.bits(24, 8) {
        0x14..=0x17 => Instruction::Jump(target(0, 26)),
        0x94..=0x97 => Instruction::Call(target(0, 26)),
        0x34 | 0x35 | 0xb4 | 0xb5 => Instruction::Branch { target: target(5, 19), if_unequal: false },
        0x36 | 0x37 | 0xb6 | 0xb7 => Instruction::Branch { target: target(5, 14), if_unequal: false },
        0x54 => Instruction::Branch { target: target(5, 19), if_unequal: word.bits(0, 4) == NOT_EQUAL },
        0xd4 if word.matches(0xffe0_001f, 0xd400_0001) => Instruction::SystemCall,
        0xd5 if word.0 == 0xd503_201f => Instruction::Nop,
        0xd5 if word.matches(!0x1f, 0xd53b_d040) => Instruction::ThreadPointer { to: word.register(0) },
        0xd5 if word.has(21) => word.writing(),
        0xd5 => Instruction::Other(0),
        // Each has forms that authenticate the address. Those of `ret` take it from x30.
        0xd6 | 0xd7 => match word.bits(21, 3) {
            0 => Instruction::JumpTo(word.register(5)),
            1 => Instruction::CallTo(word.register(5)),
            2 => Instruction::Return(if word.has(11) { Register::LR } else { word.register(5) }),
            _ => Instruction::Trap,
        },
        _ => Instruction::Trap,
    }
}
