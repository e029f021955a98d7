//! A block's samples: stacks in the order of their tree, each stored as its difference from the one before.

use std::io;
use std::ops::AddAssign;

use prost::Message;
use prost::bytes::Bytes;

use super::dictionary::{Dictionary, Import};
use super::index::{Part, kind};
use super::table::{Coding, Column, Row, Table, corrupt, encode, row};
use crate::trace::{FrameId, StackId, StackTree};

/// No stack copy is large enough for more frames.
const MAX_DEPTH: usize = 1 << 18;

row! {
    /// The samples of one stack in one cell.
    struct StackRow {
        /// How many frames of the previous row's stack it lacks.
        popped: u32 = Plain,
        /// How many frames it has after the rest.
        pushed: u32 = Plain,
        cell: u32 = Plain,
        samples: u32 = Plain,
        /// Unless all of them had this very stack: how many did, plus 1.
        own: u32 = Plain,
        /// Their weight beyond one period each.
        extra_weight: i64 = Plain,
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct StacksMessage {
    #[prost(message, optional, tag = "1")]
    rows: Option<Table>,
    /// Each pushed frame, by [`Dictionary::call_number`].
    #[prost(message, optional, tag = "2")]
    calls: Option<Column>,
}

/// What some samples add up to.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Totals {
    /// How many were taken.
    pub samples: u64,
    /// How many of those had the very stack that they are counted under. Thinning has moved the others there.
    pub own: u64,
    /// What they stand for.
    pub weight: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.own = self.own.saturating_add(other.own);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

/// The samples of one stack in one stratum: a cell of a block, or a thread of a reply. Thinning keeps each stratum's
/// totals.
#[derive(Clone, Copy, Debug)]
pub struct Weighted<Stack = StackId> {
    /// The stack.
    pub stack: Stack,
    /// The stratum's number.
    pub stratum: u32,
    /// What they add up to.
    pub totals: Totals,
}

impl<Stack: Copy + Eq> Weighted<Stack> {
    /// Sorts `rows` by `key`, and adds up those that have the same stack and stratum.
    pub fn sum<Key: Ord>(rows: &mut Vec<Self>, key: impl Fn(&Self) -> Key) {
        rows.sort_unstable_by_key(key);
        rows.dedup_by(|next, kept| {
            let is_same = (next.stack, next.stratum) == (kept.stack, kept.stratum);
            if is_same {
                kept.totals += next.totals;
            }
            is_same
        });
    }
}

/// How much there is in a [`StacksMessage`], so that a query can plan without reading it.
#[derive(Clone, Copy, Default)]
pub struct StacksSize {
    pub rows: u64,
    /// The distinct stacks.
    pub stacks: u64,
    /// The sum of their depths.
    pub frames: u64,
    pub weight: u64,
}

impl StacksSize {
    /// `part`, as that of these stacks.
    pub fn describe(self, part: Part) -> Part {
        Part {
            kind: kind::STACKS,
            rows: self.rows,
            stacks: self.stacks,
            frames: self.frames,
            weight: self.weight,
            ..part
        }
    }
}

/// Encodes `rows`, whose strata are cells. `number` gives the number in `dictionary` of a frame of `tree`.
pub fn encode_stacks(
    tree: &StackTree,
    rows: &mut Vec<Weighted>,
    period: u64,
    dictionary: &mut Dictionary,
    mut number: impl FnMut(FrameId, &mut Dictionary) -> u32,
) -> (StacksMessage, StacksSize) {
    let order = tree.preorder();
    Weighted::sum(rows, |row| (order.rank(row.stack), row.stratum));
    let (mut stored, mut calls, mut size) =
        (Vec::with_capacity(rows.len()), Vec::new(), StacksSize::default());
    // The previous row's nodes from the root on, with their frames' numbers.
    let mut path: Vec<(StackId, u32)> = Vec::new();
    let mut new_nodes = Vec::new();
    for &Weighted { stack, stratum, totals } in rows.iter() {
        let (mut node, mut depth) = (stack, order.depth(stack));
        while let Some((caller, frame)) =
            tree.node(node).filter(|_| path.get(depth - 1).is_none_or(|it| it.0 != node))
        {
            new_nodes.push((node, frame));
            (node, depth) = (caller, depth - 1);
        }
        let (popped, pushed) = ((path.len() - depth) as u32, new_nodes.len() as u32);
        path.truncate(depth);
        while let Some((node, frame)) = new_nodes.pop() {
            let callee = number(frame, dictionary);
            calls.push(dictionary.call_number(path.last().map(|it| it.1), callee));
            path.push((node, callee));
        }
        let samples = totals.samples.try_into().unwrap_or(u32::MAX);
        let own = if totals.own < samples.into() { totals.own as u32 + 1 } else { 0 };
        let extra_weight = totals.weight.wrapping_sub(period.wrapping_mul(samples.into())).cast_signed();
        stored.push(StackRow { popped, pushed, cell: stratum, samples, own, extra_weight });

        let is_new = u64::from(popped + pushed > 0);
        (size.rows, size.stacks) = (size.rows + 1, size.stacks + is_new);
        size.frames += is_new * path.len() as u64;
        size.weight = size.weight.saturating_add(totals.weight);
    }
    let calls = (!calls.is_empty()).then(|| Column::encode(calls.into_iter().map(i64::from), Coding::Plain));
    (StacksMessage { rows: encode(&stored), calls }, size)
}

/// Samples as they are stored. A stack's frames are worked out only if it is wanted.
#[derive(Default)]
pub struct StoredStacks {
    rows: Vec<StackRow>,
    calls: Vec<u32>,
    /// That of the last row.
    depth: u32,
}

impl StoredStacks {
    /// Adds the rows of one part, or nothing if that is corrupt.
    pub fn append(&mut self, part: Bytes, cells: usize) -> io::Result<()> {
        let (rows, calls) = (self.rows.len(), self.calls.len());
        self.try_append(part, cells).inspect_err(|_| {
            self.rows.truncate(rows);
            self.calls.truncate(calls);
        })
    }

    fn try_append(&mut self, part: Bytes, cells: usize) -> io::Result<()> {
        let (message, first) = (StacksMessage::decode(part)?, self.rows.len());
        StackRow::decode(message.rows, &mut self.rows)?;
        let (mut depth, mut pushed) = (0_usize, self.calls.len());
        for row in &self.rows[first..] {
            depth = depth.checked_sub(row.popped as usize).ok_or_else(corrupt)? + row.pushed as usize;
            pushed += row.pushed as usize;
            if !(1..=MAX_DEPTH).contains(&depth) || row.cell as usize >= cells {
                return Err(corrupt());
            }
        }
        let calls = message.calls.unwrap_or_default();
        self.calls.reserve(calls.len());
        self.calls.extend(calls.decode(Coding::Plain).map(|call| call as u32));
        if pushed != self.calls.len() {
            return Err(corrupt());
        }
        if let Some(first) = self.rows.get_mut(first) {
            first.popped = std::mem::replace(&mut self.depth, depth as u32);
        }
        Ok(())
    }

    /// The rows, whose strata are cells. A stack is the number of the first of the rows in a run that have it.
    pub fn rows(&self, period: u64) -> impl Iterator<Item = Weighted<u32>> {
        self.rows.iter().zip(0..).scan(0, move |stack, (row, number)| {
            if (row.popped, row.pushed) != (0, 0) {
                *stack = number;
            }
            let samples = u64::from(row.samples);
            let own = row.own.checked_sub(1).map_or(samples, |own| samples.min(own.into()));
            let weight = period.wrapping_mul(samples).wrapping_add_signed(row.extra_weight);
            Some(Weighted { stack: *stack, stratum: row.cell, totals: Totals { samples, own, weight } })
        })
    }
}

/// Stacks from any number of segments. The frame ids in the tree are numbers in the dictionary.
#[derive(Default)]
pub struct StackSet {
    /// The frames.
    pub dictionary: Dictionary,
    /// The stacks.
    pub tree: StackTree,
}

impl StackSet {
    /// Takes in the stacks of `wanted`, which are among [`StoredStacks::rows`] and in their order.
    pub fn import(
        &mut self,
        stored: &StoredStacks,
        wanted: Vec<Weighted<u32>>,
        import: &mut Import<'_>,
    ) -> io::Result<Vec<Weighted>> {
        let (mut rows, mut rest, mut next) = (stored.rows.iter(), &stored.calls[..], 0);
        // The present stack as call numbers, and as far as it is worked out, as frames and nodes.
        let (mut calls, mut path): (Vec<u32>, Vec<(u32, StackId)>) = Default::default();
        let mut imported = Vec::with_capacity(wanted.len());
        for Weighted { stack, stratum, totals } in wanted {
            for row in rows.by_ref().take((stack + 1 - std::mem::replace(&mut next, stack + 1)) as usize) {
                calls.truncate(calls.len() - row.popped as usize);
                path.truncate(calls.len());
                calls.extend_from_slice(rest.split_off(..row.pushed as usize).unwrap_or_default());
            }
            for &call in &calls[path.len()..] {
                let caller = path.last().copied();
                let frame = import.from.callee(caller.map(|it| it.0), call).ok_or_else(corrupt)?;
                let id = FrameId(import.frame(frame, &mut self.dictionary).ok_or_else(corrupt)?);
                path.push((frame, self.tree.child(caller.map_or(StackId::EMPTY, |it| it.1), id)));
            }
            imported.push(Weighted { stack: path.last().ok_or_else(corrupt)?.1, stratum, totals });
        }
        Ok(imported)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.dictionary.bytes() + self.tree.allocated_bytes()
    }
}
