//! Tells when the VM may have freed the old methods of a class that an agent has redefined.
//!
//! Until JDK 11 it does so within a collection. Since then it may do so at a safepoint of its own, which follows
//! a collection that can unload classes, and which no counter of collections shows.

use std::time::Duration;

use super::vm_structs::{LoadedLibjvm, VmStructs};
use crate::runtime::Memory;
use crate::time::Monotonic;

/// The service thread asks for that safepoint as soon as it has finished its other work.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// The count of redefinitions so far. Only a library that is not stripped names it.
const REDEFINITIONS: &str = "_ZN11JvmtiExport19_redefinition_countE";

/// Watches the safepoints after each collection, in a VM whose agents can redefine classes.
#[derive(Default)]
pub struct Redefinition {
    /// Whether it has a safepoint for the clean-up.
    is_deferred: bool,
    /// The address and size of what is 0 until there is such an agent, whenever that is attached.
    has_agent: Option<(u64, usize)>,
    /// The address of the count of safepoints, and its last value.
    counter: Option<u64>,
    safepoints: Option<u64>,
    /// When a collection was seen whose clean-up may still be to come.
    collected: Option<Monotonic>,
}

impl Redefinition {
    pub fn new(library: LoadedLibjvm<'_>, vm: &VmStructs<'_>, release: u64, counter: Option<u64>) -> Self {
        // JDK 25 may set the flag without any agent, as it does for javac.
        let count = (release >= 22).then(|| library.variable(REDEFINITIONS)).flatten();
        let flag = vm.address(&["JvmtiExport::_can_hotswap_or_post_breakpoint"]).ok();
        let has_agent = count.map(|address| (address, 8)).or(flag.map(|address| (address, 1)));
        Self { is_deferred: release >= 12, has_agent, counter, safepoints: None, collected: None }
    }

    /// Whether methods may have been freed since the last call.
    pub fn may_have_freed(&mut self, has_collected: bool, now: Monotonic, memory: &Memory) -> bool {
        let is_due = has_collected
            && self.has_agent.and_then(|(address, width)| memory.integer(address, 0, width)) != Some(0);
        if is_due && self.is_deferred {
            self.collected = Some(now);
        }
        let Some(collected) = self.collected else { return is_due };
        let safepoints = self.counter.and_then(|counter| memory.word(counter, 0));
        let is_suspect = is_due || safepoints.is_none() || safepoints != self.safepoints;
        self.safepoints = safepoints;
        // JDK 12 to 14 wait for the next safepoint, however late it is.
        if is_suspect && now - collected > LONGEST_DELAY {
            self.collected = None;
        }
        is_suspect
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::model::Tid;
    use crate::target::Volume;

    #[test]
    fn safepoints_after_a_collection_put_methods_in_doubt_only_under_an_agent() {
        let memory = Memory::new(
            std::rc::Rc::new(crate::target::LiveMemory::open(Tid(std::process::id())).unwrap()),
            Volume::Local,
        )
        .unwrap();
        let (agent, safepoints) = (AtomicU64::new(0), AtomicU64::new(0));
        let (has_agent, counter) = (Some((agent.as_ptr() as u64, 8)), Some(safepoints.as_ptr() as u64));
        let mut watch = Redefinition { is_deferred: true, has_agent, counter, ..Redefinition::default() };
        let mut after = |seconds, new_safepoints, has_collected| {
            safepoints.fetch_add(new_safepoints, SeqCst);
            watch.may_have_freed(has_collected, Monotonic(0) + Duration::from_secs(seconds), &memory)
        };
        assert_eq!([after(1, 1, true), after(2, 1, false)], [false, false]);
        agent.store(1, SeqCst);
        assert_eq!([after(3, 1, false), after(4, 1, true)], [false, true]);
        assert_eq!([after(5, 0, false), after(6, 1, false)], [false, true]);
        assert_eq!([after(60, 0, false), after(61, 1, false), after(62, 1, false)], [false, true, false]);
    }
}
