//! A request's range of code: has its files found, reads them, and says why a range has no meaning.

use std::sync::Arc;

use crate::model::{CodeRange, Profile, Query, QueryError, RangeReading, printable};
use crate::process::{FileSearch, FoundFile};
use crate::runtime::has_own_tables;
use crate::symbols::read_range;
use crate::sync::lock;

/// What is known about one request's range.
pub struct RangeResolver {
    /// What a flush has the tracker look for.
    pub search: Arc<FileSearch>,
    /// The range, with the files that have been read.
    pub range: CodeRange,
    /// Why the first file that lacks the range does.
    refusal: Option<String>,
}

impl RangeResolver {
    /// None if `query` has no range.
    pub fn of(query: &Query) -> Option<Self> {
        let range = CodeRange { files: Vec::new(), ..query.range.clone()? };
        let search =
            FileSearch { filter: query.filter.clone(), range: range.clone(), findings: Default::default() };
        Some(Self { search: search.into(), range, refusal: None })
    }

    /// Reads the files that have been found since the last call.
    pub fn read_files(&mut self) {
        let take =
            |file: &mut FoundFile| (Arc::clone(&file.binary), Arc::clone(&file.path), file.image.take());
        let found: Vec<_> =
            lock(&self.search.findings).files.iter_mut().skip(self.range.files.len()).map(take).collect();
        for (binary, path, image) in found {
            let empty = RangeReading::empty(binary, path);
            let (part, mut reading) = (self.range.part.clone(), empty.clone());
            let read = image.and_then(|it| {
                it.read(move |it| read_range(it, &part, has_own_tables, &mut reading).map(|()| reading))
            });
            self.range.files.push(match read {
                Some(Ok(reading)) if !reading.offsets.is_empty() => reading,
                Some(Err(reason)) => {
                    self.refusal.get_or_insert_with(|| range_error(&empty.path, &reason));
                    empty
                }
                _ => RangeReading { is_from_samples: true, ..empty },
            });
        }
    }

    /// Refuses a recording whose range is in none of the files. With no process to look at yet, it is accepted.
    pub fn check_start(&self) -> Result<(), QueryError> {
        let may_match = self.range.files.iter().any(|file| file.is_from_samples || !file.offsets.is_empty());
        let has_looked = lock(&self.search.findings).has_looked;
        if has_looked && !may_match { Err(self.error(&[])) } else { Ok(()) }
    }

    /// Passes on `profile`, unless the range meant nothing in any file.
    pub fn validate(&self, mut profile: Profile) -> Result<Profile, QueryError> {
        let readings = &mut profile.completeness.ranges;
        let empty: Vec<_> = readings.extract_if(.., |reading| reading.offsets.is_empty()).collect();
        if readings.is_empty() { Err(self.error(&empty)) } else { Ok(profile) }
    }

    /// `sampled` are the files that only samples told of.
    fn error(&self, sampled: &[RangeReading]) -> QueryError {
        if let Some(refusal) = &self.refusal {
            return QueryError::Invalid(refusal.clone());
        }
        if let Some(file) = sampled.iter().chain(&self.range.files).next() {
            return QueryError::Invalid(range_error(
                &file.path,
                "its symbols are unavailable, and no sample has such a function: leave the range out to see which \
                 were sampled",
            ));
        }
        let similar: Vec<String> =
            lock(&self.search.findings).similar.iter().map(|path| printable(path).into_owned()).collect();
        let remedy = if similar.is_empty() {
            "give the path as /proc/PID/maps has it, or only the file's name".to_owned()
        } else {
            format!("try {}", similar.join(" or "))
        };
        QueryError::Invalid(format!(
            "the range is in a file that no chosen process maps as code, {:.300}: {remedy}",
            printable(&self.range.path)
        ))
    }
}

/// The sentence for a range that is no code of the file at `path`.
pub fn range_error(path: &str, reason: &str) -> String {
    format!("the range does not fit {}: {reason}", printable(path))
}
