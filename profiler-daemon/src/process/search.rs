//! Finds the files that a range of code is about, among those that the chosen processes map.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use super::state::Process;
use crate::elf::Image;
use crate::model::{Binary, CodeRange, Filter};
use crate::modules::{Locator, Modules};
use crate::sync::lock;
use crate::target::Mapping;
use crate::time::Monotonic;

/// Each file holds descriptors until its request has read it. Any more are found only through samples.
const MAX_FILES: usize = 8;
const MAX_SIMILAR: usize = 3;

/// One request's search. It goes on for as long as the request holds it, since files are mapped at any time.
pub struct FileSearch {
    /// Whose files count.
    pub filter: Filter,
    /// What is looked for.
    pub range: CodeRange,
    /// What has been found.
    pub findings: Mutex<SearchResults>,
}

/// What a [`FileSearch`] has found.
#[derive(Default)]
pub struct SearchResults {
    /// The files at the range's path.
    pub files: Vec<FoundFile>,
    /// Other paths that may have been meant.
    pub similar: BTreeSet<String>,
    /// Whether any process has been chosen.
    pub has_looked: bool,
}

/// A file that a chosen process maps.
pub struct FoundFile {
    /// What frames call it.
    pub binary: Arc<Binary>,
    /// What that process calls it.
    pub path: Arc<str>,
    /// The file, if it could be opened, and until the request takes it.
    pub image: Option<Arc<Image>>,
}

/// The searches that are going on.
#[derive(Default)]
pub(super) struct Searches(Vec<Weak<FileSearch>>);

impl Searches {
    /// Adds `search`, unless it is there.
    pub fn add(&mut self, search: &Arc<FileSearch>) {
        self.0.retain(|known| known.strong_count() > 0 && known.as_ptr() != Arc::as_ptr(search));
        self.0.push(Arc::downgrade(search));
    }

    /// Runs the searches for the file behind `mapping` on `process`, which has just mapped it.
    ///
    /// A search that is limited to one user is not run. `execve` maps a program before it reports whose the
    /// process is now, and that may be a program which the user can run but not read.
    pub fn note_mapping(&self, process: &Process, mapping: &Mapping, modules: &mut Modules, now: Monotonic) {
        for search in self.0.iter().filter_map(Weak::upgrade) {
            if search.filter.user.is_none()
                && search.range.is_about(&mapping.original_path().to_string_lossy())
            {
                search.look_at(process, modules, now);
            }
        }
    }

    /// Runs every search on `process`.
    pub fn look_at(&self, process: &Process, modules: &mut Modules, now: Monotonic) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|search| search.look_at(process, modules, now));
    }
}

impl FileSearch {
    pub(super) fn look_at(&self, process: &Process, modules: &mut Modules, now: Monotonic) {
        if process.program.mappings.space.ranges().is_empty() || !process.is_chosen_by(&self.filter) {
            return;
        }
        let (mut findings, locator) = (lock(&self.findings), Locator::new(process.living_thread(), None));
        findings.has_looked = true;
        let mappings = process.program.mappings.space.ranges().iter().map(|range| &range.mmap);
        for mmap in mappings.filter(|it| it.mapping.is_file() || it.mapping.is_vdso()) {
            let path = mmap.mapping.original_path().to_string_lossy();
            if !self.range.is_about(&path) {
                if findings.similar.len() < MAX_SIMILAR && self.range.resembles(&path) {
                    findings.similar.insert(path.into_owned());
                }
                continue;
            }
            if findings.files.len() >= MAX_FILES {
                return;
            }
            let module = modules.bind(mmap, &locator, now);
            let binary = match &module {
                Some(module) => Arc::clone(&module.binary),
                None => Arc::clone(&modules.stand_in(mmap.mapping.original_path(), now).binary),
            };
            if !findings.files.iter().any(|known| Arc::ptr_eq(&known.binary, &binary)) {
                let image = module.and_then(|_| modules.open(mmap, &locator, now)?.image());
                findings.files.push(FoundFile { binary, path: path.into(), image });
            }
        }
    }
}
