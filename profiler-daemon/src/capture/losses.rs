//! Reads what the BPF programs had no room for, and when that was.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use aya::maps::{self, MapData, PerCpuArray};
use profiler_common::{LOSS_SLOT, LossCount, LossSlot, lost};

use crate::time::Monotonic;
use crate::trace::Loss;

/// A slot whose latest loss is this old gets no more.
const SETTLED_AFTER: Duration = Duration::from_nanos(2 * LOSS_SLOT);

/// A [`LossSlot`] or a [`LossCount`], in a type that aya accepts.
type Words = [u64; 2];

/// What has been lost since the last look.
#[derive(Default)]
pub struct NewLosses {
    pub samples: Vec<Loss>,
    /// A time in which the ring stayed full, for longer than its losses could be counted by their time.
    pub outage: Option<Range<Monotonic>>,
    pub events: u64,
}

/// The programs' counts, and how much of them has been reported.
pub struct LossCounters {
    totals: PerCpuArray<MapData, u64>,
    reported_totals: [u64; lost::COUNT as usize],
    slots: maps::HashMap<MapData, Words, Words>,
    /// The samples of the slots that may still grow.
    reported_slots: HashMap<Words, u64>,
    latest: Monotonic,
}

impl LossCounters {
    pub fn new(totals: PerCpuArray<MapData, u64>, slots: maps::HashMap<MapData, Words, Words>) -> Self {
        let (reported_totals, reported_slots) = Default::default();
        Self { totals, reported_totals, slots, reported_slots, latest: Monotonic::now() }
    }

    /// All that has not been reported yet. The ring has had room again since `now`.
    pub fn take(&mut self, now: Monotonic) -> NewLosses {
        let [dated, undated, events] =
            [lost::SAMPLES, lost::UNDATED_SAMPLES, lost::EVENTS].map(|index| self.growth(index));
        let samples =
            if dated > 0 || !self.reported_slots.is_empty() { self.read_slots(now) } else { Vec::new() };
        self.latest = samples.iter().map(|loss| loss.time).fold(self.latest, Ord::max);
        let outage = (undated > 0).then(|| std::mem::replace(&mut self.latest, now)..now);
        NewLosses { samples, outage, events }
    }

    fn growth(&mut self, index: u32) -> u64 {
        let Ok(counters) = self.totals.get(&index, 0) else { return 0 };
        let total: u64 = counters.iter().sum();
        total.saturating_sub(std::mem::replace(&mut self.reported_totals[index as usize], total))
    }

    fn read_slots(&mut self, now: Monotonic) -> Vec<Loss> {
        let mut losses = Vec::new();
        for (slot, count) in self.slots.iter().flatten().collect::<Vec<_>>() {
            let trigger = bytemuck::cast::<_, LossSlot>(slot).trigger.into();
            let count = bytemuck::cast::<_, LossCount>(count);
            let time = Monotonic(count.time);
            let samples = count.samples.saturating_sub(self.reported_slots.remove(&slot).unwrap_or(0));
            losses.extend((samples > 0).then_some(Loss { time, trigger, samples }));
            if now - time < SETTLED_AFTER || self.slots.remove(&slot).is_err() {
                self.reported_slots.insert(slot, count.samples);
            }
        }
        losses.sort_by_key(|loss| loss.time);
        losses
    }
}
