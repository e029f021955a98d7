//! `record --range` with a command, which is yet to map its files.

use std::fs;

use anyhow::{Result, anyhow};

use crate::elf::{Image, open_regular};
use crate::engine::misfit;
use crate::model::{Binary, CodeRange, RangeReading};
use crate::process::Locator;
use crate::symbols::read_range;

/// Finds a mistake before the command runs rather than after, and spells the path as the kernel will.
///
/// The command sees the files that its user does, so here, and only here, the path is looked up.
pub fn prepare(mut range: CodeRange) -> Result<CodeRange> {
    let Some(path) = fs::canonicalize(&range.path).ok().filter(|_| range.path.contains('/')) else {
        return Ok(range);
    };
    range.path = path.to_string_lossy().into_owned();
    if let Some(mut image) = open_regular(&path).and_then(Image::new) {
        image.find_debug_files(&path, || Locator::new(None, None).roots());
        let binary = Binary { path: range.path.as_str().into(), build_id: "".into() };
        let mut reading = RangeReading::empty(binary.into(), range.path.as_str().into());
        read_range(&image, &range.part, &mut reading)
            .map_err(|reason| anyhow!(misfit(&range.path, &reason)))?;
    }
    Ok(range)
}
