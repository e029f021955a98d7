//! Finds the places where the flow that leads to an address may begin.

use std::ops::RangeInclusive;

use super::Code;
use super::reader::{InstructionReader, is_call, is_padding, is_terminator, is_trap};

/// How far back each sweep starts. Most functions are short, so the first is mostly enough.
const SWEEPS: [u64; 4] = [512, 4 << 10, 16 << 10, 64 << 10];
/// Decoding from an arbitrary byte falls into step with the real instructions within this distance.
const SETTLING: u64 = 64;

/// The starts of blocks at or before `address`, nearest first, back to the nearest known function.
///
/// A block starts after anything that may not fall through: a jump, a return, a trap or a call.
pub(super) fn block_starts<'a>(code: &Code<'a>, address: u64) -> impl Iterator<Item = u64> + use<'a> {
    let code = *code;
    let known = code.function_starts.partition_point(|&start| start <= address).checked_sub(1);
    let known = known.and_then(|index| code.function_starts.get(index));
    let floor = known.map_or(code.address, |&start| start.max(code.address));
    // The highest address that no sweep has covered yet.
    let mut end = Some(address).filter(|&address| code.contains(address));
    SWEEPS.into_iter().flat_map(move |distance| {
        let Some(last) = end else { return Vec::new() };
        let from = address.saturating_sub(distance).max(floor);
        let first = if from == floor { floor } else { from.saturating_add(SETTLING) };
        end = first.checked_sub(1).filter(|_| from > floor);
        let mut starts = sweep(&code, from..=last);
        starts.retain(|&start| start >= first);
        starts.reverse();
        starts
    })
}

fn sweep(code: &Code<'_>, range: RangeInclusive<u64>) -> Vec<u64> {
    let mut reader = InstructionReader::new(code);
    let mut starts = Vec::new();
    let mut address = *range.start();
    let mut between_blocks = true;
    while address <= *range.end() && address < u64::MAX {
        // Linkers also fill gaps with zeros, of which an odd number would swallow the next byte.
        let is_fill = between_blocks && code.bytes_from(address).first() == Some(&0);
        let Some(instruction) = reader.at(address).filter(|_| !is_fill) else {
            address += 1;
            continue;
        };
        if between_blocks && !is_padding(&instruction) {
            starts.push(address);
            between_blocks = false;
        }
        between_blocks |= is_terminator(&instruction) || is_call(&instruction);
        address = instruction.next_ip();
    }
    starts
}

/// Whether the instruction at `address` is a trap.
pub(super) fn is_trap_at(code: &Code<'_>, address: u64) -> bool {
    InstructionReader::new(code).at(address).is_some_and(|instruction| is_trap(&instruction))
}

/// Whether a `lea` within `range` of `address` takes that address. It is matched as bytes.
pub(super) fn is_pointed_to(code: &Code<'_>, address: u64, range: u32) -> bool {
    let start = address.saturating_sub(range.into()).max(code.address);
    let mut windows = code.bytes_from(start).array_windows().take(2 * range as usize).enumerate();
    windows.any(|(offset, &[opcode, mod_rm, a, b, c, d])| {
        let next = start.wrapping_add(offset as u64 + 6);
        let is_lea_from_rip = opcode == 0x8d && mod_rm & 0xc7 == 0x05;
        is_lea_from_rip && next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()) == address
    })
}

/// An instruction that names an address by a 32-bit displacement.
pub(super) enum Reference {
    Call { target: u64 },
    Jump { source: u64, target: u64 },
}

/// The calls and long jumps within `range` of `centre` that lead into `targets` from outside.
///
/// They are matched as bytes: four that happen to give such a displacement are too rare to matter.
pub(super) fn references<'a>(
    code: &Code<'a>,
    targets: RangeInclusive<u64>,
    centre: u64,
    range: u32,
) -> impl Iterator<Item = Reference> + use<'a> {
    let (first, last) = targets.into_inner();
    let start = centre.saturating_sub(range.into()).max(code.address);
    let bytes = code.bytes_from(start);
    let bytes = bytes.get(..2 * range as usize).unwrap_or(bytes);
    let inside = move |address: u64| address.wrapping_sub(first) <= last.wrapping_sub(first);
    bytes.array_windows().enumerate().filter_map(move |(offset, &[prefix, opcode, a, b, c, d])| {
        let at = start.wrapping_add(offset as u64);
        let target = at.wrapping_add(6).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        match (prefix, opcode) {
            _ if !inside(target) || inside(at) => None,
            (_, 0xe8) => Some(Reference::Call { target }),
            (_, 0xe9) => Some(Reference::Jump { source: at.wrapping_add(1), target }),
            (0x0f, 0x80..=0x8f) => Some(Reference::Jump { source: at, target }),
            _ => None,
        }
    })
}
