//! `record --range`: finds a mistake in the range early, and keeps a late one from costing the run.

use std::{fs, path};

use anyhow::{Result, anyhow};

use super::say;
use crate::budget::Budget;
use crate::elf::{DebugSources, Image};
use crate::engine::range_error;
use crate::model::{Binary, CodeRange, Profile, Query, QueryError, RangeReading, Recording, Source};
use crate::modules::Locator;
use crate::runtime::has_own_tables;
use crate::symbols::read_range;
use crate::target::open_regular;

/// Finds a mistake before the command runs rather than after, and spells the path as the kernel will.
///
/// The command sees the files that its user does, so here, and only here, the path is looked up.
pub fn prepare(mut range: CodeRange, sources: &DebugSources, budget: &Budget) -> Result<CodeRange> {
    // The command may be yet to make the file, and a relative path would never match.
    let whole = fs::canonicalize(&range.path).or_else(|_| path::absolute(&range.path));
    let Some(path) = whole.ok().filter(|_| range.path.contains('/')) else {
        return Ok(range);
    };
    range.path = path.to_string_lossy().into_owned();
    if let Some(mut image) = open_regular(&path).and_then(|file| Image::new(file, budget)) {
        image.find_debug_files(&path, sources, || Locator::new(None, None).roots());
        let binary = Binary::new(range.path.as_str(), "");
        let mut reading = RangeReading::empty(binary.into(), range.path.as_str().into());
        read_range(&image, &range.part, has_own_tables, &mut reading)
            .map_err(|reason| anyhow!(range_error(&range.path, &reason)))?;
    }
    Ok(range)
}

/// A recording with a range, and one without to fall back on.
pub struct Narrowed {
    narrow: Box<dyn Recording>,
    whole: Box<dyn Recording>,
}

impl Narrowed {
    /// A recording of `query`, which is a plain one if that has no range.
    pub fn start(
        source: &impl Source,
        query: &Query,
        frequency: u32,
    ) -> Result<Box<dyn Recording>, QueryError> {
        let narrow = source.record(query, Some(frequency))?;
        if query.range.is_none() {
            return Ok(narrow);
        }
        let whole = source.record(&Query { range: None, ..query.clone() }, Some(frequency))?;
        Ok(Box::new(Self { narrow, whole }))
    }
}

impl Recording for Narrowed {
    fn take(&mut self) -> Result<Profile, QueryError> {
        match self.narrow.take() {
            Err(QueryError::Invalid(reason)) => {
                say(format_args!(
                    "error: {reason}\nThe run may be hard to repeat, so its profile has all samples."
                ));
                self.whole.take()
            }
            taken => taken,
        }
    }

    fn samples(&self) -> u64 {
        self.narrow.samples()
    }
}
