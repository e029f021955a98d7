//! Builds profiles, of the past and of live requests alike.

mod address_filter;
mod budget;
mod builder;
pub mod creations;
mod explain;

use std::sync::Arc;

pub use self::builder::Builder;
pub use self::explain::Explainer;
use super::frames::FrameTable;
use crate::budget::Budget;
use crate::model::{Frame, Published, Role, Stop};
use crate::store::{Meaning, StackSet};
use crate::trace::{FrameId, NamedStack, Owner, StackTree, ThreadKey};

/// Gives frame ids their meanings.
pub trait Frames {
    fn frame(&self, id: FrameId) -> Option<Arc<Frame>>;

    /// The labels that `id` stands for, if it is no frame's.
    fn labels(&self, id: FrameId) -> Option<&Published>;

    fn count(&self) -> usize;
}

impl Frames for FrameTable {
    fn frame(&self, id: FrameId) -> Option<Arc<Frame>> {
        self.get(id)
    }

    fn labels(&self, id: FrameId) -> Option<&Published> {
        self.labels(id)
    }

    fn count(&self) -> usize {
        self.count()
    }
}

impl Frames for Vec<Meaning> {
    fn frame(&self, id: FrameId) -> Option<Arc<Frame>> {
        if let Meaning::Frame(frame) = self.get(id.0 as usize)? { Some(Arc::clone(frame)) } else { None }
    }

    fn labels(&self, id: FrameId) -> Option<&Published> {
        if let Meaning::Labels(labels) = self.get(id.0 as usize)? { Some(labels) } else { None }
    }

    fn count(&self) -> usize {
        self.len()
    }
}

/// A set without stacks, whose lowest frame ids are the markers, as [`FrameId::stop`] expects.
pub fn new_stack_set() -> StackSet {
    let mut set = StackSet::default();
    Stop::ALL.into_iter().for_each(|stop| _ = set.dictionary.intern(&Frame::marker(stop), 0));
    set
}

/// What a [`Builder`]'s stacks refer to.
pub struct Context<'a> {
    pub tree: &'a StackTree,
    pub frames: &'a dyn Frames,
    /// Frames beyond the profile's, whose names its own are told apart from.
    pub known: &'a [&'a Arc<Frame>],
    /// What the thread of an owner is for.
    pub role: &'a dyn Fn(&Owner) -> Role,
    /// Who made a thread, and from where.
    pub creation: &'a dyn Fn(ThreadKey) -> Option<(Arc<Owner>, NamedStack)>,
    pub budget: &'a Budget,
}
