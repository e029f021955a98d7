//! How the budget is divided.

use super::MIB;

/// The program's code, its threads' stacks and the kernel's symbols.
const PROGRAM_BYTES: usize = 12 * MIB;
/// Without a budget, a file still may not inflate to more than this.
const MAX_SYMBOL_BYTES: usize = 2048 * MIB;

/// The off-CPU programs, with their maps.
const TIMING_BYTES: usize = 7 * MIB;
/// While they are loaded, the kernel's BTF takes up to this many times its size.
const BTF_FACTOR: usize = 4;

/// The budget and the levels within it, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The budget.
    pub limit: usize,
    /// Nothing is granted beyond this. The rest is for a drain, the queue and mapped pages, which do not ask.
    pub ceiling: usize,
    /// Above this many long-lived bytes, all caches are evicted.
    pub high_watermark: usize,
    /// History grows until the long-lived total is this. The rest is kept for requests.
    pub full: usize,
    /// Above this many long-lived bytes besides history, caches are evicted.
    pub low_watermark: usize,
    /// The share of caches, tables and push queues.
    pub caches: usize,
    /// The most that history gets.
    pub history: usize,
    /// What it takes, for a moment, to begin timing waits.
    pub timing: usize,
    /// Symbols and debug information beyond this are dropped once they are idle.
    pub symbols_share: usize,
    /// The most that they get.
    pub max_symbols: usize,
    /// The size of the queue for symbolization, and of the resident pages of binaries.
    pub buffer: usize,
}

impl Plan {
    pub(super) fn new(limit: usize, kernel: usize, btf: usize) -> Self {
        let room = limit.saturating_sub(kernel + PROGRAM_BYTES);
        // A small budget is mostly for long-lived memory. The default one keeps that within 64 MiB.
        let caches = (room / 8 * 5).min(room.saturating_sub(76 * MIB).max(30 * MIB));
        let buffer = (room / 24).clamp(MIB / 2, 8 * MIB);
        let ceiling = limit.saturating_sub(4 * buffer.max(MIB));
        let (high_watermark, timing) = (ceiling.saturating_sub(room / 12), TIMING_BYTES + BTF_FACTOR * btf);
        let low_watermark = limit - room + caches;
        let full = limit
            .saturating_sub(timing + 4 * MIB)
            .min(high_watermark.saturating_sub(buffer))
            .max(low_watermark);
        let history = full - (limit - room);
        Self {
            limit,
            ceiling,
            high_watermark,
            full,
            low_watermark,
            caches,
            history,
            timing,
            symbols_share: (caches / 2).min(MAX_SYMBOL_BYTES / 2),
            max_symbols: (room / 2).min(MAX_SYMBOL_BYTES),
            buffer,
        }
    }

    /// The most that finished live profiles get. It lies above the level to which history grows.
    pub fn recordings(&self) -> usize {
        (self.ceiling.saturating_sub(self.full) / 3 * 2).min(self.limit / 8)
    }

    /// With this much free, a profile is thinned no more than its size calls for.
    pub fn profile(&self) -> usize {
        self.limit / 6
    }

    /// Whether there is a budget. `record` has none.
    pub fn is_bounded(&self) -> bool {
        self.limit != usize::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_in_order_for_every_budget() {
        for limit in (40..4096).map(|mebibytes| mebibytes * MIB).chain([usize::MAX]) {
            let plan = Plan::new(limit, 12 * MIB, 6 * MIB);
            assert!(
                [plan.low_watermark, plan.full, plan.high_watermark, plan.ceiling, plan.limit].is_sorted(),
                "{plan:?}"
            );
            assert!(plan.symbols_share <= plan.max_symbols, "{plan:?}");
        }
    }
}
