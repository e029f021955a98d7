//! What the programs know of aarch64: its calls, its PLT stubs and its signal frames.

use core::mem::offset_of;

use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::programs::PerfEventContext;
use profiler_common::UserRegisters;

use crate::maps::setting;
use crate::sample::user_register;
use crate::stack::read_user;

/// Whether a function's return address stays where it was at its entry. Here a prologue chooses the place.
pub const IS_RETURN_ADDRESS_FIXED: bool = false;

const X13: usize = 8 * 13;
const X28: usize = 8 * 28;
const X30: usize = 8 * 30;
/// The bits of `pstate` that are zero in user mode.
const EXCEPTION_LEVEL: u64 = 0xf;
/// `bti c`
const LANDING_PAD: u32 = 0xd503_245f;

/// The stack pointer of the code that was interrupted by the signal whose frame is at `top`, or 0.
///
/// The kernel puts a frame record with the interrupted x29 and x30 at the top, and under it a `struct rt_sigframe`,
/// which has them too. That is longer than usual if the vector registers do not fit.
#[inline(never)]
pub fn interrupted_sp(top: u64) -> u64 {
    const LEAST_FRAME_BYTES: u64 = 4688;
    const SAVED_X29: u64 = 312 + 8 * 29;
    let record = top.wrapping_sub(16) & !15;
    let (frame_pointer, link) = (read_user(record), read_user(record + 8));
    // The longest SVE registers take 5 KiB more.
    for step in 0..512 {
        let saved = record.wrapping_sub(LEAST_FRAME_BYTES + 16 * step).wrapping_add(SAVED_X29);
        // SAFETY: the helper checks the address.
        let Ok([x29, x30, sp]) = (unsafe { bpf_probe_read_user(saved as *const [u64; 3]) }) else { break };
        if (x29 ^ frame_pointer) | (x30 ^ link) == 0 {
            return sp;
        }
    }
    crate::failures::signal_frame_is_missing();
    0
}

/// The current thread's stack pointer in user mode. 32-bit code has it in x13.
#[inline(always)]
pub fn user_sp() -> u64 {
    let is_32_bit = user_register(offset_of!(UserRegisters, pstate)) >> 4 & 1;
    // A branch here would have the verifier check all that follows twice.
    user_register(offset_of!(UserRegisters, sp)) | user_register(X13).wrapping_mul(is_32_bit)
}

/// 1 if the event has interrupted user code, or else 0.
#[inline(always)]
pub fn user_mode_bit(context: &PerfEventContext) -> u32 {
    // SAFETY: the verifier turns this into a read of the event's own data, which begins with the registers.
    let state =
        unsafe { context.ctx.byte_add(offset_of!(UserRegisters, pstate)).cast::<u64>().read_volatile() };
    ((state & EXCEPTION_LEVEL).wrapping_sub(1) >> 63) as u32
}

/// The return address of a function that has called nothing yet. `register` reads the one at an offset.
#[inline(always)]
pub fn return_address_at_entry(register: impl Fn(usize) -> u64) -> u64 {
    register(X30) & setting!(code_address_mask)
}

/// The register in which a runtime's own code keeps its current task, if there is one.
#[inline(always)]
pub fn task_register() -> u64 {
    user_register(X28)
}

/// Where the call that ends at `return_address` led, or 0.
#[inline(never)]
pub fn callee_before(return_address: u64) -> u64 {
    let call = return_address.wrapping_sub(4);
    let word = read_user(call) as u32;
    // `bl`
    if word >> 26 == 0b10_0101 { beyond_stub(call.wrapping_add_signed(signed(word, 26) * 4)) } else { 0 }
}

/// Where the PLT stub at `address` leads; `address` itself if it is none.
#[inline(always)]
fn beyond_stub(address: u64) -> u64 {
    let at = if read_user(address) as u32 == LANDING_PAD { address + 4 } else { address };
    let words = read_user(at);
    // `adrp x16, page` and `ldr x17, [x16, offset]`
    if words & 0xffc0_03ff_9f00_001f != 0xf940_0211_9000_0010 {
        return address;
    }
    let (first, second) = (words as u32, words >> 32);
    let pages = signed(first >> 5, 19) << 2 | i64::from(first >> 29 & 3);
    read_user((at & !0xfff).wrapping_add_signed(pages << 12).wrapping_add(8 * (second >> 10 & 0xfff)))
}

/// The low `bits` of `word`, as a signed number.
#[inline(always)]
fn signed(word: u32, bits: u32) -> i64 {
    i64::from(word) << (64 - bits) >> (64 - bits)
}
