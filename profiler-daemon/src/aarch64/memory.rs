//! The class of loads and stores.

use super::{Access, Addressing, Index, Instruction, Word};

const IS_VECTOR: u32 = 26;
const LOADS: u32 = 22;

pub(super) fn decode(word: Word) -> Instruction {
    let base = word.register_or_sp(5);
    if word.matches(0x3a00_0000, 0x2800_0000) {
        pair(word)
    } else if word.matches(0x3a00_0000, 0x3800_0000) {
        single(word)
    } else if word.matches(0x3b00_0000, 0x1800_0000) {
        // A literal, unless it is only prefetched.
        if word.has(IS_VECTOR) || word.bits(30, 2) == 3 { Instruction::Other(0) } else { word.writing() }
    } else if word.matches(0x3f00_0000, 0x0800_0000) {
        Instruction::Other(written_by_exclusive(word))
    } else if word.matches(0xbe00_0000, 0x0c00_0000) {
        structures(word)
    } else if word.matches(0x3f20_0c00, 0x1900_0000) {
        // `ldapur` and `stlur`
        if word.bits(22, 2) == 0 { Instruction::Other(0) } else { word.writing() }
    } else if word.matches(0x3b20_0c00, 0x1900_0400) {
        // A copy or a fill, which advances all its operands.
        Instruction::Other(word.register(0).bit() | word.register(5).bit() | word.register(16).bit())
    } else {
        Instruction::Other(word.register(0).bit() | base.bit())
    }
}

fn pair(word: Word) -> Instruction {
    let (kind, is_vector) = (word.bits(30, 2), word.has(IS_VECTOR));
    let bytes = 4 << if is_vector { kind } else { kind / 2 };
    let offset = word.signed(15, 7) * i64::from(bytes);
    let access = Access {
        registers: [0, 10].map(|field| (!is_vector).then(|| word.register(field))),
        bytes,
        is_signed: !is_vector && kind == 1,
        base: word.register_or_sp(5),
        addressing: match word.bits(23, 2) {
            0b01 => Addressing::PostIndex(offset),
            0b11 => Addressing::PreIndex(offset),
            _ => Addressing::Offset(offset),
        },
    };
    if word.has(LOADS) { Instruction::Load(access) } else { Instruction::Store(access) }
}

fn single(word: Word) -> Instruction {
    let (size, operation, is_vector) = (word.bits(30, 2), word.bits(22, 2), word.has(IS_VECTOR));
    let (base, scale) = (word.register_or_sp(5), if is_vector && operation >= 2 { 4 } else { size });
    let addressing = match (word.has(24), word.has(21), word.bits(10, 2)) {
        (true, ..) => Addressing::Offset(i64::from(word.bits(10, 12)) << scale),
        (_, false, 0b01) => Addressing::PostIndex(word.signed(12, 9)),
        (_, false, 0b11) => Addressing::PreIndex(word.signed(12, 9)),
        (_, false, _) => Addressing::Offset(word.signed(12, 9)),
        (_, true, 0b10) => Addressing::Indexed(word.index(word.bits(12, 1) * scale)),
        // An atomic operation, or a load that authenticates its address and may write that back.
        (_, true, form) => {
            return Instruction::Other(word.register(0).bit() | if form == 0b11 { base.bit() } else { 0 });
        }
    };
    let registers = [(!is_vector).then(|| word.register(0)), None];
    let access =
        Access { registers, bytes: 1 << scale, is_signed: !is_vector && operation >= 2, base, addressing };
    match (is_vector, size, operation) {
        // A prefetch.
        (false, 3, 2) => Instruction::Other(0),
        (false, _, 0) | (true, _, 0 | 2) => Instruction::Store(access),
        _ => Instruction::Load(access),
    }
}

/// The exclusive and the ordered accesses, and compare-and-swap.
fn written_by_exclusive(word: Word) -> u32 {
    let (is_ordered, is_pair, status) = (word.has(23), word.has(21), word.register(16).bit());
    match (is_ordered, is_pair) {
        (true, true) => status,
        (false, true) if !word.has(31) => status | status << 1 & !(1 << 31),
        _ if word.has(LOADS) => word.register(0).bit() | if is_pair { word.register(10).bit() } else { 0 },
        (false, _) => status,
        (true, _) => 0,
    }
}

/// `ld1` to `st4`. HotSpot saves vector registers on the stack with them.
fn structures(word: Word) -> Instruction {
    let (base, step) = (word.register_or_sp(5), word.register(16));
    let vectors = match word.bits(12, 4) {
        0b0111 => 1,
        0b1000 | 0b1010 => 2,
        0b0100 | 0b0110 => 3,
        _ => 4,
    };
    if !word.has(23) {
        Instruction::Other(0)
    } else if step != super::Register::ZERO {
        let right = Index { register: step, bytes: 8, is_signed: false, shift: 0 };
        Instruction::Combine { to: base, left: base, right, subtracts: false }
    } else if word.has(24) {
        Instruction::Other(base.bit())
    } else {
        Instruction::Add { to: base, from: base, amount: vectors * (8 << word.bits(30, 1)) }
    }
}
