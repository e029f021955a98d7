//! Chooses which of a counter's events are sampled. There may be millions a second.
//!
//! Events are taken in blocks. One of each block is chosen at random, and weighs as much as the block is long. A
//! block's length is fixed before its events happen, so each event's expected weight is 1 whatever pattern they
//! follow, and a total is off only by the block that is left unfinished. A fixed period would stay in step with
//! a loop.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::helpers::bpf_get_prandom_u32;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::{COUNTER_SLOTS, SampleFacts};

use crate::losses;
use crate::maps::{RING, setting};
use crate::task::{Task, now};
use crate::thread_times::scatter;

/// Tasks are spread over so many thinners, so that one with many events seldom dilutes another.
const TASK_GROUPS: u32 = 16;
/// With [`GROUP_WINDOW`], about 16,000 events a second of each group reach the filters.
const GROUP_STEP: u64 = 512;
const GROUP_WINDOW: u64 = 64_000_000;
/// This many events of a burst are all sampled, the next as many one in two, and so on.
const SAMPLE_STEP: u64 = 64;
/// A steady flow leaves `step * ln(8)` samples in each window. In a window of this many periods, that is one each.
const WINDOW_PERIODS: u64 = 133;
/// With the ring this many sixteenths full, events are counted as lost. From half full on, the clocks' samples
/// would be thinned.
const MOST_SIXTEENTHS: u64 = 7;

/// The first stage, by slot and group. The kernel runs one perf event's program at a time on a CPU.
#[map]
static GROUP_THINNERS: PerCpuArray<Thinner> = PerCpuArray::with_max_entries(COUNTER_SLOTS * TASK_GROUPS, 0);

/// The second stage, by slot.
#[map]
static CPU_THINNERS: PerCpuArray<Thinner> = PerCpuArray::with_max_entries(COUNTER_SLOTS, 0);

#[repr(C)]
struct Thinner {
    window_start: u64,
    /// The events of this window, an eighth of those of the one before, and so on.
    recent: u64,
    block_length: u64,
    /// How many events of the block are yet to come.
    left: u64,
    /// How many come after the chosen one.
    after_chosen: u64,
}

impl Thinner {
    /// The weight of the next event, or 0 if it is dropped. Blocks grow by one for each `step` recent events.
    #[inline(always)]
    fn weigh(&mut self, time: u64, window: u64, step: u64, doublings: u64) -> u64 {
        let elapsed = time.wrapping_sub(self.window_start);
        if elapsed >= window {
            self.recent >>= 3 * (elapsed / (window | 1)).min(21);
            // A long block must not outlast the events that made it so.
            (self.window_start, self.left) = (time, 0);
        }
        if self.left == 0 {
            self.block_length = (1 + self.recent / step) << doublings;
            self.left = self.block_length;
            // SAFETY: the helper has no preconditions.
            self.after_chosen = (u64::from(unsafe { bpf_get_prandom_u32() }) * self.block_length) >> 32;
        }
        self.recent += 1;
        self.left -= 1;
        if self.left == self.after_chosen { self.block_length } else { 0 }
    }
}

/// Thins the events of every task of the host, which costs less than to ask whether a request wants them.
/// Gives the weight of the current one, or 0.
#[inline(never)]
pub fn thin_before_filters(slot: u32) -> u64 {
    let group = ((scatter(Task::current().0) * u64::from(TASK_GROUPS)) >> 32) as u32;
    let Some(thinner) = GROUP_THINNERS.get_ptr_mut(slot * TASK_GROUPS + group) else { return 0 };
    // SAFETY: the pointer is into this CPU's own value.
    unsafe { &mut *thinner }.weigh(now(), GROUP_WINDOW, GROUP_STEP, 0)
}

/// Thins the wanted events of this CPU to about one in each period, and to fewer as the ring fills. True if that of
/// `facts` is to be sampled, with the weight that it then has.
#[inline(never)]
pub fn thin_to_rate(slot: u32, facts: &mut SampleFacts) -> bool {
    let Some(thinner) = CPU_THINNERS.get_ptr_mut(slot) else { return false };
    let sixteenths_full = RING.query(BPF_RB_AVAIL_DATA.into()) * 16 / (setting!(ring_bytes) | 1);
    let has_room = sixteenths_full < MOST_SIXTEENTHS;
    // Losses take no room, and are counted more exactly in short blocks.
    let doublings = if has_room { sixteenths_full.saturating_sub(1) } else { 0 };
    let (time, window) = (facts.header.time, u64::from(facts.trigger.period) * WINDOW_PERIODS);
    // SAFETY: the pointer is into this CPU's own value.
    facts.weight *= unsafe { &mut *thinner }.weigh(time, window, SAMPLE_STEP, doublings);
    if facts.weight != 0 && !has_room {
        losses::count_samples(time, facts.trigger, facts.weight);
    }
    facts.weight != 0 && has_room
}
