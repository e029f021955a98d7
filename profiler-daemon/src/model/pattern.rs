//! A client's regular expression, with a bound on the work that it may cause.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use regex_lite::{Regex, RegexBuilder};

use crate::sync::lock;

/// The classes of compiled size, in bytes. The last is the limit.
const SIZES: [usize; 5] = [1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16];
/// Matching takes up to a nanosecond for each byte of the compiled pattern and each byte of the value.
const MOST_WORK: usize = 1 << 28;
/// Each verdict takes memory too, so a short value counts as this much longer.
const VALUE_OVERHEAD: usize = 16;

/// A regular expression that must match a whole value. It serves one query, and clones share its state.
#[derive(Clone, Debug)]
pub struct Pattern {
    regex: Regex,
    size: usize,
    verdicts: Arc<Mutex<HashMap<Box<str>, bool>>>,
    work: Arc<AtomicUsize>,
}

impl Pattern {
    /// Compiles `text`, or says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        let build = |text: &str, size| RegexBuilder::new(text).size_limit(size).build().map(|it| (it, size));
        let (anchored, [smaller @ .., largest]) = (format!("^(?s:{text})$"), SIZES);
        // Only inside the anchors would `a)|(b` be valid.
        let built = build(text, largest).and_then(|_| {
            smaller
                .iter()
                .find_map(|&size| build(&anchored, size).ok())
                .map_or_else(|| build(&anchored, largest), Ok)
        });
        let (regex, size) = built.map_err(|error| format!("expected a regular expression ({error})"))?;
        Ok(Self { regex, size, verdicts: Arc::default(), work: Arc::default() })
    }

    /// Has this pattern and `other` draw on one allowance of work.
    pub fn sharing_work_with(self, other: &Self) -> Self {
        Self { work: Arc::clone(&other.work), ..self }
    }

    /// Whether `value` matches. The answer means nothing once the pattern [is spent](Self::is_spent).
    pub fn matches(&self, value: &str) -> bool {
        let mut verdicts = lock(&self.verdicts);
        if let Some(&verdict) = verdicts.get(value) {
            return verdict;
        }
        self.work.fetch_add(self.size * (value.len() + VALUE_OVERHEAD), Ordering::Relaxed);
        !self.is_spent() && *verdicts.entry(value.into()).or_insert(self.regex.is_match(value))
    }

    /// Whether it has been asked for more work than it may do.
    pub fn is_spent(&self) -> bool {
        self.work.load(Ordering::Relaxed) > MOST_WORK
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

impl Eq for Pattern {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_pattern_has_room_for_a_large_host_and_each_value_counts_once() {
        let pattern = Pattern::new("web-.*").unwrap();
        assert!(
            (0..1_000_000).all(|it| pattern.matches(&format!("web-{}", it % 5000))) && !pattern.is_spent()
        );
    }

    #[test]
    fn costly_patterns_are_spent_together() {
        let costly = Pattern::new("(?:.*){700}!").unwrap();
        let plain = Pattern::new("a").unwrap().sharing_work_with(&costly);
        assert!((0..300).all(|number| !costly.matches(&number.to_string())));
        assert!(costly.is_spent() && plain.is_spent());
    }
}
