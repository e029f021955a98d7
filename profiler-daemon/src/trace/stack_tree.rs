//! All distinct stacks, as a tree in which they share their root ends.
//!
//! Nodes are compared in full, never by hash alone, so two stacks cannot be taken for each other.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::FrameId;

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

/// The frame of a free slot, whose `caller` is the next free one. No frame has this id.
const FREE: FrameId = FrameId(u32::MAX);

/// The index is in so many tables, since one that doubles takes three times its size for a moment.
const SHARDS: usize = 64;
/// A node, with its part of the free slots.
const NODE_BYTES: usize = size_of::<Node>() * 9 / 8;
/// An id and its control byte, in a table that is half full.
const INDEXED_BYTES: usize = (size_of::<StackId>() + 1) * 2;

/// The shards get unequal shares, or they would all double at once.
fn shard_of(hash: u64) -> usize {
    // A table goes by the lowest bits and the highest.
    let bits = usize::from((hash >> 36) as u16);
    ((bits + ((bits * bits) >> 16)) * SHARDS) >> 17
}

/// The tree.
pub struct StackTree {
    nodes: Vec<Node>,
    /// The nodes in use, but for those in the slot after their caller's, where they are looked for first.
    index: [HashTable<StackId>; SHARDS],
    indexed: usize,
    hasher: DefaultHashBuilder,
    /// The first free slot. A list of them all would grow with every cut, and so cause the next.
    free: StackId,
    used: usize,
    /// The nodes of the previous stack, root first. The next one often begins the same way.
    previous: Vec<(FrameId, StackId)>,
}

impl Default for StackTree {
    fn default() -> Self {
        let (nodes, indexed, hasher, used, previous) = Default::default();
        let index = std::array::from_fn(|_| HashTable::new());
        Self { nodes, index, indexed, hasher, free: EMPTY, used, previous }
    }
}

impl StackTree {
    /// The id of `frames`, which are root first.
    pub fn intern(&mut self, frames: &[FrameId]) -> StackId {
        let shared = self.previous.iter().zip(frames).take_while(|((old, _), new)| old == *new).count();
        self.previous.truncate(shared);
        let mut stack = self.previous.last().map_or(EMPTY, |&(_, id)| id);
        for &frame in &frames[shared..] {
            stack = self.child(stack, frame);
            self.previous.push((frame, stack));
        }
        stack
    }

    /// The stack that is `caller` with `frame` after it.
    pub fn child(&mut self, caller: StackId, frame: FrameId) -> StackId {
        let node = Node { caller, frame };
        // A new stack's nodes are made in a row, so most need neither the index nor its cache misses.
        let next = node.caller.0.wrapping_add(1);
        if self.nodes.get(next as usize) == Some(&node) {
            return StackId(next);
        }
        let hash = self.hasher.hash_one(node);
        let index = &mut self.index[shard_of(hash)];
        if let Some(&id) = index.find(hash, |id| self.nodes[id.0 as usize] == node) {
            return id;
        }
        let id = if let Some(slot) = self.nodes.get_mut(self.free.0 as usize) {
            std::mem::replace(&mut self.free, std::mem::replace(slot, node).caller)
        } else {
            self.nodes.push(node);
            StackId(self.nodes.len() as u32 - 1)
        };
        self.used += 1;
        if id.0 == next {
            return id;
        }
        self.indexed += 1;
        let hash_of = |id: &StackId| self.hasher.hash_one(self.nodes[id.0 as usize]);
        // Left to itself, a table also doubles when tombstones fill it, and a full history would go on growing.
        if index.len() == index.capacity() {
            let roomy = HashTable::with_capacity(index.len() + index.len() / 16 + 1);
            for id in std::mem::replace(index, roomy) {
                index.insert_unique(hash_of(&id), id, hash_of);
            }
        }
        index.insert_unique(hash, id, hash_of);
        id
    }

    /// The frames of `stack`, leaf first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let node = |id: StackId| self.nodes.get(id.0 as usize);
        std::iter::successors(node(stack), move |callee| node(callee.caller)).map(|node| node.frame)
    }

    /// `stack` without its leaf, and that leaf. None if it is empty.
    pub fn node(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.nodes.get(stack.0 as usize).map(|node| (node.caller, node.frame))
    }

    /// The order in which each stack comes right before those that begin with it. The tree must never have been swept.
    pub fn preorder(&self) -> Preorder {
        // Callers come before their callees. So one pass backwards gives each subtree's size, and one forwards its place.
        let mut ranks = vec![1_u32; self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate().rev().filter(|(_, node)| node.caller != EMPTY) {
            ranks[node.caller.0 as usize] += ranks[id];
        }
        let (mut next_ranks, mut next_root, mut depths) = (vec![0; ranks.len()], 0, vec![0; ranks.len()]);
        for (id, node) in self.nodes.iter().enumerate() {
            let next = next_ranks.get_mut(node.caller.0 as usize).unwrap_or(&mut next_root);
            ranks[id] = std::mem::replace(next, *next + ranks[id]);
            next_ranks[id] = ranks[id] + 1;
            depths[id] = depths.get(node.caller.0 as usize).map_or(1, |depth| depth + 1);
        }
        Preorder { ranks, depths }
    }

    /// Drops every node that is no part of the stacks `used`.
    pub fn sweep(&mut self, used: impl Iterator<Item = StackId>) {
        let mut marks = vec![0_u64; self.nodes.len().div_ceil(64)];
        let is_in = |marks: &[u64], id: StackId| marks[id.0 as usize / 64] >> (id.0 % 64) & 1 == 1;
        self.used = 0;
        for mut id in used {
            while let Some(node) = self.nodes.get(id.0 as usize).filter(|_| !is_in(&marks, id)) {
                marks[id.0 as usize / 64] |= 1 << (id.0 % 64);
                (id, self.used) = (node.caller, self.used + 1);
            }
        }
        for index in &mut self.index {
            index.retain(|id| is_in(&marks, *id));
            index.shrink_to(index.len() * 5 / 4, |id| self.hasher.hash_one(self.nodes[id.0 as usize]));
        }
        self.indexed = self.index.iter().map(HashTable::len).sum();
        let end = (0..self.nodes.len() as u32)
            .rposition(|id| is_in(&marks, StackId(id)))
            .map_or(0, |last| last + 1);
        self.nodes.truncate(end);
        self.nodes.shrink_to(end * 9 / 8);
        // The lowest is reused first, so that rows stay rows.
        self.free = EMPTY;
        for id in (0..end as u32).rev().map(StackId).filter(|&id| !is_in(&marks, id)) {
            self.nodes[id.0 as usize] = Node { caller: std::mem::replace(&mut self.free, id), frame: FREE };
        }
        self.previous.clear();
    }

    /// The frames of all nodes.
    pub fn all_frames(&self) -> impl Iterator<Item = FrameId> {
        self.nodes.iter().map(|node| node.frame).filter(|&frame| frame != FREE)
    }

    /// The memory that the nodes in use take, with the slack of their containers.
    pub fn bytes(&self) -> usize {
        self.used * NODE_BYTES + self.indexed * INDEXED_BYTES
    }

    /// The memory that it holds, for free nodes too.
    pub fn allocated_bytes(&self) -> usize {
        let slots: usize = self.index.iter().map(HashTable::allocation_size).sum();
        size_of_val(&self.nodes[..]) + slots
    }
}

/// What [`StackTree::preorder`] finds out about each stack that has frames.
pub struct Preorder {
    ranks: Vec<u32>,
    depths: Vec<u32>,
}

impl Preorder {
    /// Its place in the order.
    pub fn rank(&self, stack: StackId) -> u32 {
        self.ranks[stack.0 as usize]
    }

    /// How many frames it has.
    pub fn depth(&self, stack: StackId) -> usize {
        self.depths[stack.0 as usize] as usize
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
        assert_eq!(tree.intern(&stack(5)), kept);
        assert!(tree.nodes.len() < 2000);
    }

    #[test]
    fn stacks_in_reused_slots_are_found_again_and_the_estimate_covers_them() {
        let mut tree = StackTree::default();
        let mut kept: Vec<(u32, StackId)> = Vec::new();
        for round in 0..12 {
            kept.retain(|(number, _)| (number + round) % 4 != 0);
            tree.sweep(kept.iter().map(|&(_, id)| id));
            kept.extend(
                (round * 9000..(round + 1) * 9000).map(|number| (number, tree.intern(&stack(number)))),
            );
            assert!(kept.iter().all(|&(number, id)| tree.intern(&stack(number)) == id), "round {round}");
        }
        let (estimate, real) = (tree.bytes(), tree.allocated_bytes());
        assert!((real * 9 / 10..real * 5 / 4).contains(&estimate), "{estimate} for {real}");
    }

    #[test]
    fn sweep_never_adds_memory() {
        let mut tree = StackTree::default();
        let long = |number: u32| (0..200).map(|depth| FrameId(number + depth)).collect::<Vec<_>>();
        let ids: Vec<StackId> = (0..1000).map(|number| tree.intern(&long(number))).collect();
        let full = tree.allocated_bytes();
        tree.sweep(ids[500..].iter().copied());
        assert!(tree.allocated_bytes() <= full, "{full} grew to {}", tree.allocated_bytes());
    }

    #[test]
    fn tree_that_only_replaces_its_stacks_does_not_grow() {
        const KEPT: u32 = 200_000;
        let mut tree = StackTree::default();
        let mut ids: Vec<StackId> = (0..KEPT).map(|number| tree.intern(&[FrameId(number)])).collect();
        let full = tree.allocated_bytes();
        for round in 8..48 {
            ids.drain(..KEPT as usize / 8);
            tree.sweep(ids.iter().copied());
            ids.extend((0..KEPT / 8).map(|number| tree.intern(&[FrameId(round * KEPT / 8 + number)])));
        }
        assert!(tree.allocated_bytes() < full + full / 6, "{full} grew to {}", tree.allocated_bytes());
    }
}
