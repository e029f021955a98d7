//! Figures from folded profiles.

use std::collections::{HashMap, HashSet};

use super::inlining::Inlining;

/// Stacks, root first, with their counts.
pub struct Folded(Vec<(Vec<Frame>, u64)>);

struct Frame {
    name: String,
    /// Only async-profiler's profiles tell.
    is_inlined: bool,
}

impl Frame {
    /// async-profiler ends a Java frame with its kind: inlined, compiled by C2 or C1, or interpreted.
    fn parse(text: &str) -> Self {
        let name = ["_[i]", "_[j]", "_[1]", "_[0]"].iter().find_map(|kind| text.strip_suffix(kind));
        // Only we tell overloads apart.
        let name = name.unwrap_or(text).split(['(', ' ']).next().filter(|_| !text.starts_with('['));
        Self { name: name.unwrap_or(text).to_owned(), is_inlined: text.ends_with("_[i]") }
    }
}

/// Percentages by method.
pub type Shares = HashMap<String, f64>;

/// Native names have no dot, but for those of libraries and of the parts that compilers split off.
fn is_method(frame: &str) -> bool {
    let marks = [".so", "::", "_[k]", ".part.", ".isra.", ".constprop.", ".cold"];
    let is_native = |mark: &&str| match frame.split_once(mark) {
        Some((_, rest)) => *mark != ".so" || !rest.starts_with(char::is_alphabetic),
        None => false,
    };
    frame.contains('.') && !marks.iter().any(is_native)
}

/// The two profilers name made-up classes differently.
fn is_comparable_method(frame: &str) -> bool {
    is_method(frame) && !["$$Lambda", "LambdaForm$"].iter().any(|mark| frame.contains(mark))
}

impl Folded {
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter_map(|line| {
            let (stack, count) = line.rsplit_once(' ')?;
            Some((stack.split(';').map(Frame::parse).collect(), count.parse().ok()?))
        });
        Self(lines.collect())
    }

    fn count(&self, is_mark: impl Fn(&str) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|(stack, _)| stack.iter().any(|frame| is_mark(&frame.name)))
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
        let stacks =
            self.0.iter().filter(|(stack, _)| stack.iter().any(|frame| is_comparable_method(&frame.name)));
        let all: u64 = stacks.clone().map(|(_, count)| count).sum();
        let mut shares = Shares::new();
        for (stack, count) in stacks {
            let methods =
                stack.iter().rev().map(|frame| &frame.name).filter(|frame| is_comparable_method(frame));
            for method in methods.take(if is_total { usize::MAX } else { 1 }).collect::<HashSet<_>>() {
                *shares.entry(method.clone()).or_default() += 100.0 * *count as f64 / all as f64;
            }
        }
        shares
    }

    /// Of the samples in Java code, the share in which each method is the innermost Java frame.
    pub fn self_shares(&self) -> Shares {
        self.holder_shares(|_, callees| callees.is_empty())
    }

    /// The same, but a sample also counts for each method that its innermost one is inlined into, be it here or
    /// in the run that `other` is of. The compilers choose differently each time.
    pub fn shares_with_inlined(&self, other: &Inlining) -> Shares {
        let is_made_up = |name: &str| is_method(name) && !is_comparable_method(name);
        self.holder_shares(|holder, callees| {
            callees.iter().all(|it| it.is_inlined || is_made_up(&it.name) || other.holds(holder, &it.name))
        })
    }

    /// Of the samples in Java code, the percentage whose innermost Java frame is inlined.
    pub fn inlined_percent(&self) -> f64 {
        let inlined = self.java_stacks().filter(|(frames, _)| frames[0].is_inlined);
        inlined.map(|(_, percent)| percent).sum()
    }

    /// `holds` tells whether a method gets the samples of a stack in which it has those callees.
    fn holder_shares(&self, holds: impl Fn(&str, &[&Frame]) -> bool) -> Shares {
        let mut shares = Shares::new();
        for (frames, percent) in self.java_stacks() {
            let holders = (0..frames.len()).filter(|&at| holds(&frames[at].name, &frames[..at]));
            let names = holders.map(|at| &frames[at].name);
            for name in names.filter(|name| is_comparable_method(name)).collect::<HashSet<_>>() {
                *shares.entry(name.clone()).or_default() += percent;
            }
        }
        shares
    }

    /// The Java frames, leaf first, of each stack that has any, with its percentage of those stacks' samples.
    fn java_stacks(&self) -> impl Iterator<Item = (Vec<&Frame>, f64)> {
        let is_java = |name: &str| is_method(name) || name == "[unknown Java method]";
        let all = self.count(is_java) as f64;
        self.0.iter().filter_map(move |(stack, count)| {
            let frames: Vec<&Frame> = stack.iter().rev().filter(|frame| is_java(&frame.name)).collect();
            (!frames.is_empty()).then(|| (frames, 100.0 * *count as f64 / all))
        })
    }
}

/// The method whose share in `ours` is furthest above that in `bounds`, and by how many points.
pub fn largest_excess<'a>(ours: &'a Shares, bounds: &Shares) -> Option<(&'a str, f64)> {
    let excesses =
        ours.iter().map(|(method, share)| (method.as_str(), share - bounds.get(method).unwrap_or(&0.0)));
    excesses.max_by(|x, y| x.1.total_cmp(&y.1))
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
    fn holder_may_have_the_time_of_its_inlined_callees_but_their_neighbour_may_not() {
        let exact =
            Folded::parse("A.main_[0];A.f_[j];A.sort_[i] 9\nA.main_[0];A.f_[j];A.g_[i];libc.so.6 1\n");
        let excess = |ours: &str| {
            let shares = Folded::parse(ours).self_shares();
            largest_excess(&shares, &exact.shares_with_inlined(&Inlining::default()))
                .map(|(name, points)| (name.to_owned(), points))
        };
        assert_eq!(excess("A.main;A.f 10\n"), Some(("A.f".into(), 0.0)));
        assert_eq!(excess("A.main;A.f;A.g 10\n"), Some(("A.g".into(), 90.0)));
        assert_eq!(exact.inlined_percent(), 100.0);
        assert_eq!(excess("A.main 10\n"), Some(("A.main".into(), 100.0)));
    }

    #[test]
    fn callee_counts_for_the_method_that_the_other_run_inlined_it_into() {
        let log = "<log><task><klass id='1' name='a/A'/><method id='2' holder='1' name='f'/><parse method='2'>\
            <method id='3' holder='1' name='&lt;init&gt;'/><parse method='3'/></parse></task>\
            <task><method id='2' holder='1' name='main'/><parse method='2'/></task></log>";
        let exact =
            Folded::parse("a.A.main_[0];a.A.f_[j];a.A.<init>_[j] 3\na.A.main_[0];a.A.f_[j];a.A.g_[j] 1\n");
        let shares = exact.shares_with_inlined(&Inlining::parse(log.as_bytes()).unwrap());
        assert_eq!((shares["a.A.f"], shares.get("a.A.main")), (75.0, None));
    }

    #[test]
    fn method_that_one_side_misses_is_the_largest_difference() {
        let ours = Folded::parse("A.main;A.f;libc.so+0x1 3\nA.main;A.g 1\nother 50\n").method_shares(false);
        let peers = Folded::parse("A.main;A.f 2\nA.main;A.f;A.h 2\n").method_shares(false);
        assert_eq!(largest_difference(&ours, &peers, 2), Some(("A.h", 50.0)));
    }
}
