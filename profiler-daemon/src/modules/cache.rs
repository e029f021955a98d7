//! Finds the module for a mapping, and bounds how many modules and open files there are.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use super::TableReader;
use super::keep_open::KeepOpen;
use super::locate::{Locator, is_since};
use super::module::Module;
use super::space::{Binding, MmapCall};
use crate::budget::{Budget, EvictionLevel};
use crate::elf::{DebugSources, FileIdentity, FileTime, Image};
use crate::model::{Binary, Tid};
use crate::target::{Hangs, Inode, LiveMemory, Mapping, PageSource, RemoteMemory, Volume, proc};
use crate::time::Monotonic;
use crate::trace::{UnusedFrames, UpdateBuffer};

/// An open file keeps its blocks when it is deleted, so it is closed this soon after its last process.
const CLOSE_UNMAPPED_AFTER: Duration = Duration::from_secs(2);
/// A program that has been started again is likely to be a loop's or a health check's. To open it each time would take
/// tens of wake-ups, so it stays open for this long, unless it is deleted.
const CLOSE_RECURRING_AFTER: Duration = Duration::from_secs(15);
/// The kernel does not report `dlclose`, so a file in which nothing runs is closed too.
const CLOSE_IDLE_AFTER: Duration = Duration::from_secs(60);
const FORGET_UNMAPPED_AFTER: Duration = Duration::from_secs(300);
const MAX_UNMAPPED: usize = 256;
const MAX_SITES: usize = 1 << 18;
/// When memory is short, the rules of a binary are evicted if nothing has run in it for this long.
const IDLE_AFTER: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What makes two mappings the same module. The name counts, since frames without a symbol show it.
#[derive(Clone, Eq, Hash, PartialEq)]
enum ModuleKey {
    /// A stripped copy has the same build id, but not the same size.
    Build {
        id: Vec<u8>,
        size: usize,
        name: OsString,
    },
    /// Another file may have taken the inode, with the same size and modification time.
    File {
        identity: FileIdentity,
        status_changed: FileTime,
        name: OsString,
    },
    Unreadable(PathBuf),
}

impl ModuleKey {
    fn of(image: &Image, path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_owned();
        match image.layout.build_id.clone() {
            id if id.is_empty() => {
                Self::File { identity: image.identity(), status_changed: image.status_changed(), name }
            }
            id => Self::Build { id, size: image.bytes().len(), name },
        }
    }

    /// A number for it, which is the same in the next run of the daemon.
    fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self)
    }

    /// Whether both are keys of one file, which may have been deleted or renamed in between.
    fn is_same_file(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { identity, .. }, Self::File { identity: other, .. }) => identity == other,
            _ => self == other,
        }
    }
}

struct OpenFile {
    module: Weak<Module>,
    identity: FileIdentity,
    keep_open: KeepOpen,
    copied_bytes: usize,
    /// When it was last found untouched, which holds for all earlier mappings of it.
    checked: Cell<Monotonic>,
}

/// All modules.
pub struct Modules {
    all: HashMap<ModuleKey, Rc<Module>>,
    /// The modules whose files are open, by the inode that is. While it is open, no other file gets its number.
    open: HashMap<Inode, OpenFile>,
    /// The modules to suspend after this batch.
    brief: Vec<Inode>,
    max_open: usize,
    readers: &'static [TableReader],
    budget: Budget,
    /// Where debug files are, besides the mounts of processes.
    pub sources: DebugSources,
    vdso: Option<Rc<Module>>,
    /// How many hangs had ended at the last call of `tidy`.
    recoveries: u64,
    /// Whether a file that is mapped may have been closed since this was cleared.
    pub has_closed: bool,
}

impl Modules {
    /// No modules yet. `readers` are tried on each file that code runs in.
    pub fn new(readers: &'static [TableReader], budget: &Budget) -> Self {
        // A module takes up to eight descriptors, with its debug files and the copies of its DWARF.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            all: HashMap::new(),
            open: HashMap::new(),
            brief: Vec::new(),
            max_open: (limit / 12).clamp(8, 256) as usize,
            readers,
            budget: budget.clone(),
            sources: DebugSources::default(),
            vdso: own_vdso(budget),
            recoveries: 0,
            has_closed: false,
        }
    }

    /// The module behind `mmap`, which is looked for if that has not happened yet.
    pub fn bind(&mut self, mmap: &Rc<MmapCall>, locator: &Locator, now: Monotonic) -> Option<Rc<Module>> {
        match &*mmap.binding.borrow() {
            Binding::Bound(module) => return Some(Rc::clone(module)),
            Binding::Failed(when) if now - *when < RETRY_AFTER => return None,
            _ => {}
        }
        let module = if mmap.mapping.is_vdso() {
            // A 32-bit process has a different one, below 4 GiB.
            self.vdso.clone().filter(|_| mmap.mapping.start.0 > u64::from(u32::MAX))
        } else {
            self.already_open(mmap, now).or_else(|| self.load(mmap, locator, now))
        };
        if module.is_none() && locator.has_lost_its_thread() {
            return None;
        }
        *mmap.binding.borrow_mut() = module.clone().map_or(Binding::Failed(now), Binding::Bound);
        module.inspect(|module| module.last_used.set(now))
    }

    /// The module behind `mmap`, if its file is open or can be opened again.
    pub fn open(&mut self, mmap: &Rc<MmapCall>, locator: &Locator, now: Monotonic) -> Option<Rc<Module>> {
        self.bind(mmap, locator, now).filter(|it| it.image().is_some() || self.reopen(it, mmap, locator, now))
    }

    /// Opens the file of `module` again. False if it is no longer the same.
    pub fn reopen(
        &mut self,
        module: &Rc<Module>,
        mmap: &Rc<MmapCall>,
        locator: &Locator,
        now: Monotonic,
    ) -> bool {
        if mmap.reopen_failed.get().is_some_and(|when| now - when < RETRY_AFTER) {
            return false;
        }
        // The module's key checks the contents, so a file that was merely touched will do.
        let image = locator.image(&mmap.mapping, None, &self.budget).filter(|image| {
            let found = ModuleKey::of(image, mmap.mapping.original_path());
            self.all.iter().any(|(key, other)| Rc::ptr_eq(other, module) && key.is_same_file(&found))
        });
        let reopened = image.is_some();
        if let Some(image) = image {
            self.attach(module, image, mmap, locator, now);
        }
        mmap.reopen_failed.set((!reopened && !locator.has_lost_its_thread()).then_some(now));
        reopened
    }

    /// The module that stands in for the file at `path`, which cannot be read.
    pub fn stand_in(&mut self, path: &Path, now: Monotonic) -> &Module {
        let binary = || Binary::new(path.to_string_lossy(), "");
        let module = self
            .all
            .entry(ModuleKey::Unreadable(path.to_owned()))
            .or_insert_with(|| Rc::new(Module::new(binary(), self.readers, now, &self.budget)));
        module.last_used.set(now);
        module
    }

    /// The module whose open file is that of `mapping`, if that had the `ctime` `changed` both when it was opened and
    /// when it was mapped. It may have been deleted since.
    pub fn open_as_of(&self, mapping: &Mapping, changed: FileTime) -> Option<Rc<Module>> {
        let OpenFile { module, identity, copied_bytes, .. } = self.open.get(&mapping.inode)?;
        // A copy does not keep another file from getting the inode's number.
        let is_it = |image: Arc<Image>| {
            (image.identity(), image.status_changed(), image.volume, *copied_bytes)
                == (*identity, changed, Volume::Local, 0)
        };
        module.upgrade().filter(|it| it.has_name_of(mapping) && it.image().is_some_and(is_it))
    }

    fn already_open(&self, mmap: &MmapCall, now: Monotonic) -> Option<Rc<Module>> {
        let OpenFile { module, identity, checked, .. } = self.open.get(&mmap.mapping.inode)?;
        let module = module.upgrade()?;
        let image = module.image().filter(|image| image.identity() == *identity)?;
        // Its contents are not read here. Whoever does that checks them, and the debug files too.
        if checked.get() <= now {
            let began = Monotonic::now();
            image.volume.run(move || image.is_untouched()).filter(|&is_untouched| is_untouched)?;
            checked.set(began);
        }
        (module.has_name_of(&mmap.mapping) && !is_since(identity.modified, mmap.mapped_at)).then_some(module)
    }

    fn load(&mut self, mmap: &Rc<MmapCall>, locator: &Locator, now: Monotonic) -> Option<Rc<Module>> {
        let path = mmap.mapping.original_path();
        let image = locator.image(&mmap.mapping, mmap.mapped_at, &self.budget)?;
        let key = ModuleKey::of(&image, path);
        let identity = if let ModuleKey::File { .. } = key { key.digest() } else { 0 };
        let binary = || Binary {
            identity,
            code: image.layout.code_segment(),
            ..Binary::new(path.to_string_lossy(), image.build_id())
        };
        let module = Rc::clone(
            self.all
                .entry(key)
                .and_modify(|module| module.is_recurring.set(true))
                .or_insert_with(|| Rc::new(Module::new(binary(), self.readers, now, &self.budget))),
        );
        self.attach(&module, image, mmap, locator, now);
        Some(module)
    }

    /// Makes `image`, which is behind `mmap`, the file of `module`, unless that has one which is open and
    /// unchanged.
    fn attach(
        &mut self,
        module: &Rc<Module>,
        mut image: Image,
        mmap: &Rc<MmapCall>,
        locator: &Locator,
        now: Monotonic,
    ) {
        module.last_used.set(now);
        if module.image().is_none_or(|open| open.read(|_| ()).is_none()) {
            if module.image().is_some() {
                module.set_image(None);
            }
            self.open.retain(|_, file| file.module.as_ptr() != Rc::as_ptr(module));
            self.close_beyond(self.max_open - 1);
            let locator = *locator;
            image.find_debug_files(mmap.mapping.original_path(), &self.sources, move || locator.roots());
            let (most, copied) =
                (self.budget.plan().buffer, self.open.values().map(|it| it.copied_bytes).sum());
            let keep_open =
                KeepOpen::choose(&mut image, mmap, &locator, most.min((2 * most).saturating_sub(copied)));
            self.brief.extend(image.is_brief.then_some(mmap.mapping.inode));
            let (identity, copied_bytes) = (image.identity(), image.copied_bytes());
            let file = OpenFile {
                module: Rc::downgrade(module),
                identity,
                keep_open,
                copied_bytes,
                checked: Cell::default(),
            };
            if let Some(other) = self.open.insert(mmap.mapping.inode, file).and_then(|it| it.module.upgrade())
            {
                other.set_image(None);
            }
            module.set_image(Some(image));
        }
    }

    /// Closes the files that were used least recently, until `limit` are left.
    fn close_beyond(&mut self, limit: usize) {
        while self.open.len() > limit {
            let last_used = |module: &Weak<Module>| module.upgrade().map(|module| module.last_used.get());
            let oldest =
                self.open.iter().min_by_key(|(_, file)| last_used(&file.module)).map(|(&inode, _)| inode);
            if let Some(module) = oldest.and_then(|inode| self.open.remove(&inode)?.module.upgrade()) {
                module.set_image(None);
                self.has_closed = true;
            }
        }
    }

    /// Closes the files that were open for one batch of samples.
    pub fn end_batch(&mut self) {
        let files = self.brief.drain(..).filter_map(|inode| self.open.remove(&inode));
        files.filter_map(|file| file.module.upgrade()).for_each(|module| module.suspend());
    }

    /// Closes and forgets what is no longer needed, and what `eviction` asks for.
    pub fn tidy(&mut self, now: Monotonic, eviction: Option<EvictionLevel>, updates: &mut UpdateBuffer) {
        let mut unmapped: Vec<Monotonic> =
            self.all.values().filter(|it| !is_mapped(it)).map(|it| it.last_used.get()).collect();
        unmapped.sort_unstable_by(|a, b| b.cmp(a));
        let forget_until =
            unmapped.get(MAX_UNMAPPED).copied().unwrap_or_default().max(now - FORGET_UNMAPPED_AFTER);
        let too_many_sites = self.all.values().map(|module| module.site_count()).sum::<usize>() > MAX_SITES;
        // Frames that were defined during a hang have no names.
        let recoveries = Hangs::now().recoveries;
        let has_recovered = std::mem::replace(&mut self.recoveries, recoveries) != recoveries;
        let arrivals = self.sources.arrivals().take();

        self.all.retain(|_, module| {
            let last_used = module.last_used.get();
            if arrivals.iter().any(|id| **id == *module.binary.build_id) {
                module.close_for_debug_file(updates);
            }
            if is_due_to_close(module, now - last_used) && !module.is_expected.take() {
                module.set_image(None);
            }
            let keep = is_mapped(module) || last_used > forget_until;
            let is_idle = now - last_used > IDLE_AFTER;
            let is_evicted = eviction.is_some_and(|eviction| is_idle || eviction >= EvictionLevel::Rules);
            if !keep || too_many_sites || is_evicted || (has_recovered && module.is_remote()) {
                module.forget_sites(updates);
            } else if eviction == Some(EvictionLevel::RareLeaves) {
                module.forget_rare_leaves(updates);
            }
            keep
        });
        self.open.retain(|_, file| {
            let Some(module) = file.module.upgrade() else { return false };
            if file.keep_open.must_close()
                || (file.copied_bytes > 0 && eviction >= Some(EvictionLevel::Rules))
            {
                module.suspend();
            }
            self.has_closed |= module.image().is_none() && Rc::strong_count(&module) > 2;
            module.image().is_some()
        });
    }

    /// Releases the frames that are `unused`. A module that is mapped but closed keeps them: it does not
    /// grow, and its file may not be there to read them from again.
    pub fn forget_unused(&self, unused: &UnusedFrames, updates: &mut UpdateBuffer) {
        let modules = self.all.values().chain(&self.vdso).filter(|it| !is_mapped(it) || it.is_active());
        modules.for_each(|module| module.forget_unused(unused, updates));
    }

    /// How many modules there are, and how many of their files are open.
    pub fn counts(&self) -> (usize, usize) {
        (self.all.len(), self.open.len())
    }
}

fn is_mapped(module: &Rc<Module>) -> bool {
    Rc::strong_count(module) > 1
}

/// Whether the file of `module` is to be closed, when nothing has needed it for the time `unused`.
fn is_due_to_close(module: &Rc<Module>, unused: Duration) -> bool {
    if is_mapped(module) {
        return unused > CLOSE_IDLE_AFTER;
    }
    let is_in_place =
        |image: Arc<Image>| image.volume == Volume::Local && image.with_companions().all(Image::is_untouched);
    let may_stay = || {
        unused <= CLOSE_RECURRING_AFTER
            && module.is_recurring.get()
            && module.image().is_some_and(is_in_place)
    };
    unused > CLOSE_UNMAPPED_AFTER && !may_stay()
}

/// Every 64-bit process has the same vDSO as this one.
fn own_vdso(budget: &Budget) -> Option<Rc<Module>> {
    let this = Tid(std::process::id());
    let mapping = proc::executable_mappings(this).into_iter().find(|mapping| mapping.is_vdso())?;
    let mut bytes = vec![0; mapping.length() as usize];
    LiveMemory::open(this)?.read(mapping.start.0, &mut bytes, PageSource::Local);
    let mut image = Image::from_bytes(&bytes, budget)?;
    image.find_debug_files(&mapping.path, &DebugSources::default(), || Locator::new(None, None).roots());
    let binary = Binary { code: image.layout.code_segment(), ..Binary::new("[vdso]", image.build_id()) };
    let module = Module::new(binary, &[], Monotonic(0), budget);
    module.set_image(Some(image));
    Some(Rc::new(module))
}
