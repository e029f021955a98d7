//! The frames and unwind rules at the addresses of one binary that samples have had.

use std::cell::Cell;

use hashbrown::HashMap;

use crate::address::FileOffset;
use crate::budget::{Budget, Hold, Part};
use crate::trace::{UnusedFrames, UpdateBuffer};
use crate::unwind::{Position, Site};

/// The cached sites, by offset. None is for an address that can have no frame.
pub struct Sites {
    /// Return addresses are few, and come again and again.
    calls: HashMap<FileOffset, Option<Site>>,
    /// A large program keeps being interrupted at new ones. Each has whether it has come again.
    leaves: HashMap<FileOffset, (Option<Site>, Cell<bool>)>,
    held: Hold,
}

impl Sites {
    pub fn new(budget: &Budget) -> Self {
        Self { calls: HashMap::new(), leaves: HashMap::new(), held: budget.hold(Part::Unwinding, 0) }
    }

    #[inline(always)]
    pub fn get(&self, offset: FileOffset, position: Position) -> Option<&Option<Site>> {
        match position {
            Position::AfterCall => self.calls.get(&offset),
            Position::Interrupted => self.leaves.get(&offset).map(|(site, has_come_again)| {
                has_come_again.set(true);
                site
            }),
        }
    }

    pub fn insert(&mut self, offset: FileOffset, position: Position, site: Option<Site>) {
        match position {
            Position::AfterCall => _ = self.calls.insert(offset, site),
            Position::Interrupted => _ = self.leaves.insert(offset, (site, Cell::new(false))),
        }
        self.count_bytes();
    }

    pub fn count(&self) -> usize {
        self.calls.len() + self.leaves.len()
    }

    /// Forgets the sites whose frames are `unused`, and those without a frame.
    pub fn forget_unused(&mut self, unused: &UnusedFrames, updates: &mut UpdateBuffer) {
        let is_unused = |site: &Option<Site>| site.as_ref().is_none_or(|it| unused.contains(it.frame));
        let calls = self.calls.extract_if(|_, site| is_unused(site)).map(|(_, site)| site);
        let leaves = self.leaves.extract_if(|_, (site, _)| is_unused(site)).map(|(_, (site, _))| site);
        updates.release(calls.chain(leaves).flatten().map(|site| site.frame));
        self.shrink();
    }

    /// Forgets the leaves that have not come again since the last call.
    pub fn forget_rare_leaves(&mut self, updates: &mut UpdateBuffer) {
        let rare = self.leaves.extract_if(|_, (_, has_come_again)| !has_come_again.take());
        updates.release(rare.filter_map(|(_, (site, _))| Some(site?.frame)));
        self.shrink();
    }

    pub fn clear(&mut self, updates: &mut UpdateBuffer) {
        let sites =
            self.calls.drain().map(|(_, site)| site).chain(self.leaves.drain().map(|(_, (site, _))| site));
        updates.release(sites.flatten().map(|site| site.frame));
        self.shrink();
    }

    fn shrink(&mut self) {
        self.calls.shrink_to_fit();
        self.leaves.shrink_to_fit();
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        let bytes = self.calls.allocation_size() + self.leaves.allocation_size();
        if bytes != self.held.bytes() {
            self.held.set(bytes);
        }
    }
}
