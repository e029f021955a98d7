//! Finds split debug files where gdb would, but in a target's own mounts, and then among the [`DebugSources`]. It checks
//! that they match.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{DebugSources, FileIdentity, Image, Layout};
use crate::budget::Budget;
use crate::sync::lock;
use crate::target::{Root, Volume, open_regular};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A file that claims to be larger is not worth a checksum.
const MAX_CHECKSUM_BYTES: usize = 2 << 30;
const REMEMBERED_CHECKSUMS: usize = 256;

/// What a file says about its debug files.
#[derive(Clone, Debug)]
pub struct Links {
    identity: FileIdentity,
    build_id: Vec<u8>,
    has_debug_info: bool,
    debug: Option<DebugLink>,
    supplement: Option<AltLink>,
    /// If it is a supplement of DWARF 5's kind: what others know it by.
    own_checksum: Option<Vec<u8>>,
}

/// The contents of `.gnu_debuglink`.
#[derive(Clone, Debug)]
struct DebugLink {
    name: PathBuf,
    checksum: u32,
}

/// The contents of `.gnu_debugaltlink`, or of `.debug_sup`, whose checksum serves as a build id.
#[derive(Clone, Debug)]
struct AltLink {
    name: PathBuf,
    build_id: Vec<u8>,
}

impl Links {
    pub fn new(layout: &Layout, bytes: &[u8], identity: FileIdentity) -> Self {
        let section = |name| bytes.get(layout.section(name)?.range.clone());
        let debug = section(".gnu_debuglink").and_then(|section| {
            let (name, _) = split_name(section)?;
            let checksum = section.get((name.as_os_str().len() + 1).next_multiple_of(4)..)?.first_chunk()?;
            Some(DebugLink { name: name.to_owned(), checksum: u32::from_le_bytes(*checksum) })
        });
        let standard = section(".debug_sup").and_then(|section| {
            let (&[_, _, is_supplement], rest) = section.split_first_chunk()?;
            let (name, rest) = split_name(rest)?;
            let (&length, rest) = rest.split_first()?;
            Some((is_supplement != 0, name, rest.get(..length.into())?))
        });
        let supplement = section(".gnu_debugaltlink").and_then(split_name);
        let supplement = supplement
            .or(standard.filter(|it| !it.0).map(|it| (it.1, it.2)))
            .filter(|(_, id)| id.len() <= 64);
        Self {
            identity,
            build_id: layout.build_id.clone(),
            has_debug_info: layout.section(".debug_info").is_some(),
            debug,
            own_checksum: standard.filter(|it| it.0).map(|it| it.2.to_vec()),
            supplement: supplement.map(|(name, id)| AltLink { name: name.to_owned(), build_id: id.to_vec() }),
        }
    }

    /// What the supplement that it needs is known by.
    pub fn supplement_id(&self) -> Option<String> {
        self.supplement.as_ref().map(|it| hex(&it.build_id))
    }

    /// Whether others know it by `id`.
    pub fn has_id(&self, id: &str) -> bool {
        !id.is_empty() && std::iter::once(&self.build_id).chain(&self.own_checksum).any(|it| hex(it) == id)
    }

    pub fn has_candidates(&self) -> bool {
        if self.has_debug_info {
            self.supplement.is_some()
        } else {
            self.debug.is_some() || !self.build_id.is_empty()
        }
    }

    /// The debug file and the supplement of the file, which is at `path`.
    pub fn follow(&self, path: &Path, search: &Search) -> (Option<Box<Image>>, Option<Box<Image>>) {
        if self.has_debug_info {
            return (None, self.find_supplement(path, search));
        }
        (self.find_debug(path, search).map(|found| search.with_supplement(found)), None)
    }

    fn find_debug(&self, path: &Path, search: &Search) -> Option<(Box<Image>, PathBuf)> {
        let mut candidates: Vec<PathBuf> = by_build_id(&hex(&self.build_id)).into_iter().collect();
        if let (Some(DebugLink { name, .. }), Some(folder)) = (&self.debug, path.parent()) {
            let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            candidates.extend([folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]);
        }
        search.first_match(&candidates, &hex(&self.build_id), |debug| {
            if debug.identity() == self.identity || !debug.has_names() {
                false
            } else if !self.build_id.is_empty() && !debug.layout.build_id.is_empty() {
                debug.layout.build_id == self.build_id
            } else {
                debug.bytes().len() <= MAX_CHECKSUM_BYTES
                    && self
                        .debug
                        .as_ref()
                        .is_some_and(|it| search.sources.checksums().of(debug) == it.checksum)
            }
        })
    }

    fn find_supplement(&self, path: &Path, search: &Search) -> Option<Box<Image>> {
        let (name, id) = (&self.supplement.as_ref()?.name, self.supplement_id()?);
        let mut candidates = vec![by_build_id(&id)?, path.parent()?.join(name)];
        // A folder may have a whole tree, which the link takes to be in the usual place.
        let inner = name.strip_prefix(DEBUG_FOLDER).ok().or(name.file_name().map(Path::new));
        candidates.extend(search.sources.folders().iter().filter_map(|folder| Some(folder.join(inner?))));
        search.first_match(&candidates, &id, |file| file.links.has_id(&id)).map(|(file, _)| file)
    }
}

/// What a skeleton unit says of the file that has the rest of it.
#[derive(Clone, Debug, PartialEq)]
pub struct SplitUnit {
    /// The path of its `.dwo` file.
    pub name: PathBuf,
    /// The compiler's working folder.
    pub folder: PathBuf,
    /// Whether the binary's `.dwp` file is still worth a look.
    pub wants_package: bool,
}

/// How to look for the split units of a binary later.
#[derive(Clone)]
pub struct SplitSearch {
    /// The binary's path.
    pub path: PathBuf,
    pub sources: DebugSources,
    pub roots: Arc<dyn Fn() -> Vec<Root> + Send + Sync>,
}

impl fmt::Debug for SplitSearch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl SplitSearch {
    /// The files that may have `unit`, likeliest first. Only a parser can tell which has. It may hang.
    pub fn candidates(&self, unit: &SplitUnit, budget: &Budget) -> Vec<Image> {
        let mut package = self.path.clone().into_os_string();
        package.push(".dwp");
        let (mut paths, beside) =
            (Vec::from_iter(unit.wants_package.then(|| package.into())), self.path.parent());
        paths.push(unit.folder.join(&unit.name));
        paths.extend(beside.map(|it| it.join(&unit.name)));
        let folders = beside.into_iter().chain(self.sources.folders().iter().map(PathBuf::as_path));
        let moved = folders.flat_map(|folder| {
            paths.iter().filter_map(move |it: &PathBuf| Some(folder.join(it.file_name()?)))
        });
        paths.extend(moved.collect::<Vec<_>>());
        let mut found: Vec<Image> = Vec::new();
        for root in (self.roots)() {
            for image in paths.iter().filter_map(|path| open(root.open(path)?, budget)) {
                if image.layout.section(".debug_info.dwo").is_some()
                    && found.iter().all(|it| it.identity() != image.identity())
                {
                    found.push(image);
                }
            }
        }
        found
    }
}

/// The CRC32 of the latest debug files. A file on another volume is opened again and again.
#[derive(Default)]
pub struct Checksums(Mutex<VecDeque<(FileIdentity, u32)>>);

impl Checksums {
    fn of(&self, file: &Image) -> u32 {
        if let Some(&(_, sum)) = lock(&self.0).iter().find(|it| it.0 == file.identity()) {
            return sum;
        }
        let mut hasher = crc32fast::Hasher::new();
        for chunk in file.bytes().chunks(512 << 10) {
            hasher.update(chunk);
            file.budget.limit_pages();
        }
        let (sum, mut latest) = (hasher.finalize(), lock(&self.0));
        latest.truncate(REMEMBERED_CHECKSUMS - 1);
        latest.push_front((file.identity(), sum));
        sum
    }
}

/// Where to look for debug files, and what they are opened with.
pub struct Search {
    pub roots: Vec<Root>,
    pub budget: Budget,
    pub sources: DebugSources,
}

impl Search {
    /// The debug file of `build_id`, with its supplement.
    pub fn by_build_id(&self, build_id: &str) -> Option<Box<Image>> {
        let is_it = |file: &Image| file.links.has_id(build_id) && file.has_names();
        Some(self.with_supplement(self.first_match(&[by_build_id(build_id)?], build_id, is_it)?))
    }

    fn with_supplement(&self, (mut debug, path): (Box<Image>, PathBuf)) -> Box<Image> {
        debug.supplement = debug.links.find_supplement(&path, self);
        debug.found_at = Some(path.into());
        debug
    }

    /// The first file that `matches`: at `paths` below the roots, or where the sources may have that of `build_id`.
    fn first_match(
        &self,
        paths: &[PathBuf],
        build_id: &str,
        matches: impl Fn(&Image) -> bool,
    ) -> Option<(Box<Image>, PathBuf)> {
        let check =
            |file, path: &PathBuf| Some((Box::new(open(file, &self.budget).filter(&matches)?), path.clone()));
        let in_roots =
            self.roots.iter().find_map(|root| paths.iter().find_map(|path| check(root.open(path)?, path)));
        in_roots.or_else(|| {
            self.sources
                .paths_for(build_id, &self.budget)
                .iter()
                .find_map(|path| check(open_regular(path)?, path))
        })
    }
}

fn open(file: File, budget: &Budget) -> Option<Image> {
    Image::on(Volume::of_file(&file)?, file, budget)
}

fn by_build_id(id: &str) -> Option<PathBuf> {
    Some(format!("{DEBUG_FOLDER}/.build-id/{}", nested_name(id)?).into())
}

/// The path of the debug file of `build_id` within a `.build-id` folder.
pub(super) fn nested_name(build_id: &str) -> Option<String> {
    let (first, rest) = build_id.split_at_checked(2)?;
    Some(format!("{first}/{rest}.debug"))
}

/// Splits a link section into its file name and what follows the name's zero byte.
fn split_name(section: &[u8]) -> Option<(&Path, &[u8])> {
    let end = section.iter().take(libc::PATH_MAX as usize).position(|&byte| byte == 0)?;
    Some((Path::new(OsStr::from_bytes(&section[..end])), &section[end + 1..]))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
