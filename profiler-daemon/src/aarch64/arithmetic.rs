//! The classes that process data.

use super::{Index, Instruction, Register, Word};

const IS_64_BIT: u32 = 31;
const SUBTRACTS: u32 = 30;
const SETS_FLAGS: u32 = 29;

/// "Data Processing -- Immediate"
pub(super) fn with_immediate(word: Word, address: u64) -> Instruction {
    let narrow = |value: u64| if word.has(IS_64_BIT) { value } else { value & 0xffff_ffff };
    match word.bits(23, 3) {
        0b000 | 0b001 => {
            let distance = word.signed(5, 19) << 2 | i64::from(word.bits(29, 2));
            let (from, distance) =
                if word.has(31) { (address & !0xfff, distance << 12) } else { (address, distance) };
            Instruction::Address { to: word.register(0), address: from.wrapping_add_signed(distance) }
        }
        0b010 => {
            let to = if word.has(SETS_FLAGS) { word.register(0) } else { word.register_or_sp(0) };
            let amount = i64::from(word.bits(10, 12)) << (12 * word.bits(22, 1));
            let amount = if word.has(SUBTRACTS) { -amount } else { amount };
            if word.has(IS_64_BIT) && to != Register::ZERO {
                Instruction::Add { to, from: word.register_or_sp(5), amount }
            } else {
                Instruction::Other(to.bit())
            }
        }
        // The sums that change a memory tag.
        0b011 if !word.has(22) => Instruction::Other(word.register_or_sp(0).bit()),
        0b100 => {
            let (operation, from) = (word.bits(29, 2), word.register(5));
            let to = if operation == 0b11 { word.register(0) } else { word.register_or_sp(0) };
            match (operation, bit_pattern(word)) {
                (0b00, Some(mask)) if word.has(IS_64_BIT) => Instruction::Mask { to, from, mask },
                (0b01, Some(value)) if from == Register::ZERO => {
                    Instruction::Set { to, value: narrow(value) }
                }
                _ => Instruction::Other(to.bit()),
            }
        }
        0b101 => {
            let (to, bits, shift) = (word.register(0), word.bits(5, 16) as u16, 16 * word.bits(21, 2) as u8);
            match word.bits(29, 2) {
                0b00 => Instruction::Set { to, value: narrow(!(u64::from(bits) << shift)) },
                0b10 => Instruction::Set { to, value: u64::from(bits) << shift },
                0b11 => Instruction::Insert { to, bits, shift },
                _ => word.writing(),
            }
        }
        _ => word.writing(),
    }
}

/// The immediate of a logical instruction: a run of ones, rotated within an element, which is repeated.
fn bit_pattern(word: Word) -> Option<u64> {
    let size = 1 << (word.bits(22, 1) << 6 | !word.bits(10, 6) & 0x3f).checked_ilog2()?;
    let (ones, rotation) = (word.bits(10, 6) % size + 1, word.bits(16, 6) % size);
    let run = (ones < size).then(|| (1_u64 << ones) - 1)?;
    Some((0..64).step_by(size as usize).fold(0, |all, at| all | run << at).rotate_right(rotation))
}

/// "Data Processing -- Register"
pub(super) fn with_registers(word: Word) -> Instruction {
    let sum = |to, left, right: Index| match to {
        Register::ZERO if word.has(SUBTRACTS) => Instruction::Compare(left, right.register),
        _ if !word.has(IS_64_BIT) => Instruction::Other(to.bit()),
        _ => Instruction::Combine { to, left, right, subtracts: word.has(SUBTRACTS) },
    };
    if word.matches(0xffe0_ffe0, 0xaa00_03e0) {
        // `mov` is an `orr` with zero.
        Instruction::Add { to: word.register(0), from: word.register(16), amount: 0 }
    } else if word.matches(0x1fe0_0000, 0x0b00_0000) {
        let right =
            Index { register: word.register(16), bytes: 8, is_signed: false, shift: word.bits(10, 6) as u8 };
        sum(word.register(0), word.register(5), right)
    } else if word.matches(0x1fe0_0000, 0x0b20_0000) {
        let to = if word.has(SETS_FLAGS) { word.register(0) } else { word.register_or_sp(0) };
        sum(to, word.register_or_sp(5), word.index(word.bits(10, 3)))
    } else if word.matches(0x1fe0_0000, 0x1a40_0000) || word.matches(0xffff_0000, 0xdac1_0000) {
        // The conditional comparisons; and what signs, authenticates or strips an address.
        Instruction::Other(0)
    } else {
        word.writing()
    }
}

/// "Scalar Floating-Point and Advanced SIMD". Only conversions and moves write a general register.
pub(super) fn floating(word: Word) -> Instruction {
    let is_conversion = word.matches(0x5f20_fc00, 0x1e20_0000) || word.matches(0x5f20_0000, 0x1e00_0000);
    let is_from_vector = is_conversion && ![2, 3, 7].contains(&word.bits(16, 3));
    if is_from_vector || word.matches(0xbfe0_ec00, 0x0e00_2c00) {
        word.writing()
    } else {
        Instruction::Other(0)
    }
}

/// SVE.
pub(super) fn scalable(word: Word) -> Instruction {
    /// The counts of elements and of active lanes, and the extraction of a last element.
    const WRITERS: [(u32, u32); 4] = [
        (0xff20_e000, 0x0420_e000),
        (0xff38_c000, 0x2520_8000),
        (0xff38_f800, 0x2528_8800),
        (0xff2e_e000, 0x0520_a000),
    ];
    if word.matches(0xff20_f000, 0x0420_5000) {
        // `addvl`, which makes room for vectors on the stack.
        Instruction::Other(word.register_or_sp(0).bit())
    } else if WRITERS.into_iter().any(|(mask, pattern)| word.matches(mask, pattern)) {
        word.writing()
    } else {
        Instruction::Other(0)
    }
}
