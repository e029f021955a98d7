//! The heaviest part of a call tree, in so many rows.
//!
//! It is grown from the root, heaviest branch first, so the whole tree is never built.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::functions::Functions;
use crate::model::{FrameKind, Sample};

/// A run of other code is folded from this length, and one of the user's own from the second.
const SHORTEST_FOLD: [usize; 2] = [3, 6];

/// How much of a tree is folded away.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Folding {
    /// Nothing.
    None,
    /// Direct recursion, and chains of other code that do not branch.
    Trunks,
    /// Also chains with small branches, and all other code between the user's own functions. So their calls add up,
    /// whichever way a framework took to them.
    HotPath,
}

/// One node. Its callees follow it, heaviest first.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct OutlineRow {
    /// 0 for a root.
    pub depth: usize,
    /// Its function or process.
    pub id: u32,
    /// The most frames that are folded away between its caller and it.
    pub folded: u32,
    /// The weight of the stacks that end here.
    pub own: u64,
    /// The weight of those that pass through.
    pub total: u64,
}

/// The rows, and how many branches are left out at their tips.
pub struct Outline {
    /// Callers first.
    pub rows: Vec<OutlineRow>,
    /// Each has at least one more row.
    pub more: usize,
}

#[derive(Clone, Copy)]
struct Step {
    id: u32,
    folded: u32,
}

struct Path {
    steps: Box<[Step]>,
    weight: u64,
}

/// The paths in `range` are alike up to and with their step at `level`.
#[derive(Clone)]
struct Node {
    range: Range<usize>,
    level: usize,
    total: u64,
}

/// Sorted paths, so that those through one node are neighbours.
struct Tree<'a> {
    functions: &'a Functions<'a>,
    folding: Folding,
    paths: Vec<Path>,
    /// The weight of all paths before each.
    before: Vec<u64>,
}

impl Outline {
    /// At most `rows` nodes of the tree of `samples`. With [`Folding::HotPath`], none is under 1% of them.
    pub fn new<'a>(
        functions: &'a Functions<'a>,
        samples: impl Iterator<Item = &'a Sample> + Clone,
        folding: Folding,
        rows: usize,
    ) -> Self {
        let tree = Tree::new(functions, samples, folding);
        let least = if folding == Folding::HotPath { tree.weight(&(0..tree.paths.len())) / 100 } else { 0 };
        // Each with the place of its caller among the chosen.
        let mut nodes: Vec<(Node, Option<usize>)> =
            tree.branches(0..tree.paths.len(), 0).map(|it| (it, None)).collect();
        let rank = |nodes: &[(Node, _)], index: usize| (nodes[index].0.total, Reverse(index));
        let mut candidates: BinaryHeap<_> = (0..nodes.len()).map(|index| rank(&nodes, index)).collect();
        let (mut chosen, mut callees): (Vec<OutlineRow>, Vec<Vec<usize>>) = Default::default();
        let mut roots = Vec::new();
        while chosen.len() < rows && candidates.peek().is_some_and(|(total, _)| *total >= least) {
            let Some((_, Reverse(index))) = candidates.pop() else { break };
            let ((first, caller), place) = (nodes[index].clone(), chosen.len());
            let node = tree.end_of_fold(&first, caller.is_some_and(|it| functions.is_own(chosen[it].id)));
            let (known, paths) = (nodes.len(), &tree.paths[node.range.clone()]);
            nodes.extend(tree.callees(&node).map(|it| (it, Some(place))));
            candidates.extend((known..nodes.len()).map(|index| rank(&nodes, index)));
            let folded_in = |path: &Path| {
                path.steps[first.level..=node.level].iter().map(|it| it.folded + 1).sum::<u32>() - 1
            };
            chosen.push(OutlineRow {
                depth: caller.map_or(0, |it| chosen[it].depth + 1),
                id: tree.id(&node),
                folded: paths.iter().map(folded_in).max().unwrap_or(0),
                own: node.total - nodes[known..].iter().map(|(it, _)| it.total).sum::<u64>(),
                total: node.total,
            });
            callees.push(Vec::new());
            caller.map_or(&mut roots, |it| &mut callees[it]).push(place);
        }

        let (mut rows, mut pending) = (Vec::with_capacity(chosen.len()), Vec::new());
        let mut next = &mut roots;
        loop {
            next.sort_by_key(|&place| Reverse(chosen[place].total));
            pending.extend(next.iter().rev());
            let Some(place): Option<usize> = pending.pop() else {
                break Self { rows, more: candidates.len() };
            };
            rows.push(chosen[place]);
            next = &mut callees[place];
        }
    }
}

impl<'a> Tree<'a> {
    fn new(
        functions: &'a Functions<'a>,
        samples: impl Iterator<Item = &'a Sample> + Clone,
        folding: Folding,
    ) -> Self {
        let first = samples.clone().next().map(|sample| &sample.task.comm);
        let has_roots = functions.profile.has_process_roots
            && (folding != Folding::HotPath
                || samples.clone().any(|sample| Some(&sample.task.comm) != first));
        let mut ids = Vec::new();
        let path = |sample: &Sample| {
            ids.clear();
            ids.extend(has_roots.then(|| functions.process_of(sample)));
            match folding {
                Folding::HotPath => ids.extend(functions.telling_ids(sample)),
                _ => ids.extend(functions.ids(sample)),
            }
            if folding != Folding::None {
                ids.dedup();
            }
            let steps = match folding {
                Folding::HotPath if ids.iter().any(|&id| functions.is_own(id)) => {
                    around_own_code(functions, &ids)
                }
                _ => ids.iter().map(|&id| Step { id, folded: 0 }).collect(),
            };
            Path { steps, weight: sample.weight }
        };
        let mut paths: Vec<Path> = samples.map(path).collect();
        paths.sort_unstable_by(|a, b| a.steps.iter().map(|it| it.id).cmp(b.steps.iter().map(|it| it.id)));
        let sums = paths.iter().scan(0, |sum, path| {
            *sum += path.weight;
            Some(*sum)
        });
        Self { functions, folding, before: [0].into_iter().chain(sums).collect(), paths }
    }

    fn weight(&self, range: &Range<usize>) -> u64 {
        self.before[range.end] - self.before[range.start]
    }

    fn id(&self, node: &Node) -> u32 {
        self.paths[node.range.start].steps[node.level].id
    }

    /// The nodes at `level` of the paths in `range`, which are alike before it.
    fn branches(&self, mut range: Range<usize>, level: usize) -> impl Iterator<Item = Node> {
        range.start += self.paths[range.clone()].partition_point(|path| path.steps.len() <= level);
        std::iter::from_fn(move || {
            let rest = &self.paths[range.clone()];
            let id = rest.first()?.steps[level].id;
            let own = range.start..range.start + rest.partition_point(|path| path.steps[level].id == id);
            range.start = own.end;
            Some(Node { total: self.weight(&own), range: own, level })
        })
    }

    fn callees(&self, node: &Node) -> impl Iterator<Item = Node> {
        self.branches(node.range.clone(), node.level + 1)
    }

    /// The node that is shown in place of `first`: the end of a long chain that has nearly all its weight, or itself.
    fn end_of_fold(&self, first: &Node, is_called_by_own: bool) -> Node {
        let is_own = self.functions.is_own(self.id(first));
        let share = match self.folding {
            _ if !is_foldable(self.functions, self.id(first)) => return first.clone(),
            Folding::Trunks if !is_own && first.level > 0 => 0.99,
            // The user's first function stays, and so does the first that it calls in other code.
            Folding::HotPath if is_own == is_called_by_own => 0.9,
            _ => return first.clone(),
        };
        let next = |node: &Node| {
            let is_alike = |id| is_foldable(self.functions, id) && self.functions.is_own(id) == is_own;
            self.callees(node)
                .find(|it| it.total as f64 >= share * first.total as f64 && is_alike(self.id(it)))
        };
        let last = std::iter::successors(Some(first.clone()), next).last();
        last.filter(|last| last.level - first.level + 1 >= SHORTEST_FOLD[usize::from(is_own)])
            .unwrap_or(first.clone())
    }
}

/// Processes, groups and gaps in a stack always show.
fn is_foldable(functions: &Functions<'_>, id: u32) -> bool {
    functions.get(id).kind.is_some_and(|kind| kind != FrameKind::Marker)
}

/// `ids`, with only the last function of each run of other code. A run that ends the user's code keeps its first too.
fn around_own_code(functions: &Functions<'_>, ids: &[u32]) -> Box<[Step]> {
    let is_other = |id: u32| is_foldable(functions, id) && !functions.is_own(id);
    let last_own = ids.iter().rposition(|&id| functions.is_own(id)).unwrap_or(0);
    let (mut steps, mut folded) = (Vec::new(), 0);
    for (at, &id) in ids.iter().enumerate() {
        if is_other(id) && at != last_own + 1 && ids.get(at + 1).is_some_and(|&next| is_other(next)) {
            folded += 1;
        } else {
            steps.push(Step { id, folded: std::mem::take(&mut folded) });
        }
    }
    steps.into()
}
