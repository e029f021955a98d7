//! Rare failures, which the daemon logs through aya-log. Each is logged once, since it may come with every sample.
//!
//! A failure is only noted where it happens, and logged at the CPU's next tick. aya-log builds its records byte by byte,
//! which takes the verifier 15 ms for each path that leads to a message. So there is only one, in a program that the
//! daemon loads after it has started.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, ProgramArray};
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;

use crate::sample::forget;
use crate::timer;

/// All messages are padded to this, or each length would be a path.
const MESSAGE_BYTES: usize = 96;

macro_rules! failures {
    ($($(#[$doc:meta])* $index:literal $name:ident: $message:literal;)*) => {
        const COUNT: usize = [$($index),*].len();
        static MESSAGES: [[u8; MESSAGE_BYTES]; COUNT] = [$(padded($message)),*];

        $(
            $(#[$doc])*
            #[inline(always)]
            pub fn $name() {
                if let Some(noted) = timer::noted_failures() {
                    *noted |= 1 << $index;
                }
            }
        )*
    };
}

failures! {
    /// Its periods are counted as lost.
    0 clock_is_throttled: "the kernel throttles a clock: raise kernel.perf_event_max_sample_rate";
    /// The stack that the handler interrupted is not copied.
    1 signal_frame_is_missing:
        "a thread runs on its signal stack, but no signal frame is there: its stacks may be incomplete";
    /// They are counted all the same.
    2 losses_lack_a_time: "more samples were lost than can be dated: give the profiler more CPU time";
    /// The sample waits for them in vain, and its stack is marked.
    3 walker_did_not_run: "the program that reads an interpreter's frames did not run, so they are left out";
}

/// Whether each has been logged.
#[map]
static LOGGED: Array<u32> = Array::with_max_entries(COUNT as u32, 0);

/// Holds [`log_failure`], once that is loaded.
#[map]
pub static FAILURE_LOGGER: ProgramArray = ProgramArray::with_max_entries(1, 0);

const fn padded(message: &str) -> [u8; MESSAGE_BYTES] {
    let mut bytes = [b' '; MESSAGE_BYTES];
    bytes.split_at_mut(message.len()).0.copy_from_slice(message.as_bytes());
    bytes
}

/// Takes the first of the failures that this CPU has noted, and logs it unless that has been done.
#[raw_tracepoint]
fn log_failure(_: RawTracePointContext) -> u32 {
    let Some(noted) = timer::noted_failures() else { return 0 };
    let mut index = noted.trailing_zeros();
    *noted &= noted.wrapping_sub(1);
    forget(&mut index);
    // SAFETY: the pointer is into the map's value. If two CPUs race, both may log.
    let is_first = LOGGED.get_ptr_mut(index).is_some_and(|logged| unsafe { logged.replace(1) } == 0);
    if let Some(message) = MESSAGES.get(index as usize).filter(|_| is_first) {
        // SAFETY: it is a string and some spaces.
        warn!(&(), "{}", unsafe { str::from_utf8_unchecked(message) });
    }
    0
}
