//! Rare failures, which the daemon logs through aya-log. Each is logged once, since it may come with every sample.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use aya_log_ebpf::warn;

macro_rules! failures {
    ($($(#[$doc:meta])* $index:literal $name:ident: $message:literal;)*) => {
        /// Whether each has been logged.
        #[map]
        static LOGGED: Array<u32> = Array::with_max_entries([$($index),*].len() as u32, 0);

        $(
            $(#[$doc])*
            #[inline(never)]
            pub fn $name() {
                if is_first($index) {
                    warn!(&(), $message);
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

/// If two CPUs race, both may log.
#[inline(always)]
fn is_first(index: u32) -> bool {
    // SAFETY: the pointer is into the map's value.
    LOGGED.get_ptr_mut(index).is_some_and(|logged| unsafe { logged.replace(1) } == 0)
}
