//! Finds split debug files where gdb would, but in a target's own mounts, and checks that they match.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Image, Root};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// A file that claims to be larger is not worth a checksum.
const MAX_CHECKSUM_BYTES: usize = 2 << 30;

/// The debug file of `image`, which is at `path`, and where it was found.
pub fn find(image: &Image, path: &Path, roots: &[Root]) -> Option<(Image, PathBuf)> {
    let id = &image.layout.build_id;
    let link = image.section(".gnu_debuglink").and_then(|section| {
        let (name, _) = split_name(section)?;
        let checksum = section.get((name.as_os_str().len() + 1).next_multiple_of(4)..)?.first_chunk()?;
        Some((name, u32::from_le_bytes(*checksum)))
    });
    let mut candidates: Vec<PathBuf> = by_build_id(id).into_iter().collect();
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates.extend([folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]);
    }
    first_match(&candidates, roots, |debug| {
        if debug.identity() == image.identity() {
            false
        } else if !id.is_empty() && !debug.layout.build_id.is_empty() {
            debug.layout.build_id == *id
        } else {
            let bytes = debug.bytes();
            bytes.len() <= MAX_CHECKSUM_BYTES && link.is_some_and(|(_, sum)| crc32fast::hash(bytes) == sum)
        }
    })
}

/// The supplementary file of `image`, which is at `path`.
pub fn find_supplement(image: &Image, path: &Path, roots: &[Root]) -> Option<Image> {
    let (name, id) = split_name(image.section(".gnu_debugaltlink")?)?;
    let candidates = [by_build_id(id)?, path.parent()?.join(name)];
    first_match(&candidates, roots, |file| file.layout.build_id == id).map(|(file, _)| file)
}

fn first_match(
    paths: &[PathBuf],
    roots: &[Root],
    matches: impl Fn(&Image) -> bool,
) -> Option<(Image, PathBuf)> {
    roots.iter().find_map(|root| {
        paths.iter().find_map(|path| Some((Image::new(root.open(path)?).filter(&matches)?, path.clone())))
    })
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
