//! `doctor`'s finding about where a binary's names come from. It has the daemon's own symbolizer try.

use std::sync::Arc;

use crate::address::ElfAddress;
use crate::elf::Image;
use crate::model::{Binary, printable};
use crate::symbols::{Isolation, Symbolizer};
use crate::trace::Location;

/// So many functions are looked up. Some of any program's are assembly, or from a library without debug information.
const TRIALS: usize = 64;

/// What the frames of `image` get, or what they lack.
pub fn examine(image: &Arc<Image>) -> Result<String, String> {
    let file = image.debug.as_deref().unwrap_or(image);
    let source = match &file.found_at {
        Some(path) => format!("a split debug file, {}", printable(&path.to_string_lossy())),
        None => "the file itself".to_owned(),
    };
    let has = |name| [file, image].iter().any(|it| it.section(name).is_some());
    let lack = match image.dwarf_file() {
        Some(_) if has_lines(image, file) => {
            return Ok(format!("names, lines and inlined frames come from {source}"));
        }
        Some(_) if has(".debug_addr") => {
            "is corrupt, or split into .dwo files that are not found: put those, or its .dwp file, beside it or in a --debug-dir"
        }
        Some(_) => "cannot be read: build or install it again",
        None if has(".debug_info") => {
            "lacks the supplement that dwz has made: install that, or put it in a --debug-dir"
        }
        None if has(".symtab") || has(".gnu_debugdata") => {
            return Ok(format!("names come from {source} (build with -g for lines)"));
        }
        None => {
            return Err(
                "it is stripped, so only exported functions get names: install its debug package, or give \
                        --debug-dir or --debuginfod"
                    .into(),
            );
        }
    };
    Err(format!("it gets no lines or inlined frames, since the debug information in {source} {lack}"))
}

/// Whether any of some functions of `image`, which `file` lists, gets a line.
fn has_lines(image: &Arc<Image>, file: &Image) -> bool {
    let starts = file.layout.function_addresses(file.bytes(), &file.budget);
    let offsets = starts
        .iter()
        .step_by(starts.len() / TRIALS + 1)
        .filter_map(|&it| image.layout.offset_of(ElfAddress(it)));
    let (mut symbolizer, binary) =
        (Symbolizer::new(Isolation::Worker, &image.budget), Arc::new(Binary::new("", "")));
    let mut frames = offsets.map(|it| {
        symbolizer.symbolize(Location::File {
            image: Arc::clone(image),
            binary: Arc::clone(&binary),
            offset: it.0,
        })
    });
    frames.any(|frame| frame.functions.iter().any(|it| it.line != 0))
}
