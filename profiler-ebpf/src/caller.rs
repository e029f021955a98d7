//! Tells libjvm's calls of a function from those of the rest of its process.

use profiler_common::{Hooked, MAX_PROLOGUE_BYTES};

use crate::arch::callee_before;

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
