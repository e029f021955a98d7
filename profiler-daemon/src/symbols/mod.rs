//! Gives frames their names, files and lines.

mod demangle;
mod dwarf;
mod extract;
mod file;
mod index;
mod kernel;
mod linkage;
mod plt;
mod range;
mod shelf;
mod supplement;
mod tables;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use self::demangle::demangle;
use self::dwarf::Described;
use self::kernel::KernelNames;
use self::shelf::Shelf;
use crate::elf::Image;
use crate::memory;
use crate::model::{Binary, Definition, Frame, FrameKind, Function};
use crate::time::Monotonic;
use crate::trace::Location;

pub use kernel::{addresses_are_visible as kernel_addresses_are_visible, scheduler_text};
pub use range::read_range;

/// Names frames. It cannot move between threads.
#[derive(Default)]
pub struct Symbolizer {
    files: Shelf,
    kernel: KernelNames,
    texts: Texts,
}

impl Symbolizer {
    /// The frame at `location`. What cannot be named for certain gets its file's name, and the offset at
    /// which its function begins.
    pub fn name(&mut self, location: Location) -> Frame {
        match location {
            Location::Known(frame) => frame,
            Location::Kernel(address) => self.kernel.frame(address, &mut self.texts),
            Location::File { image, binary, offset } => match self.functions(&image, &binary, offset) {
                Some(functions) => Frame {
                    kind: FrameKind::Native,
                    binary: Some(binary),
                    file_offset: offset,
                    functions,
                    named: true,
                    inlining_unknown: false,
                },
                None => {
                    let start = self.files.with(&image, |file, _| {
                        catch_unwind(AssertUnwindSafe(|| file.function_start(&image, offset))).ok()?
                    });
                    Frame { file_offset: offset, ..Frame::unnamed(binary, start.unwrap_or(offset)) }
                }
            },
        }
    }

    fn functions(
        &mut self,
        image: &Arc<Image>,
        binary: &Arc<Binary>,
        offset: u64,
    ) -> Option<Arc<[Function]>> {
        // A parser that panics on a corrupt file costs only that file's names.
        self.files.with(image, |file, others| {
            catch_unwind(AssertUnwindSafe(|| file.functions(image, offset, binary, others, &mut self.texts)))
                .ok()?
        })
    }

    /// Lets go of the files that the unwinder has closed, of idle ones beyond their share, and of names that
    /// no frame has any more.
    pub fn tidy(&mut self) {
        self.files.tidy(memory::plan().usual_symbols);
        self.texts.tidy();
    }

    /// How many frames have gone without a name, since there was no room for their file's symbols.
    pub fn unnamed_for_lack_of_room(&self) -> u64 {
        self.files.unnamed
    }

    /// Drops symbols and debug information, in use or not, until `bytes` are left.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.files.shrink_to(bytes);
        self.texts.sweep();
    }
}

/// One copy of each name and path, for all the frames that have it.
#[derive(Default)]
struct Texts {
    all: HashSet<Arc<str>>,
    definitions: HashSet<Arc<Definition>>,
    after_tidying: usize,
    swept: Monotonic,
}

impl Texts {
    /// Longer names come from deep templates, or from a file that means to fill the daemon's memory.
    const MAX_BYTES: usize = 2048;
    const SWEEP_EVERY: Duration = Duration::from_mins(5);

    fn share(&mut self, text: &str) -> Arc<str> {
        let text = &text[..text.floor_char_boundary(Self::MAX_BYTES)];
        self.all.get(text).cloned().unwrap_or_else(|| {
            let shared: Arc<str> = text.into();
            self.all.insert(Arc::clone(&shared));
            shared
        })
    }

    fn function(
        &mut self,
        Described { name, file, line, .. }: Described,
        definition: Option<Definition>,
    ) -> Function {
        let definition = definition.map(|mut definition| {
            let parameters = &definition.parameters;
            definition.parameters = parameters[..parameters.floor_char_boundary(Self::MAX_BYTES)].into();
            self.definitions.get(&definition).cloned().unwrap_or_else(|| {
                let shared = Arc::new(definition);
                self.definitions.insert(Arc::clone(&shared));
                shared
            })
        });
        Function {
            name: self.share(&demangle(&name)),
            file: file.map(|file| self.share(&file)),
            line,
            definition,
        }
    }

    fn tidy(&mut self) {
        if self.all.len() > self.after_tidying * 3 / 2 + 1024
            || Monotonic::now() - self.swept > Self::SWEEP_EVERY
        {
            self.sweep();
        }
    }

    fn sweep(&mut self) {
        self.all.retain(|text| Arc::strong_count(text) > 1);
        self.definitions.retain(|definition| Arc::strong_count(definition) > 1);
        self.definitions.shrink_to(self.definitions.len() * 2);
        self.all.shrink_to(self.all.len() * 2);
        (self.after_tidying, self.swept) = (self.all.len(), Monotonic::now());
    }
}
