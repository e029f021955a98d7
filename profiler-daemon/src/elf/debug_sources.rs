//! Where debug files are besides a target's own mounts: the operator's folders, and what servers have sent.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Image;
use super::debug_file::{Checksums, nested_name};
use crate::budget::Budget;
use crate::sync::lock;
use crate::target::open_regular;
use crate::time::Monotonic;

/// In each folder, so many entries are looked at for files that are not named by their build id.
const MAX_LISTED: usize = 1024;
const LIST_EVERY: Duration = Duration::from_secs(1);
const MAX_ARRIVALS: usize = 256;

/// Fetches debug files into a folder, in the background.
pub trait Fetcher: Send + Sync {
    /// The folder, in which each is `BUILD_ID.debug`.
    fn folder(&self) -> &Path;

    /// Asks for the file of `build_id`, unless that has been done lately. It does not wait.
    fn request(&self, build_id: &str);

    /// Called before a recording gets its names. It may wait for what has been asked for.
    fn settle(&self);
}

/// The sources. Clones share them. By default there are none.
#[derive(Clone, Default)]
pub struct DebugSources(Arc<Shared>);

#[derive(Default)]
struct Shared {
    folders: Vec<PathBuf>,
    fetcher: Option<Box<dyn Fetcher>>,
    checksums: Checksums,
    listing: Mutex<Listing>,
    arrivals: Arrivals,
}

/// The build id of each file in the folders, with its inode and change time then.
#[derive(Default)]
struct Listing {
    made: Option<Monotonic>,
    files: HashMap<PathBuf, ((u64, i64, i64), String)>,
}

/// The build ids whose debug files have turned up after their binaries were opened. Clones share them.
#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<Vec<String>>>);

impl Arrivals {
    /// Adds one.
    pub fn note(&self, build_id: &str) {
        let mut all = lock(&self.0);
        if all.len() < MAX_ARRIVALS && !all.iter().any(|it| it == build_id) {
            all.push(build_id.to_owned());
        }
    }

    /// Removes all.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl DebugSources {
    /// `fetcher` tells `arrivals` of each file.
    pub fn new(folders: Vec<PathBuf>, fetcher: Option<Box<dyn Fetcher>>, arrivals: Arrivals) -> Self {
        Self(Arc::new(Shared { folders, fetcher, arrivals, ..Shared::default() }))
    }

    /// What fetches files, if anything does.
    pub fn fetcher(&self) -> Option<&dyn Fetcher> {
        self.0.fetcher.as_deref()
    }

    /// The files that have turned up.
    pub fn arrivals(&self) -> &Arrivals {
        &self.0.arrivals
    }

    pub(super) fn checksums(&self) -> &Checksums {
        &self.0.checksums
    }

    pub(super) fn folders(&self) -> &[PathBuf] {
        &self.0.folders
    }

    /// Where the file of `build_id` may be: as gdb, a debuginfod client or our own cache lay a folder out, or under any
    /// name. It may hang.
    pub(super) fn paths_for(&self, build_id: &str, budget: &Budget) -> Vec<PathBuf> {
        let Some(nested) = nested_name(build_id) else { return Vec::new() };
        let flat = format!("{build_id}.debug");
        let names = [format!(".build-id/{nested}"), nested, format!("{build_id}/debuginfo"), flat.clone()];
        let mut paths: Vec<_> =
            self.folders().iter().flat_map(|it| names.iter().map(|name| it.join(name))).collect();
        paths.extend(self.listed(build_id, budget));
        paths.extend(self.fetcher().map(|it| it.folder().join(flat)));
        paths
    }

    fn listed(&self, build_id: &str, budget: &Budget) -> Vec<PathBuf> {
        let (now, made) = (Monotonic::now(), lock(&self.0.listing).made);
        if !self.folders().is_empty() && made.is_none_or(|made| now - made >= LIST_EVERY) {
            // No lock is held while a folder may hang.
            let mut known = lock(&self.0.listing).files.clone();
            let entries = self
                .folders()
                .iter()
                .flat_map(|it| fs::read_dir(it).into_iter().flatten().flatten().take(MAX_LISTED));
            let files = entries.filter_map(|entry| {
                let path = entry.path();
                let state = fs::metadata(&path)
                    .ok()
                    .filter(fs::Metadata::is_file)
                    .map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))?;
                let read = || {
                    (
                        state,
                        open_regular(&path)
                            .and_then(|it| Image::new(it, budget))
                            .map(|it| it.build_id())
                            .unwrap_or_default(),
                    )
                };
                let described = known.remove(&path).filter(|it| it.0 == state).unwrap_or_else(read);
                Some((path, described))
            });
            let listing = Listing { made: Some(now), files: files.collect() };
            *lock(&self.0.listing) = listing;
        }
        let listing = lock(&self.0.listing);
        listing.files.iter().filter(|(_, (_, id))| id == build_id).map(|(path, _)| path.clone()).collect()
    }
}
