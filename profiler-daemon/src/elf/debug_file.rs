//! Finds split debug files where gdb would, but in a target's own mounts, and checks that they match.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{FileIdentity, Image, Layout};
use crate::budget::Budget;
use crate::sync::lock;
use crate::target::{Root, Volume};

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
}

/// The contents of `.gnu_debuglink`.
#[derive(Clone, Debug)]
struct DebugLink {
    name: PathBuf,
    checksum: u32,
}

/// The contents of `.gnu_debugaltlink`.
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
        let supplement = section(".gnu_debugaltlink").and_then(split_name).filter(|(_, id)| id.len() <= 64);
        Self {
            identity,
            build_id: layout.build_id.clone(),
            has_debug_info: layout.section(".debug_info").is_some(),
            debug,
            supplement: supplement.map(|(name, id)| AltLink { name: name.to_owned(), build_id: id.to_vec() }),
        }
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
        let debug = self.find_debug(path, search).map(|(mut debug, path)| {
            debug.supplement = debug.links.find_supplement(&path, search);
            debug
        });
        (debug, None)
    }

    fn find_debug(&self, path: &Path, search: &Search) -> Option<(Box<Image>, PathBuf)> {
        let mut candidates: Vec<PathBuf> = by_build_id(&self.build_id).into_iter().collect();
        if let (Some(DebugLink { name, .. }), Some(folder)) = (&self.debug, path.parent()) {
            let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            candidates.extend([folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]);
        }
        search.first_match(&candidates, |debug| {
            if debug.identity() == self.identity {
                false
            } else if !self.build_id.is_empty() && !debug.layout.build_id.is_empty() {
                debug.layout.build_id == self.build_id
            } else {
                debug.bytes().len() <= MAX_CHECKSUM_BYTES
                    && self.debug.as_ref().is_some_and(|it| search.checksums.of(debug) == it.checksum)
            }
        })
    }

    fn find_supplement(&self, path: &Path, search: &Search) -> Option<Box<Image>> {
        let AltLink { name, build_id: id } = self.supplement.as_ref()?;
        let candidates = [by_build_id(id)?, path.parent()?.join(name)];
        search.first_match(&candidates, |file| file.layout.build_id == *id).map(|(file, _)| file)
    }
}

/// The CRC32 of the latest debug files. A file on another volume is opened again and again. Clones share them.
#[derive(Clone, Default)]
pub struct Checksums(Arc<Mutex<VecDeque<(FileIdentity, u32)>>>);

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
    pub checksums: Checksums,
}

impl Search {
    fn first_match(
        &self,
        paths: &[PathBuf],
        matches: impl Fn(&Image) -> bool,
    ) -> Option<(Box<Image>, PathBuf)> {
        self.roots.iter().find_map(|root| {
            paths.iter().find_map(|path| {
                let file = root.open(path)?;
                let image = Image::on(Volume::of_file(&file)?, file, &self.budget).filter(&matches)?;
                Some((Box::new(image), path.clone()))
            })
        })
    }
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(
        format!("{DEBUG_FOLDER}/.build-id/{}/{}.debug", hex(first), hex(rest.get(..rest.len().min(64))?))
            .into(),
    )
}

/// Splits a link section into its file name and what follows the name's zero byte.
fn split_name(section: &[u8]) -> Option<(&Path, &[u8])> {
    let end = section.iter().take(libc::PATH_MAX as usize).position(|&byte| byte == 0)?;
    Some((Path::new(OsStr::from_bytes(&section[..end])), &section[end + 1..]))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
