//! Pyroscope's flame graphs: one list of nodes for each depth, which Grafana nests by their positions alone.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;
use profiler_proto::pyroscope::Level;

use crate::formats::stack_names;
use crate::model::{Frame, FrameKind, Profile};

/// Pyroscope's default.
const USUAL_NODES: usize = 8192;
const MOST_NODES: usize = 1 << 17;
/// Stands for the children of a node that were too small to keep.
const OTHER: &str = "other";

/// The stacks of `SIDES` profiles, merged by name. A parent comes before its children, and the root first.
pub(super) struct Tree<const SIDES: usize> {
    nodes: Vec<Node<SIDES>>,
    names: Vec<Arc<str>>,
}

#[derive(Clone, Copy)]
struct Node<const SIDES: usize> {
    parent: u32,
    name: u32,
    total: [i64; SIDES],
    own: [i64; SIDES],
}

/// A node with its left edge. `other` has no index.
struct Placed<const SIDES: usize> {
    index: Option<u32>,
    left: [i64; SIDES],
    total: [i64; SIDES],
}

impl<const SIDES: usize> Tree<SIDES> {
    /// Each stack is rooted at the name of its process, as in pushed profiles.
    pub fn new(profiles: [Option<Profile>; SIDES]) -> Self {
        let node = |parent, name| Node { parent, name, total: [0; SIDES], own: [0; SIDES] };
        let (mut nodes, mut names) = (vec![node(0, 0)], vec![Arc::from("total")]);
        let (mut children, mut ids) = (HashMap::new(), HashMap::new());
        let mut names_of = |frame: &Arc<Frame>| -> Vec<u32> {
            let id = |name: String| {
                *ids.entry(Arc::<str>::from(name)).or_insert_with_key(|name| {
                    names.push(Arc::clone(name));
                    names.len() as u32 - 1
                })
            };
            stack_names(std::slice::from_ref(frame)).into_iter().map(id).collect()
        };
        for (side, profile) in profiles.iter().enumerate() {
            let Some(profile) = profile else { continue };
            let frames: Vec<_> = profile.frames.iter().map(&mut names_of).collect();
            let mut roots = HashMap::new();
            for sample in &profile.samples {
                let comm = &sample.task.comm;
                let root = roots
                    .entry(comm)
                    .or_insert_with(|| names_of(&Frame::plain(FrameKind::Marker, &**comm).into()));
                let (weight, mut at) = (sample.weight.cast_signed(), 0);
                nodes[0].total[side] += weight;
                for &name in root.iter().chain(sample.stack.iter().flat_map(|&frame| &frames[frame as usize]))
                {
                    at = *children.entry((at, name)).or_insert_with(|| {
                        nodes.push(node(at, name));
                        nodes.len() as u32 - 1
                    });
                    nodes[at as usize].total[side] += weight;
                }
                nodes[at as usize].own[side] += weight;
            }
        }
        Self { nodes, names }
    }

    pub fn totals(&self) -> [i64; SIDES] {
        self.nodes[0].total
    }

    /// The names, the levels and the largest self time of a graph of the `max_nodes` widest nodes.
    pub fn levels(&self, max_nodes: i64) -> (Vec<String>, Vec<Level>, i64) {
        let children = self.widest_by_parent(match usize::try_from(max_nodes) {
            Ok(0) => USUAL_NODES,
            most => most.unwrap_or(MOST_NODES).min(MOST_NODES),
        });
        let (mut names, mut places) = (Vec::new(), HashMap::new());
        let (mut levels, mut max_self) = (Vec::new(), 0);
        let mut level = vec![Placed { index: Some(0), left: [0; SIDES], total: self.totals() }];
        while !level.is_empty() {
            let (mut values, mut next, mut edge) = (Vec::new(), Vec::new(), [0; SIDES]);
            for Placed { index, left, total } in level {
                let node = index.map(|index| &self.nodes[index as usize]);
                let (name, own) =
                    node.map_or((OTHER, total), |node| (&self.names[node.name as usize], node.own));
                for side in 0..SIDES {
                    values.extend([left[side] - edge[side], total[side], own[side]]);
                    max_self = max_self.max(own[side]);
                }
                values.push(*places.entry(name).or_insert_with(|| {
                    names.push(name.to_owned());
                    names.len() as i64 - 1
                }));
                edge = sum(left, total);
                let mut left = sum(left, own);
                for &child in index.and_then(|index| children.get(&index)).into_iter().flatten() {
                    let total = self.nodes[child as usize].total;
                    next.push(Placed { index: Some(child), left, total });
                    left = sum(left, total);
                }
                if left != edge {
                    next.push(Placed {
                        index: None,
                        left,
                        total: std::array::from_fn(|it| edge[it] - left[it]),
                    });
                }
            }
            levels.push(Level { values });
            level = next;
        }
        (names, levels, max_self)
    }

    /// Siblings are in the order of their names. No node is wider than its parent, so none is an orphan.
    fn widest_by_parent(&self, most: usize) -> HashMap<u32, Vec<u32>> {
        let node = |index: u32| &self.nodes[index as usize];
        let mut kept: Vec<u32> = (1..self.nodes.len() as u32).collect();
        kept.sort_unstable_by_key(|&index| (Reverse(node(index).total.iter().sum::<i64>()), index));
        kept.truncate(most);
        kept.sort_unstable_by_key(|&index| &self.names[node(index).name as usize]);
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        kept.into_iter().for_each(|index| children.entry(node(index).parent).or_default().push(index));
        children
    }
}

fn sum<const SIDES: usize>(one: [i64; SIDES], other: [i64; SIDES]) -> [i64; SIDES] {
    std::array::from_fn(|side| one[side] + other[side])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::tests::fixture;

    fn profile(stacks: &[(&str, u64)]) -> Option<Profile> {
        let (mut profile, task) = (fixture::empty(), fixture::task(7, "app", "app"));
        for (stack, weight) in stacks {
            fixture::add(&mut profile, &task, stack.split(';').map(fixture::native), *weight);
        }
        Some(profile)
    }

    fn drawn<const SIDES: usize>(tree: &Tree<SIDES>, max_nodes: i64) -> (String, Vec<Vec<i64>>, i64) {
        let (names, levels, max_self) = tree.levels(max_nodes);
        (names.join(" "), levels.into_iter().skip(2).map(|level| level.values).collect(), max_self)
    }

    #[test]
    fn children_begin_after_their_parents_own_time() {
        let tree = Tree::new([profile(&[("main;b;c", 2), ("main", 1), ("main;a", 3)])]);
        let levels = vec![vec![0, 6, 1, 2], vec![1, 3, 3, 3, 0, 2, 0, 4], vec![4, 2, 2, 5]];
        assert_eq!(drawn(&tree, 0), ("total app main a b c".into(), levels, 3));
    }

    #[test]
    fn narrow_nodes_fold_into_other_and_keep_their_time() {
        let tree = Tree::new([profile(&[("main;b;c", 2), ("main;d", 2), ("main;z", 3)])]);
        let levels = vec![vec![0, 7, 0, 2], vec![0, 3, 3, 3, 0, 4, 4, 4]];
        assert_eq!(drawn(&tree, 3), ("total app main z other".into(), levels, 4));
    }

    #[test]
    fn difference_places_each_side_by_itself() {
        let tree = Tree::new([profile(&[("a", 1), ("b;c", 2)]), profile(&[("b", 4), ("b;c", 5)])]);
        let levels = vec![vec![0, 1, 1, 0, 0, 0, 2, 0, 2, 0, 0, 9, 4, 3], vec![1, 2, 2, 4, 5, 5, 4]];
        assert_eq!((tree.totals(), drawn(&tree, -1)), ([3, 9], ("total app a b c".into(), levels, 5)));
    }
}
