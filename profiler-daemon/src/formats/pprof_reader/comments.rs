//! Reads a file's comments. Ours have the completeness, of which comparisons need some as numbers again.

use std::time::Duration;

use anyhow::Result;

use super::message::Message;
use crate::formats::summary::{LIVED, UNKNOWN_LIFE};
use crate::model::{Cause, Completeness, Gap, Lived, Profile, TimeRange, printable};

/// More would bury a report.
const MOST_COMMENTS: usize = 20;

pub fn read(message: &Message<'_>, profile: &mut Profile) -> Result<()> {
    let (counts, mut comments) = (&mut profile.completeness, Vec::new());
    for &index in message.rest.comment.iter().take(MOST_COMMENTS) {
        let text = format!("{:.400}", printable(message.string(index)?));
        let is_heading = |word: &str| word.len() <= 8 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
        let (heading, words) =
            text.split_once(": ").filter(|(word, _)| is_heading(word)).unwrap_or(("Comment", &text));
        if take(heading, words, profile.range, counts).is_none() {
            comments.push((heading.to_owned(), words.to_owned()));
        }
    }
    if comments.iter().all(|(heading, _)| !["Samples", "Threads"].contains(&&**heading)) {
        comments.insert(0, ("Samples".to_owned(), format!("{} in the file", counts.samples)));
    }
    counts.comments = Some(comments);
    Ok(())
}

/// Puts one line back into `counts`, from where it is written again. None if it is not such a line.
fn take(heading: &str, words: &str, range: TimeRange, counts: &mut Completeness) -> Option<()> {
    match heading {
        "Empty" => {}
        LIVED if words == UNKNOWN_LIFE => counts.lived = Lived::Unknown,
        LIVED => counts.lived = Lived::For(seconds(words)?.0),
        "Merged" => {
            let (samples, lump) =
                (words.split(' ').next()?.parse().ok()?, seconds(words.rsplit("; ").next()?)?.0);
            (counts.samples_merged, counts.merged_at_once) =
                (counts.samples.min(samples), lump.as_nanos() as u64);
        }
        "Missing" => {
            let gap = |part: &str| {
                let (missing, reason) = seconds(part)?;
                Some(Gap {
                    range,
                    missing,
                    cause: Cause::ALL.into_iter().find(|cause| cause.reason() == reason)?,
                })
            };
            counts.missing.0 = words.split(", ").map(gap).collect::<Option<_>>()?;
        }
        _ => return None,
    }
    Some(())
}

/// The time and the rest, from such as `1.500 s lost`.
fn seconds(words: &str) -> Option<(Duration, &str)> {
    let (number, rest) = words.split_once(" s ")?;
    Some((crate::units::parse_duration(number).ok()?, rest))
}
