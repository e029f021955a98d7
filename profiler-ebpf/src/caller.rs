//! Tells libjvm's calls of a function from those of the rest of its process.

use profiler_common::{Hooked, MAX_PROLOGUE_BYTES};

use crate::stack::read_user;

// The first bytes of instructions, read as little-endian numbers.
const CALL_RELATIVE: u8 = 0xe8;
const CALL_THROUGH_SLOT: u16 = 0x15ff;
const JUMP_THROUGH_SLOT: u16 = 0x25ff;
const ENDBR64: u32 = 0xfa1e_0ff3;
const MOVE_TO_R11D: u16 = 0xbb41;
const BND_PREFIX: u8 = 0xf2;

/// Whether `address` is in libjvm's code.
#[inline(always)]
pub fn holds(hooked: &Hooked, address: u64) -> bool {
    address.wrapping_sub(hooked.code_start) < hooked.code_bytes
}

/// Whether libjvm made the call that has just reached `ip`. `looks_like_it` is what the arguments suggest.
#[inline(never)]
pub fn is_from_library(hooked: &Hooked, ip: u64, return_address: u64, looks_like_it: bool) -> bool {
    if holds(hooked, ip) || holds(hooked, return_address) {
        return true;
    }
    // A function of libjvm that ends in a jump leaves its own caller's return address. If that caller
    // went through a register, only the arguments are left to judge by.
    let callee = callee_before(return_address);
    holds(hooked, callee) || (ip.wrapping_sub(callee) >= MAX_PROLOGUE_BYTES && looks_like_it)
}

/// Where the call that ends at `return_address` led, or 0.
#[inline(never)]
fn callee_before(return_address: u64) -> u64 {
    let bytes = read_user(return_address.wrapping_sub(8));
    let operand = relative(return_address, bytes >> 32);
    if (bytes >> 16) as u16 == CALL_THROUGH_SLOT {
        read_user(operand)
    } else if (bytes >> 24) as u8 == CALL_RELATIVE {
        beyond_stub(operand)
    } else {
        0
    }
}

/// Where the PLT stub at `address` leads; `address` itself if it is none.
#[inline(always)]
fn beyond_stub(address: u64) -> u64 {
    let mut at = address;
    if read_user(at) as u32 == ENDBR64 {
        at += 4;
    }
    match read_user(at) {
        bytes if bytes as u16 == MOVE_TO_R11D => at += 6,
        bytes if bytes as u8 == BND_PREFIX => at += 1,
        _ => {}
    }
    let jump = read_user(at);
    if jump as u16 == JUMP_THROUGH_SLOT { read_user(relative(at + 6, jump >> 16)) } else { address }
}

/// `next` plus the signed displacement in the low half of `bytes`.
#[inline(always)]
fn relative(next: u64, bytes: u64) -> u64 {
    next.wrapping_add_signed((bytes as i32).into())
}
