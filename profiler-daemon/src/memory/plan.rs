//! How the budget is divided.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{MIB, usage};

/// The program's code, its threads' stacks and the kernel's symbols.
const PROGRAM_BYTES: usize = 12 * MIB;
/// Without a budget, a file still may not inflate to more than this.
const MOST_SYMBOL_BYTES: usize = 2048 * MIB;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The budget and the levels within it, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The budget.
    pub limit: usize,
    /// Nothing is granted beyond this. The rest is for a drain, the queue and mapped pages, which do not ask.
    pub ceiling: usize,
    /// When what lasts is above this, everything that can go does.
    pub alarm: usize,
    /// When what lasts is above this, history and caches give way, each down to a share.
    pub usual: usize,
    /// The most that history gets.
    pub history: usize,
    /// Symbols and debug information beyond this are dropped once they are idle.
    pub usual_symbols: usize,
    /// The most that they get.
    pub most_symbols: usize,
    /// The size of the queue for naming, and of the resident pages of binaries.
    pub buffer: usize,
}

impl Plan {
    fn new(limit: usize, kernel: usize) -> Self {
        let room = limit.saturating_sub(kernel + PROGRAM_BYTES);
        // A small budget is mostly for what lasts. The default one keeps that within 64 MiB.
        let lasting = (room / 8 * 5).min(room.saturating_sub(76 * MIB).max(30 * MIB));
        let buffer = (room / 24).clamp(MIB / 2, 8 * MIB);
        let ceiling = limit.saturating_sub(4 * buffer.max(MIB));
        Self {
            limit,
            ceiling,
            alarm: ceiling.saturating_sub(room / 12),
            usual: limit - room + lasting,
            history: lasting,
            usual_symbols: (lasting / 2).min(MOST_SYMBOL_BYTES / 2),
            most_symbols: (room / 2).min(MOST_SYMBOL_BYTES),
            buffer,
        }
    }

    /// Whether there is a budget. `record` has none.
    pub fn is_bounded(&self) -> bool {
        self.limit != usize::MAX
    }
}

/// Sets the budget of this process, of which the ring will take `ring`.
pub fn set_limit(bytes: usize, ring: usize) {
    usage::KERNEL.store(ring, Relaxed);
    LIMIT.store(bytes, Relaxed);
}

/// The present plan.
pub fn plan() -> Plan {
    Plan::new(LIMIT.load(Relaxed), usage::kernel_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_in_order_for_every_budget() {
        for limit in (40..4096).map(|mebibytes| mebibytes * MIB).chain([usize::MAX]) {
            let plan = Plan::new(limit, 12 * MIB);
            assert!([plan.usual, plan.alarm, plan.ceiling, plan.limit].is_sorted(), "{plan:?}");
            assert!(plan.usual_symbols <= plan.most_symbols, "{plan:?}");
        }
    }
}
