//! Gives frames their names, files and lines.

mod demangle;
mod file;
mod index;
mod kernel;
mod links;
mod plt;
mod supplement;

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use blazesym::symbolize::Symbolizer;

use self::file::FileNames;
use self::kernel::KernelNames;
use crate::elf::Image;
use crate::model::{Binary, Frame, FrameKind, Function};
use crate::trace::Location;

pub use kernel::addresses_are_visible as kernel_addresses_are_visible;

/// Names frames. It cannot move between threads.
pub struct Namer {
    symbolizer: Symbolizer,
    /// By the address of the image, which the entry keeps alive.
    files: HashMap<*const Image, FileNames>,
    kernel: KernelNames,
    texts: Texts,
}

impl Default for Namer {
    fn default() -> Self {
        // Debug files are found by `elf`, in the target's mounts, so blazesym is given no folder to search.
        let no_folders = Some(std::iter::empty::<&str>());
        let builder = Symbolizer::builder().set_debug_dirs(no_folders).enable_auto_reload(false);
        let symbolizer = builder.enable_demangling(false).build();
        Self { symbolizer, files: HashMap::new(), kernel: KernelNames::default(), texts: Texts::default() }
    }
}

impl Namer {
    /// The frame at `location`. What cannot be named for certain gets its file's name and the offset.
    pub fn name(&mut self, location: Location) -> Frame {
        match location {
            Location::Known(frame) => frame,
            Location::Kernel(address) => self.kernel.frame(address, &mut self.texts),
            Location::File { image, binary, offset } => match self.functions(&image, offset) {
                Some(functions) => Frame {
                    kind: FrameKind::Native,
                    binary: Some(binary),
                    file_offset: offset,
                    functions,
                    named: true,
                },
                None => unnamed(binary, offset),
            },
        }
    }

    fn functions(&mut self, image: &Arc<Image>, offset: u64) -> Option<Box<[Function]>> {
        let file = self.files.entry(Arc::as_ptr(image)).or_insert_with(|| FileNames::new(Arc::clone(image)));
        // A parser that panics on a corrupt file costs only that file's names.
        let found =
            catch_unwind(AssertUnwindSafe(|| file.functions(&self.symbolizer, offset, &mut self.texts)));
        found.inspect_err(|_| file.distrust()).ok()?.filter(|_| image.is_unchanged())
    }

    /// Lets go of the files that the unwinder has closed, and of names that no frame has any more.
    pub fn tidy(&mut self) {
        for (_, file) in self.files.extract_if(|_, file| file.is_abandoned()) {
            file.evict(&mut self.symbolizer);
        }
        self.texts.tidy();
    }
}

/// The frame for code without a name: `libfoo.so+0x1a2b`.
pub fn unnamed(binary: Arc<Binary>, offset: u64) -> Frame {
    let file_name = binary.path.rsplit('/').next().unwrap_or_default();
    let frame = Frame::plain(FrameKind::Native, format!("{file_name}+{offset:#x}"));
    Frame { binary: Some(binary), file_offset: offset, named: false, ..frame }
}

/// One copy of each name and path, for all the frames that have it.
#[derive(Default)]
struct Texts {
    all: HashSet<Arc<str>>,
    after_tidying: usize,
}

impl Texts {
    /// Longer names come from deep templates, or from a file that means to fill the daemon's memory.
    const MAX_BYTES: usize = 2048;

    fn share(&mut self, text: &str) -> Arc<str> {
        let text = &text[..text.floor_char_boundary(Self::MAX_BYTES)];
        self.all.get(text).cloned().unwrap_or_else(|| {
            let shared: Arc<str> = text.into();
            self.all.insert(Arc::clone(&shared));
            shared
        })
    }

    fn tidy(&mut self) {
        if self.all.len() > self.after_tidying * 3 / 2 + 1024 {
            self.all.retain(|text| Arc::strong_count(text) > 1);
            self.after_tidying = self.all.len();
        }
    }
}
