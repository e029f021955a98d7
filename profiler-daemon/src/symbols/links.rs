//! Keeps blazesym from following a file's links to other files.
//!
//! It would look for them in the daemon's mounts, and open whatever a link names: a FIFO, say, or a device.

use crate::elf::Image;

const LINK_SECTIONS: [&str; 3] = [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"];
/// A file with links is copied, so a larger one gives only its symbol table.
const MAX_COPY_BYTES: usize = 256 << 20;

/// An image whose DWARF blazesym can safely be given.
pub enum Unlinked {
    /// The image has no links.
    Itself,
    /// A copy whose only link leads to the supplement that is already open.
    Copy(Box<Image>),
}

/// None if `image` has no DWARF that can be used.
pub fn unlink(image: &Image) -> Option<Unlinked> {
    image.layout.section(".debug_info")?;
    if LINK_SECTIONS.iter().all(|name| image.layout.section(name).is_none()) {
        return Some(Unlinked::Itself);
    }
    if image.bytes().len() > MAX_COPY_BYTES || image.layout.section(".debug_sup").is_some() {
        return None;
    }
    let mut bytes = image.bytes().to_vec();
    if let Some(section) = image.layout.section(".gnu_debuglink") {
        bytes[section.name_offset] = b'_';
    }
    if let Some(section) = image.layout.section(".gnu_debugaltlink") {
        let supplement = image.supplement.as_ref()?;
        let link = &mut bytes[section.range.clone()];
        let length = link.iter().position(|&byte| byte == 0)?;
        // The build id follows the name, so the name keeps its length. It is relative to the copy's own
        // path, which is in the same folder as the supplement's.
        let descriptor = supplement.handle_path().file_name()?.to_str()?.to_owned();
        let padding = "/".repeat(length.checked_sub(descriptor.len() + 1).filter(|&slashes| slashes > 0)?);
        link[..length].copy_from_slice(format!(".{padding}{descriptor}").as_bytes());
    }
    let copy = Image::from_bytes(&bytes)?;
    copy.layout.section(".gnu_debuglink").is_none().then(|| Unlinked::Copy(Box::new(copy)))
}
