//! All distinct stacks, as a tree in which they share their root ends.
//!
//! Nodes are compared in full, never by hash alone, so two stacks cannot be taken for each other.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::trace::FrameId;

/// A stack: the node of its leaf.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct StackId(u32);

const EMPTY: StackId = StackId(u32::MAX);

impl StackId {
    /// The stack without frames.
    pub const EMPTY: Self = EMPTY;
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Node {
    caller: StackId,
    frame: FrameId,
}

/// Fills a free slot. No frame has its id.
const FREE: Node = Node { caller: EMPTY, frame: FrameId(u32::MAX) };

/// The tree.
#[derive(Default)]
pub struct StackTree {
    nodes: Vec<Node>,
    /// The nodes in use.
    index: HashTable<StackId>,
    hasher: DefaultHashBuilder,
    free: Vec<StackId>,
    /// The nodes of the previous stack, root first. The next one often begins the same way.
    previous: Vec<(FrameId, StackId)>,
}

impl StackTree {
    /// The id of `frames`, which are root first.
    pub fn intern(&mut self, frames: &[FrameId]) -> StackId {
        let shared = self.previous.iter().zip(frames).take_while(|((old, _), new)| old == *new).count();
        self.previous.truncate(shared);
        let mut stack = self.previous.last().map_or(EMPTY, |&(_, id)| id);
        for &frame in &frames[shared..] {
            stack = self.child(Node { caller: stack, frame });
            self.previous.push((frame, stack));
        }
        stack
    }

    fn child(&mut self, node: Node) -> StackId {
        // A new stack's nodes are made in a row, so the next slot often spares the index's cache misses.
        let next = node.caller.0.wrapping_add(1);
        if self.nodes.get(next as usize) == Some(&node) {
            return StackId(next);
        }
        let hash = self.hasher.hash_one(node);
        if let Some(&id) = self.index.find(hash, |id| self.nodes[id.0 as usize] == node) {
            return id;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(node);
            StackId(self.nodes.len() as u32 - 1)
        });
        self.nodes[id.0 as usize] = node;
        self.index.insert_unique(hash, id, |id| self.hasher.hash_one(self.nodes[id.0 as usize]));
        id
    }

    /// The frames of `stack`, leaf first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let node = |id: StackId| self.nodes.get(id.0 as usize);
        std::iter::successors(node(stack), move |callee| node(callee.caller)).map(|node| node.frame)
    }

    /// Drops every node that is no part of the stacks `used`.
    pub fn sweep(&mut self, used: impl Iterator<Item = StackId>) {
        let mut is_used = vec![false; self.nodes.len()];
        for mut id in used {
            while let Some(mark @ false) = is_used.get_mut(id.0 as usize) {
                *mark = true;
                id = self.nodes[id.0 as usize].caller;
            }
        }
        self.free.extend(self.index.extract_if(|id| !is_used[id.0 as usize]));
        self.free.iter().for_each(|id| self.nodes[id.0 as usize] = FREE);
        // The lowest is reused first, so that rows stay rows.
        self.free.sort_unstable_by(|a, b| b.cmp(a));
        self.index.shrink_to(self.index.len() * 3 / 2, |id| self.hasher.hash_one(self.nodes[id.0 as usize]));
        self.previous.clear();
    }

    /// The frames of all nodes.
    pub fn all_frames(&self) -> impl Iterator<Item = FrameId> {
        self.index.iter().map(|id| self.nodes[id.0 as usize].frame)
    }

    /// The memory that the nodes in use take, with the slack of their containers.
    pub fn bytes(&self) -> usize {
        self.index.len() * 20
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn stack(number: u32) -> Vec<FrameId> {
        (0..17).map(|bit| FrameId(number >> bit & 1)).collect()
    }

    fn read(tree: &StackTree, id: StackId) -> Vec<FrameId> {
        tree.frames(id).collect::<Vec<_>>().into_iter().rev().collect()
    }

    #[test]
    fn hundred_thousand_similar_stacks_stay_apart() {
        let mut tree = StackTree::default();
        let ids: Vec<StackId> = (0..100_000).map(|number| tree.intern(&stack(number))).collect();
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), 100_000);
        for (number, id) in (0..).zip(ids) {
            assert_eq!(read(&tree, id), stack(number));
            assert_eq!(tree.intern(&stack(number)), id);
        }
    }

    #[test]
    fn sweep_keeps_used_stacks_and_reuses_the_rest() {
        let mut tree = StackTree::default();
        let kept = tree.intern(&stack(5));
        for round in 1..20 {
            (0..100).for_each(|number| _ = tree.intern(&stack(round * 100 + number)));
            tree.sweep([kept].into_iter());
            assert_eq!(tree.all_frames().count(), 17);
        }
        assert_eq!(read(&tree, kept), stack(5));
        assert!(tree.nodes.len() < 2000);
    }
}
