//! Symbolization: finds the function names, source files and lines of frames.

mod bpf_programs;
mod cache;
mod demangle;
mod dwarf;
mod file;
mod index;
mod kernel;
mod late;
mod linkage;
mod plt;
mod range;
mod retry;
mod symbol;
mod symtab;
mod unnamed;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use self::cache::SymbolCache;
use self::demangle::Parsed;
use self::dwarf::DwarfFunction;
use self::kernel::KernelSymbols;
use crate::budget::Budget;
use crate::elf::Image;
use crate::model::{Binary, Definition, Frame, FrameKind, Function, Linkage};
use crate::time::Monotonic;
use crate::trace::Location;

#[cfg(test)]
pub use dwarf::fuzz;
pub use dwarf::{Isolation, run_dwarf_worker_if_asked};
pub use kernel::{addresses_are_visible as kernel_addresses_are_visible, scheduler_text};
pub use late::LateNames;
pub use range::read_range;

/// Symbolizes frames. It cannot move between threads.
pub struct Symbolizer {
    files: SymbolCache,
    kernel: KernelSymbols,
    interner: Interner,
}

/// The frames of a batch that are in one file.
struct FileBatch {
    image: Arc<Image>,
    binary: Arc<Binary>,
    /// The offset of each, and its place in the batch.
    places: Vec<(u64, usize)>,
}

impl Symbolizer {
    /// What its thread needs, since names are demangled by recursion.
    pub const STACK_BYTES: usize = 32 << 20;

    /// A symbolizer with empty caches. No worker is started before debug information is needed.
    pub fn new(isolation: Isolation, budget: &Budget) -> Self {
        Self {
            files: SymbolCache::new(isolation, budget),
            kernel: KernelSymbols::default(),
            interner: Interner::default(),
        }
    }

    /// The frame at `location`. [`Symbolizer::symbolize_all`] is quicker for many.
    pub fn symbolize(&mut self, location: Location) -> Frame {
        self.symbolize_all([location]).swap_remove(0)
    }

    /// The frames at `locations`, in their order. What cannot be named for certain gets its file's name, and the
    /// offset at which its function begins.
    pub fn symbolize_all(&mut self, locations: impl IntoIterator<Item = Location>) -> Vec<Frame> {
        let (mut frames, mut batches, mut batch_of) = (Vec::new(), Vec::new(), HashMap::new());
        for (place, location) in locations.into_iter().enumerate() {
            frames.push(match location {
                Location::Known(frame) => Some(frame),
                Location::Kernel(address) => Some(self.kernel.frame(address, &mut self.interner)),
                Location::File { image, binary, offset } => {
                    let index =
                        *batch_of.entry((Arc::as_ptr(&image), Arc::as_ptr(&binary))).or_insert_with(|| {
                            batches.push(FileBatch { image, binary, places: Vec::new() });
                            batches.len() - 1
                        });
                    batches[index].places.push((offset, place));
                    None
                }
            });
        }
        for mut batch in batches {
            // Neighbours share their pages in every table.
            batch.places.sort_unstable();
            let (offsets, places): (Vec<_>, Vec<_>) = batch.places.iter().copied().unzip();
            for (place, frame) in places.into_iter().zip(self.native_frames(&batch, &offsets)) {
                frames[place] = Some(frame);
            }
        }
        frames.into_iter().flatten().collect()
    }

    /// The functions at each of `offsets` in the file of `batch`.
    fn functions(
        &mut self,
        FileBatch { image, binary, .. }: &FileBatch,
        offsets: &[u64],
    ) -> Vec<Option<Arc<[Function]>>> {
        let mut found = Vec::with_capacity(offsets.len());
        while found.len() < offsets.len() {
            let rest = &offsets[found.len()..];
            // A parser that panics on a corrupt file costs only that file's names.
            found.extend(self.files.with(image, |file, cache| {
                catch_unwind(AssertUnwindSafe(|| {
                    file.functions(image, rest, binary, cache, &mut self.interner)
                }))
                .unwrap_or_else(|_| vec![None; rest.len()])
            }));
        }
        found
    }

    /// The frames at `offsets` in the file of `batch`.
    fn native_frames(&mut self, batch: &FileBatch, offsets: &[u64]) -> Vec<Frame> {
        let functions = self.functions(batch, offsets);
        let unnamed: Vec<u64> =
            offsets.iter().zip(&functions).filter(|it| it.1.is_none()).map(|it| *it.0).collect();
        let starts = (!unnamed.is_empty()).then(|| {
            self.files.with(&batch.image, |file, _| {
                catch_unwind(AssertUnwindSafe(|| file.unnamed.starts(&batch.image, &unnamed))).ok()?
            })
        });
        let mut starts = starts.into_iter().flatten().flatten();
        let can_be_found = !batch.binary.build_id.is_empty() && batch.binary.code.is_some();
        let lacks_dwarf = can_be_found && batch.image.dwarf_file().is_none();
        let frame = |(&offset, functions)| {
            let binary = Arc::clone(&batch.binary);
            let Some(functions) = functions else {
                let start = starts.next().flatten().unwrap_or(offset);
                return Frame { file_offset: offset, lacks_dwarf, ..Frame::unnamed(binary, start) };
            };
            Frame {
                binary: Some(binary),
                file_offset: offset,
                lacks_dwarf,
                ..Frame::new(FrameKind::Native, functions)
            }
        };
        offsets.iter().zip(functions).map(frame).collect()
    }

    /// Evicts the files that the unwinder has closed, idle ones beyond their share, and names that
    /// no frame has any more.
    pub fn tidy(&mut self) {
        self.files.tidy(self.files.budget.plan().symbols_share);
        self.interner.tidy();
    }

    /// A count that grows whenever frames lack names or lines that a second attempt might find.
    pub fn frames_to_retry(&self) -> u64 {
        self.files.frames_to_retry
    }

    /// Whether no frame has yet lacked anything for want of memory or of a worker.
    fn has_lacked_nothing(&self) -> bool {
        self.files.frames_to_retry == 0 && !self.files.has_reported() && !self.files.retry.is_pending()
    }

    /// Drops symbols and debug information, in use or not, until `bytes` are left.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.files.shrink_to(bytes);
        self.files.worker.stop_if_empty();
        self.interner.sweep();
    }
}

/// One copy of each name and path, for all the frames that have it.
#[derive(Default)]
struct Interner {
    all: HashSet<Arc<str>>,
    definitions: HashSet<Arc<Definition>>,
    after_tidying: usize,
    swept: Monotonic,
}

impl Interner {
    /// Longer names come from deep templates, or from a file that means to fill the daemon's memory.
    const MAX_BYTES: usize = 2048;
    const SWEEP_EVERY: Duration = Duration::from_mins(5);

    fn intern(&mut self, text: &str) -> Arc<str> {
        let text = &text[..text.floor_char_boundary(Self::MAX_BYTES)];
        self.all.get(text).cloned().unwrap_or_else(|| {
            let shared: Arc<str> = text.into();
            self.all.insert(Arc::clone(&shared));
            shared
        })
    }

    fn function(
        &mut self,
        DwarfFunction { name, file, line, .. }: DwarfFunction,
        linkage: Option<Linkage>,
    ) -> Function {
        let parsed = Parsed::new(&name);
        let definition = linkage.map(|linkage| {
            let parameters = parsed.parameters();
            let definition =
                Definition::new(&parameters[..parameters.floor_char_boundary(Self::MAX_BYTES)], linkage);
            self.definitions.get(&definition).cloned().unwrap_or_else(|| {
                let shared = Arc::new(definition);
                self.definitions.insert(Arc::clone(&shared));
                shared
            })
        });
        Function {
            name: self.intern(&parsed.name()),
            file: file.map(|file| self.intern(&file)),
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
