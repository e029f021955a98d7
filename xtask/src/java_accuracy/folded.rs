//! Figures from folded profiles.

use std::collections::{HashMap, HashSet};

/// Stacks, root first, with their counts.
pub struct Folded(Vec<(Vec<String>, u64)>);

/// Percentages by method.
pub type Shares = HashMap<String, f64>;

/// Native names have no dot, but for those of libraries. The two profilers name made-up classes differently.
fn is_comparable_method(frame: &str) -> bool {
    frame.contains('.')
        && ![".so", "::", "_[k]", "$$Lambda", "LambdaForm$"].iter().any(|mark| frame.contains(mark))
}

impl Folded {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter_map(|line| {
            let (stack, count) = line.rsplit_once(' ')?;
            Some((stack.split(';').map(String::from).collect(), count.parse().ok()?))
        });
        Self(lines.collect())
    }

    fn count(&self, is_mark: impl Fn(&str) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|(stack, _)| stack.iter().any(|frame| is_mark(frame)))
            .map(|(_, count)| count)
            .sum()
    }

    /// The number of Java stacks, the percentage that is whole, and the percentage with an unknown method.
    /// A cut stack may be any thread's, so all of them count as Java's, and so do those with a gap.
    pub fn java_wholeness(&self) -> (u64, f64, f64) {
        let is_cut = |frame: &str| frame.starts_with("[incomplete") || frame == "[native frames left out]";
        let all = self.count(|frame| is_cut(frame) || frame == "call_stub");
        let percent = |count: u64| 100.0 * count as f64 / all.max(1) as f64;
        (
            all,
            percent(all - self.count(is_cut)),
            percent(self.count(|frame| frame == "[unknown Java method]")),
        )
    }

    /// Of the samples in Java code, the share in which each method is the innermost, or with `is_total`, anywhere.
    pub fn method_shares(&self, is_total: bool) -> Shares {
        let stacks = self.0.iter().filter(|(stack, _)| stack.iter().any(|frame| is_comparable_method(frame)));
        let all: u64 = stacks.clone().map(|(_, count)| count).sum();
        let mut shares = Shares::new();
        for (stack, count) in stacks {
            let methods = stack.iter().rev().filter(|frame| is_comparable_method(frame));
            for method in methods.take(if is_total { usize::MAX } else { 1 }).collect::<HashSet<_>>() {
                *shares.entry(method.clone()).or_default() += 100.0 * *count as f64 / all as f64;
            }
        }
        shares
    }
}

/// Among the `hottest` methods of either side, the one on which they differ most, and by how many points.
pub fn largest_difference<'a>(a: &'a Shares, b: &'a Shares, hottest: usize) -> Option<(&'a str, f64)> {
    let top = |shares: &'a Shares| {
        let mut methods: Vec<&String> = shares.keys().collect();
        methods.sort_by(|x, y| shares[*y].total_cmp(&shares[*x]));
        methods.into_iter().take(hottest)
    };
    let share = |shares: &Shares, method: &String| shares.get(method).copied().unwrap_or(0.0);
    let differences =
        top(a).chain(top(b)).map(|method| (method.as_str(), (share(a, method) - share(b, method)).abs()));
    differences.max_by(|x, y| x.1.total_cmp(&y.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cut_stacks_count_against_java_and_the_vms_own_do_not_count() {
        let profile = Folded::parse(
            "j;call_stub;A.main 7\nj;call_stub;[unknown Java method] 2\nj;[incomplete: x];f 1\nj;gc 90\n",
        );
        assert_eq!(profile.java_wholeness(), (10, 90.0, 20.0));
    }

    #[test]
    fn method_that_one_side_misses_is_the_largest_difference() {
        let ours = Folded::parse("A.main;A.f;libc.so+0x1 3\nA.main;A.g 1\nother 50\n").method_shares(false);
        let peers = Folded::parse("A.main;A.f 2\nA.main;A.f;A.h 2\n").method_shares(false);
        assert_eq!(largest_difference(&ours, &peers, 2), Some(("A.h", 50.0)));
    }
}
