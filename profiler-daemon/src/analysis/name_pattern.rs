//! A client's regular expression for frames, as pprof has them.

use std::str::FromStr;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use regex::{Regex, RegexBuilder};

use crate::model::{Profile, QueryError, function_name};

const MOST_COMPILED_BYTES: usize = 1 << 20;
/// An ordinary pattern takes a hundredth of this for 100,000 names.
const LONGEST_MATCHING: Duration = Duration::from_secs(3);

/// Matches a function if it occurs in its displayed name, in its source file, or in the path of its binary.
#[derive(Clone, Debug)]
pub struct NamePattern(Regex);

/// Where a pattern occurs. The name counts for most.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Match {
    Nowhere,
    InPath,
    InName,
}

impl NamePattern {
    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// For each function of each frame, whether a view of this focus is about it. Paths count only if it matches no
    /// name: `parse` means the function, and not all of `parse.c`.
    pub(super) fn subjects_in(&self, profile: &Profile) -> Result<Vec<Vec<bool>>, QueryError> {
        let matches = self.find_in(profile)?;
        let best = matches.iter().flatten().copied().fold(Match::InPath, Ord::max);
        Ok(matches.into_iter().map(|all| all.into_iter().map(|found| found == best).collect()).collect())
    }

    /// Where it occurs, for each function of each frame.
    pub(super) fn find_in(&self, profile: &Profile) -> Result<Vec<Vec<Match>>, QueryError> {
        let (began, mut known) = (Instant::now(), HashMap::new());
        let mut frames = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            let mut matches = Vec::with_capacity(frame.functions.len());
            for function in &*frame.functions {
                if began.elapsed() > LONGEST_MATCHING {
                    let sentence =
                        format!("the pattern {:.60?} takes too much work: simplify it", self.as_str());
                    return Err(QueryError::Invalid(sentence));
                }
                let mut paths =
                    function.file.as_deref().into_iter().chain(frame.binary.as_ref().map(|it| &*it.path));
                matches.push(if self.0.is_match(&function_name(frame.kind, &function.name)) {
                    Match::InName
                } else if paths.any(|path| *known.entry(path).or_insert_with(|| self.0.is_match(path))) {
                    Match::InPath
                } else {
                    Match::Nowhere
                });
            }
            frames.push(matches);
        }
        Ok(frames)
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("expected a regular expression, such as parse|render".to_owned());
        }
        let built = RegexBuilder::new(text).size_limit(MOST_COMPILED_BYTES).build();
        built.map(Self).map_err(|error| {
            // The lines before the last repeat the client's text.
            let report = error.to_string();
            let fault = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!(r"expected a regular expression ({fault}); a \ takes the next sign literally")
        })
    }
}

impl PartialEq for NamePattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}
