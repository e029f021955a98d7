//! Reads folded profiles.

use std::fmt;

use super::HERTZ;

/// Stacks, root first, with their counts.
pub struct Stacks(pub Vec<(Vec<String>, u64)>);

/// Whether `frame` is a function called `wanted`, in whatever file and with whatever parameters: those show
/// only if a namesake has been sampled. `start*` matches any name that begins so.
pub fn is_named(frame: &str, wanted: &str) -> bool {
    if let Some(start) = wanted.strip_suffix('*') {
        return frame.starts_with(start);
    }
    let (frame, wanted) =
        frame.strip_suffix("_[k]").zip(wanted.strip_suffix("_[k]")).unwrap_or((frame, wanted));
    let is_detail = |rest: &str| rest.trim_start().starts_with('(') && !rest.ends_with("_[k]");
    frame.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || is_detail(rest))
}

/// Whether `stack` has the frames of `chain` in that order, perhaps with others between them.
fn has_chain(stack: &[String], chain: &[&str]) -> bool {
    let mut frames = stack.iter();
    chain.iter().all(|wanted| frames.any(|frame| is_named(frame, wanted)))
}

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let lines = folded.lines().map(|line| {
            let (stack, count) = line.rsplit_once(' ').expect("a stack and a count");
            (stack.split(';').map(String::from).collect(), count.parse().expect("a count"))
        });
        Self(lines.collect())
    }

    /// The samples whose stacks have `chain`. An empty chain gives all.
    pub fn count(&self, chain: &[&str]) -> u64 {
        self.0.iter().filter(|(stack, _)| has_chain(stack, chain)).map(|(_, count)| count).sum()
    }

    /// Their share of all samples, of which there must be some.
    pub fn share(&self, chain: &[&str]) -> f64 {
        assert!(!self.0.is_empty(), "the profile is empty");
        self.count(chain) as f64 / self.count(&[]) as f64
    }

    /// Asserts that a recording has about `seconds` under `chain`.
    #[track_caller]
    pub fn assert_time(&self, chain: &[&str], seconds: f64) {
        let found = self.count(chain) as f64 / HERTZ;
        assert!(
            (0.85..1.15).contains(&(found / seconds)),
            "{found:.3} s under {chain:?}, not {seconds} s:\n{self}"
        );
    }
}

/// The commonest stacks, shortened.
impl fmt::Display for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        for (stack, count) in sorted.into_iter().take(20) {
            let mut frames = stack.clone();
            frames.dedup();
            writeln!(f, "{count:6} {:.1500}", frames.join(";"))?;
        }
        Ok(())
    }
}
