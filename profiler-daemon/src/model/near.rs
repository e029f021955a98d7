//! Suggests what a client may have meant.

use std::collections::BTreeSet;
use std::sync::Arc;

const MOST_NEAR_NAMES: usize = 5;
/// By Jaro and Winkler's measure, from 0 to 1.
const LEAST_SIMILARITY: f64 = 0.8;
/// A client's text is compared, and repeated, up to so many characters.
const LONGEST_VALUE: usize = 64;

/// As much of `text` as is compared.
pub(super) fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_VALUE).collect()
}

/// The few of `known` that are most like `value`, best first.
pub fn near_names<'a>(value: &str, known: impl Iterator<Item = &'a str>) -> Vec<Arc<str>> {
    let wanted = shortened(value.trim_matches('*')).to_lowercase();
    let similarity = |other: &str| {
        let other = shortened(other).to_lowercase();
        let least = if other.contains(&wanted) { LEAST_SIMILARITY } else { 0.0 };
        strsim::jaro_winkler(&wanted, &other).max(least)
    };
    let distinct: BTreeSet<&str> = known.collect();
    let mut near: Vec<_> = distinct.into_iter().map(|other| (similarity(other), other)).collect();
    near.retain(|(similarity, _)| *similarity >= LEAST_SIMILARITY);
    near.sort_by(|one, other| other.0.total_cmp(&one.0));
    near.into_iter().take(MOST_NEAR_NAMES).map(|(_, other)| shortened(other).into()).collect()
}
