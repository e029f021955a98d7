//! What the programs know of x86-64: its calls, its PLT stubs and its signal frames.

use aya_ebpf::programs::PerfEventContext;

use crate::stack::read_user;

/// Whether a function's return address stays where it was at its entry.
pub const IS_RETURN_ADDRESS_FIXED: bool = true;

const CALL_RELATIVE: u8 = 0xe8;
const CALL_THROUGH_SLOT: u16 = 0x15ff;
const JUMP_THROUGH_SLOT: u16 = 0x25ff;
const ENDBR64: u32 = 0xfa1e_0ff3;
const MOVE_TO_R11D: u16 = 0xbb41;
const BND_PREFIX: u8 = 0xf2;

/// The stack pointer of the code that was interrupted by the signal whose frame is at `top`, or 0.
///
/// The kernel puts the FPU state, of a size that varies with the processor, on a 64-byte boundary below
/// the top, and right under it a `struct rt_sigframe` that points to that state.
#[inline(never)]
pub fn interrupted_sp(top: u64) -> u64 {
    const FRAME_BELOW_FPU_STATE: u64 = 456;
    const SAVED_SP: u64 = 168;
    const FPU_STATE_POINTER: u64 = 232;
    // The legacy state alone takes 512 bytes; with AMX it is 11 KiB.
    for step in 8..192 {
        let fpu_state = (top & !63).wrapping_sub(step * 64);
        let frame = fpu_state.wrapping_sub(FRAME_BELOW_FPU_STATE);
        if read_user(frame + FPU_STATE_POINTER) == fpu_state {
            return read_user(frame + SAVED_SP);
        }
    }
    crate::failures::signal_frame_is_missing();
    0
}

/// The current thread's stack pointer in user mode.
#[inline(always)]
pub fn user_sp() -> u64 {
    crate::sample::user_register(profiler_common::register::SP)
}

/// 1 if the event has interrupted user code, or else 0.
#[inline(always)]
pub fn user_mode_bit(context: &PerfEventContext) -> u32 {
    // SAFETY: the verifier turns this into a read of the event's own data.
    let code_segment = unsafe { (*context.ctx).regs.cs };
    // The privilege level is 0 or 3.
    code_segment as u32 & 1
}

/// The return address of a function that has pushed nothing yet. `register` reads the one at an offset.
#[inline(always)]
pub fn return_address_at_entry(register: impl Fn(usize) -> u64) -> u64 {
    read_user(register(profiler_common::register::SP))
}

/// The register in which a runtime's own code keeps its current task. Here thread-local storage always has that too.
#[inline(always)]
pub fn task_register() -> u64 {
    0
}

/// Where the call that ends at `return_address` led, or 0.
#[inline(never)]
pub fn callee_before(return_address: u64) -> u64 {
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
