//! Finds how much of the end of a path tells it from others, in time that does not grow with their number.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

/// A path that sorts by its last part first, so that those with the longest common ends are neighbours.
#[derive(Eq, PartialEq)]
struct Backwards<'a>(&'a str);

impl Ord for Backwards<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.rsplit('/').cmp(other.0.rsplit('/'))
    }
}

impl PartialOrd for Backwards<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A set of paths.
#[derive(Default)]
pub struct Paths<'a>(BTreeSet<Backwards<'a>>);

impl<'a> Paths<'a> {
    pub fn insert(&mut self, path: &'a str) {
        self.0.insert(Backwards(path));
    }

    /// How many last parts tell `path` from all others that `count`. None if there are none.
    pub fn parts_needed(&self, path: &'a str, count: impl Fn(&str) -> bool) -> Option<usize> {
        let before = self.0.range(..Backwards(path)).rfind(|other| count(other.0));
        let after = self.0.range((Excluded(Backwards(path)), Unbounded)).find(|other| count(other.0));
        before.into_iter().chain(after).map(|other| shared_parts(path, other.0) + 1).max()
    }

    /// Whether one of them [may be](may_be_same) `path`.
    pub fn may_have(&self, path: &'a str) -> bool {
        self.0.range(Backwards(path)..).next().is_some_and(|longer| may_be_same(longer.0, path))
            || path.match_indices('/').any(|(at, _)| self.0.contains(&Backwards(&path[at + 1..])))
    }
}

/// Whether one is the end of the other. A symbol table has only the end of the path that debug information has.
pub fn may_be_same(one: &str, other: &str) -> bool {
    one.rsplit('/').zip(other.rsplit('/')).all(|(a, b)| a == b)
}

/// How many parts two paths have in common at their ends.
fn shared_parts(one: &str, other: &str) -> usize {
    one.rsplit('/').zip(other.rsplit('/')).take_while(|(a, b)| a == b).count()
}

/// The last `parts` of `path`.
pub fn tail(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(at, _)| &path[at + 1..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn neighbours_tell_what_all_would(all in prop::collection::vec("[ab/]{0,7}", 0..12), path in "[ab/]{0,7}") {
            let mut paths = Paths::default();
            all.iter().for_each(|it| paths.insert(it));
            let others = all.iter().filter(|it| !may_be_same(it, &path));
            let needed = others.map(|it| shared_parts(it, &path) + 1).max();
            prop_assert_eq!(paths.parts_needed(&path, |it| !may_be_same(it, &path)), needed);
            prop_assert_eq!(paths.may_have(&path), all.iter().any(|it| may_be_same(it, &path)));
        }
    }
}
