//! Names frames again, from debug files that have turned up since they were sampled.
//!
//! A frame keeps its binary's build id and its offset, so neither the binary nor its process is needed.

use std::sync::{Arc, Mutex};
use std::thread;

use hashbrown::{HashMap, HashSet};

use super::{Isolation, Symbolizer};
use crate::budget::Budget;
use crate::elf::{DebugSources, Fingerprint, Image};
use crate::model::{Binary, Frame, Function};
use crate::sync::lock;
use crate::trace::Location;

/// A page that is refreshed asks for the same frames again. Beyond so many, the cache restarts.
const MAX_CACHED: usize = 8192;

/// The functions at some offsets of one binary. None stands for code that has no name in its debug file either.
type Names = HashMap<u64, Option<Arc<[Function]>>>;

/// Any thread may use it.
pub struct LateNames {
    sources: DebugSources,
    isolation: Isolation,
    budget: Budget,
    cache: Mutex<HashMap<Fingerprint, Names>>,
}

/// Where to look `frame` up. Old history has no offsets but those in the names of unnamed functions.
fn offset_of(frame: &Frame) -> Option<u64> {
    Some(frame.file_offset).filter(|&offset| offset != 0).or_else(|| frame.offset_in_name())
}

impl LateNames {
    /// It looks among `sources`, and in the host's own folder of debug files.
    pub fn new(sources: DebugSources, isolation: Isolation, budget: &Budget) -> Self {
        Self { sources, isolation, budget: budget.clone(), cache: Mutex::default() }
    }

    /// The debug file of `binary`. If that or its supplement is missing, a server may be asked for the next time.
    fn debug_file(&self, binary: &Binary) -> Option<Image> {
        let image = Image::debug_file_of(binary, &self.sources, &self.budget);
        if image.as_ref().and_then(Image::dwarf_file).is_none() {
            self.sources.fetcher().inspect(|it| it.request(&binary.build_id));
        }
        image
    }

    /// Those of `binaries` that have a debug file now.
    pub fn with_files(&self, mut binaries: HashSet<Arc<Binary>>) -> HashSet<Arc<Binary>> {
        binaries.retain(|binary| self.debug_file(binary).is_some());
        binaries
    }

    /// Replaces those of `frames` of which more is known now.
    pub fn rename<'a>(&self, frames: impl IntoIterator<Item = &'a mut Arc<Frame>>) {
        let mut by_binary: HashMap<Arc<Binary>, Vec<&mut Arc<Frame>>> = HashMap::new();
        for frame in frames.into_iter().filter(|it| it.lacks_dwarf && offset_of(it).is_some()) {
            if let Some(binary) = frame.binary.clone() {
                by_binary.entry(binary).or_default().push(frame);
            }
        }
        for (binary, frames) in by_binary {
            let Some(image) = self.debug_file(&binary) else { continue };
            self.sources.arrivals().note(&binary.build_id);
            let lacks_dwarf = image.dwarf_file().is_none();
            let names = self.look_up(image, &binary, frames.iter().filter_map(|it| offset_of(it)).collect());
            for frame in frames {
                if let Some(Some(functions)) = offset_of(frame).and_then(|offset| names.get(&offset)) {
                    *frame = Arc::new(Frame { lacks_dwarf, ..renamed(frame, functions) });
                }
            }
        }
    }

    fn look_up(&self, image: Image, binary: &Arc<Binary>, mut offsets: HashSet<u64>) -> Names {
        let (fingerprint, mut names) = (image.fingerprint(), Names::new());
        if let Some(cached) = lock(&self.cache).get(&fingerprint) {
            names.extend(offsets.iter().filter_map(|offset| Some((*offset, cached.get(offset)?.clone()))));
            offsets.retain(|offset| !names.contains_key(offset));
        }
        if offsets.is_empty() {
            return names;
        }
        let image = Arc::new(image);
        let symbolize = || {
            let mut symbolizer = Symbolizer::new(self.isolation, &self.budget);
            let at =
                |&offset| Location::File { image: Arc::clone(&image), binary: Arc::clone(binary), offset };
            let frames = symbolizer.symbolize_all(offsets.iter().map(at));
            (frames, symbolizer.has_lacked_nothing())
        };
        let (frames, is_final) = thread::scope(|scope| {
            let builder =
                thread::Builder::new().name("late-names".into()).stack_size(Symbolizer::STACK_BYTES);
            builder.spawn_scoped(scope, symbolize).ok()?.join().ok()
        })
        .unwrap_or_default();
        let found = frames.iter().map(|it| (it.file_offset, it.named.then(|| Arc::clone(&it.functions))));
        if is_final && frames.len() <= MAX_CACHED {
            let mut cache = lock(&self.cache);
            if cache.values().map(Names::len).sum::<usize>() + frames.len() > MAX_CACHED {
                cache.clear();
            }
            cache.entry(fingerprint).or_default().extend(found.clone());
        }
        names.extend(found);
        names
    }
}

/// `frame`, at whose [offset](offset_of) a debug file has `functions`.
fn renamed(frame: &Frame, functions: &[Function]) -> Frame {
    let mut functions = functions.to_vec();
    if frame.named {
        // Only the binary tells which of several aliases is exported.
        functions[0].name = Arc::clone(&frame.functions[0].name);
    }
    if frame.file_offset == 0 {
        // That was the function's start, which says nothing of where in it the time went.
        functions.truncate(1);
        functions[0].line = 0;
    }
    Frame { functions: functions.into(), named: true, ..frame.clone() }
}
