//! `record --range` with a command, which is yet to map its files.

use std::{fs, path};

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
    // The command may be yet to make the file, and a relative path would never match.
    let whole = fs::canonicalize(&range.path).or_else(|_| path::absolute(&range.path));
    let Some(path) = whole.ok().filter(|_| range.path.contains('/')) else {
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
