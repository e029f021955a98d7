//! Unwind rules and names that a language's compiler keeps in tables of its own, as Go's does.

use std::sync::Arc;

use crate::address::FileOffset;
use crate::elf::Image;
use crate::model::{Function, Language};
use crate::unwind::{Position, SiteRule};

/// Finds one language's tables in a file.
pub struct TableReader {
    /// The language of the frames that they describe.
    pub language: &'static Language,
    /// The first release of its compiler whose tables can be read.
    pub oldest_release: &'static str,
    /// The tables, unless the file has none in a known form.
    pub find: fn(&Image) -> Option<Box<dyn CodeTables>>,
    /// Whether the language's compiler has built the file, whatever the form of its tables.
    pub has_built: fn(&Image) -> bool,
}

/// The tables of one file. Each method gets the image that they were found in.
pub trait CodeTables: Send {
    /// The site at `offset` in the file. None if the tables do not cover it, or it cannot be a return address.
    fn site(&mut self, image: &Image, offset: FileOffset, position: Position) -> Option<TableSite>;

    /// Whether all of the tables can be read.
    fn is_complete(&self) -> bool;

    /// Releases the names that no frame uses.
    fn forget_unused_names(&mut self);
}

/// A place in the code that tables describe.
pub struct TableSite {
    /// Its unwind rule.
    pub site_rule: SiteRule,
    /// Outermost first, and never empty.
    pub functions: Arc<[Function]>,
    /// Whether inlined functions may be missing from `functions`.
    pub inlining_unknown: bool,
}

/// The compiler that built a file, if it is one with its own tables.
#[derive(Clone, Copy)]
pub struct BuiltBy {
    /// Its language.
    pub language: &'static Language,
    /// Whether all of its tables can be read.
    pub is_supported: bool,
    /// Whether a frame has been found in its tables.
    pub has_frames: bool,
}
