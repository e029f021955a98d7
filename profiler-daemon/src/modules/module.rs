//! One binary, shared by all the processes that map it.

use std::cell::{Cell, OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::sites::Sites;
use super::{BuiltBy, CodeTables, TableReader, TableSite};
use crate::address::FileOffset;
use crate::budget::{Budget, Hold, Part, heap_growth};
use crate::elf::{Fingerprint, Image};
use crate::model::{Binary, Frame, FrameKind, Stop};
use crate::target::{Mapping, Volume};
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, UnusedFrames, UpdateBuffer};
use crate::unwind::Offsets;
use crate::unwind::rule::Rule;
use crate::unwind::{Position, Site, SiteRule, UnwindTables};

/// A binary and its cached sites, which stay when its file is closed.
pub struct Module {
    pub binary: Arc<Binary>,
    /// When a mapping or a sample last needed it.
    pub last_used: Cell<Monotonic>,
    /// Set once a look at its code has shown that a compiler with its own unwind tables has built it.
    pub built_by: Cell<Option<BuiltBy>>,
    /// Whether its samples may need more than its file, once that has been worked out.
    pub needs_process: OnceCell<bool>,
    /// Set once its samples are known to need nothing but its file. It is cleared whenever that may have changed.
    pub is_plain: Cell<bool>,
    /// Whether a new mapping of it may not wake the daemon. It is cleared a while before an idle file is closed.
    pub is_expected: Cell<bool>,
    /// Whether its file has had to be opened for a new mapping more than once.
    pub is_recurring: Cell<bool>,
    readers: &'static [TableReader],
    sites: RefCell<Sites>,
    open: RefCell<Option<Open>>,
    /// The indexes of a file that is closed until its next use.
    suspended: RefCell<Option<(Fingerprint, Indexes, Hold)>>,
    is_remote: Cell<bool>,
    /// How often it may still be closed for a debug file: one that comes, and its supplement.
    renewals: Cell<u8>,
}

struct Open {
    image: Arc<Image>,
    tables: Indexes,
    tables_held: Hold,
}

impl Open {
    fn new(image: Arc<Image>) -> Self {
        Self { tables: Indexes::default(), tables_held: image.budget.hold(Part::Unwinding, 0), image }
    }
}

/// The lazily built indexes of an open file.
#[derive(Default)]
struct Indexes {
    native: UnwindTables,
    /// A language's own tables. None until they have been looked for.
    own: Option<Option<(&'static TableReader, Box<dyn CodeTables>)>>,
}

impl Indexes {
    /// The rule at `offset`, if it is known without parsing the file.
    fn listed_rule(&self, image: &Image, offset: FileOffset, position: Position) -> Option<SiteRule> {
        matches!(self.own, Some(None)).then(|| self.native.listed_rule(image, offset, position))?
    }

    /// Forgets what grows with the number of sites.
    fn trim(&mut self) {
        self.native.forget_unused_rows();
        self.own.iter_mut().flatten().for_each(|(_, tables)| tables.forget_unused_names());
    }

    /// The rule at `offset`. A language's own tables also give the functions there.
    fn site_rule(
        &mut self,
        readers: &'static [TableReader],
        image: &Image,
        offset: FileOffset,
        position: Position,
    ) -> Option<(SiteRule, Option<TableSite>)> {
        let own = self.own.get_or_insert_with(|| readers.iter().find_map(|it| Some((it, (it.find)(image)?))));
        match own.as_mut().and_then(|(_, tables)| tables.site(image, offset, position)) {
            Some(site) => Some((site.site_rule.clone(), Some(site))),
            None => Some((self.native.site_rule(image, offset, position)?, None)),
        }
    }
}

impl Module {
    pub fn new(binary: Binary, readers: &'static [TableReader], now: Monotonic, budget: &Budget) -> Self {
        Self {
            binary: Arc::new(binary),
            last_used: Cell::new(now),
            built_by: Cell::new(None),
            needs_process: OnceCell::new(),
            is_plain: Cell::new(false),
            is_expected: Cell::new(false),
            is_recurring: Cell::new(false),
            readers,
            sites: Sites::new(budget).into(),
            open: RefCell::default(),
            suspended: RefCell::default(),
            is_remote: Cell::new(false),
            renewals: Cell::new(2),
        }
    }

    /// Whether it is called as the file of `mapping` is.
    pub fn has_name_of(&self, mapping: &Mapping) -> bool {
        self.binary.path.rsplit('/').next().map(str::as_bytes) == Some(mapping.file_name())
    }

    /// Its file, if that is open.
    pub fn image(&self) -> Option<Arc<Image>> {
        self.open.borrow().as_ref().map(|open| Arc::clone(&open.image))
    }

    pub fn set_image(&self, image: Option<Image>) {
        self.is_remote.update(|was| image.as_ref().map_or(was, |image| image.volume != Volume::Local));
        self.is_plain.set(false);
        let suspended = self.suspended.take();
        *self.open.borrow_mut() = image.map(|image| match suspended {
            Some((fingerprint, tables, tables_held)) if fingerprint == image.fingerprint() => {
                Open { image: image.into(), tables, tables_held }
            }
            _ => Open::new(image.into()),
        });
    }

    fn take_open(&self) -> Option<Open> {
        self.is_plain.set(false);
        self.open.take()
    }

    /// Closes its file, but keeps the indexes for when that is opened again.
    pub fn suspend(&self) {
        if let Some(Open { image, tables, tables_held }) = self.take_open() {
            self.suspended.replace(Some((image.fingerprint(), tables, tables_held)));
        }
    }

    /// Has the next sample open its file again, and so find the debug file that has turned up.
    pub fn close_for_debug_file(&self, updates: &mut UpdateBuffer) {
        if self.renewals.get() > 0 && self.image().is_some_and(|it| it.dwarf_file().is_none()) {
            self.renewals.update(|left| left - 1);
            self.set_image(None);
            self.forget_sites(updates);
        }
    }

    /// Whether its file is open or only suspended.
    pub fn is_active(&self) -> bool {
        self.open.borrow().is_some() || self.suspended.borrow().is_some()
    }

    /// Whether its latest file was on a remote volume.
    pub fn is_remote(&self) -> bool {
        self.is_remote.get()
    }

    /// The site at `offset`, if it has been asked for before.
    #[inline]
    pub fn cached_site(&self, offset: FileOffset, position: Position) -> Option<Result<Site, Stop>> {
        self.sites.borrow().get(offset, position).map(|site| site.ok_or(Stop::BadFrame))
    }

    /// Like [`Module::cached_site`], for a return address with a plain CFI rule.
    #[inline(always)]
    pub fn cfi_site(&self, offset: FileOffset) -> Option<(FrameId, Offsets)> {
        self.sites.borrow().cfi_site(offset)
    }

    /// Works out the site at `offset`. None if the file is closed, or has changed or hangs and is closed now.
    pub fn read_site(
        &self,
        offset: FileOffset,
        position: Position,
        updates: &mut UpdateBuffer,
    ) -> Option<Result<Site, Stop>> {
        let listed = self.open.borrow().as_ref().and_then(|Open { image, tables, .. }| {
            Some((tables.listed_rule(image, offset, position)?, Arc::clone(image)))
        });
        let site = match listed {
            Some((SiteRule { rule, look_back }, image)) => {
                let (binary, offset) = (Arc::clone(&self.binary), offset.wrapping_sub(look_back).0);
                Some(Site { frame: updates.define(Location::File { image, binary, offset }), rule })
            }
            None => self.parse_site(offset, position, updates)?,
        };
        self.sites.borrow_mut().insert(offset, position, site.clone());
        Some(site.ok_or(Stop::BadFrame))
    }

    /// Like [`Module::read_site`], from the file itself. There is no site at an address that cannot be a return address.
    #[cold]
    fn parse_site(
        &self,
        offset: FileOffset,
        position: Position,
        updates: &mut UpdateBuffer,
    ) -> Option<Option<Site>> {
        let Open { image, mut tables, mut tables_held } = self.take_open()?;
        let readers = self.readers;
        let (tables, (site_rule, growth)) = image.read(move |image| {
            // A parser that panics on a corrupt file costs only this rule.
            let site_rule = heap_growth(|| {
                catch_unwind(AssertUnwindSafe(|| tables.site_rule(readers, image, offset, position)))
            });
            (tables, site_rule)
        })?;
        tables_held.grow(growth);
        let (reader, is_supported) = match tables.own.iter().flatten().next() {
            Some((reader, own)) => (Some(*reader), own.is_complete()),
            None => (readers.iter().find(|it| (it.has_built)(&image)), false),
        };
        let has_frames = matches!(site_rule, Ok(Some((_, Some(_)))))
            || self.built_by.get().is_some_and(|it| it.has_frames);
        self.built_by.set(reader.map(|it| BuiltBy { language: it.language, is_supported, has_frames }));
        self.open.replace(Some(Open { image: Arc::clone(&image), tables, tables_held }));
        let site_rule =
            site_rule.unwrap_or(Some((SiteRule { rule: Rule::Unknown(Stop::NoRule), look_back: 0 }, None)));
        Some(site_rule.map(|(SiteRule { rule, look_back }, own_site)| {
            let (binary, offset) = (Arc::clone(&self.binary), offset.wrapping_sub(look_back));
            let location = match own_site.zip(reader) {
                Some((TableSite { functions, inlining_unknown, .. }, reader)) => {
                    let (kind, binary) = (FrameKind::Runtime(reader.language), Some(binary));
                    Location::Known(Frame {
                        kind,
                        binary,
                        file_offset: offset.0,
                        functions,
                        named: true,
                        inlining_unknown,
                        lacks_dwarf: false,
                    })
                }
                None => Location::File { image, binary, offset: offset.0 },
            };
            Site { frame: updates.define(location), rule }
        }))
    }

    /// The frame at `offset` of a module that stands in for a file that cannot be read.
    pub fn nameless_frame(&self, offset: FileOffset, updates: &mut UpdateBuffer) -> FrameId {
        if let Some(Ok(site)) = self.cached_site(offset, Position::Interrupted) {
            return site.frame;
        }
        let frame = updates.define(Location::Known(Frame::unnamed(Arc::clone(&self.binary), offset.0)));
        let site = Site { frame, rule: Rule::Unknown(Stop::NoFile) };
        self.sites.borrow_mut().insert(offset, Position::Interrupted, Some(site));
        frame
    }

    /// How many sites are cached.
    pub fn site_count(&self) -> usize {
        self.sites.borrow().count()
    }

    /// Forgets the sites whose frames are `unused` and those without a frame.
    pub fn forget_unused(&self, unused: &UnusedFrames, updates: &mut UpdateBuffer) {
        self.sites.borrow_mut().forget_unused(unused, updates);
        if let Some(open) = self.open.borrow_mut().as_mut() {
            open.tables_held.grow(heap_growth(|| open.tables.trim()).1);
        }
    }

    /// Forgets the addresses at which only one sample has been taken since the last call, if the file can give them again.
    pub fn forget_rare_leaves(&self, updates: &mut UpdateBuffer) {
        if self.is_active() {
            self.sites.borrow_mut().forget_rare_leaves(updates);
        }
    }

    /// Empties the cache.
    pub fn forget_sites(&self, updates: &mut UpdateBuffer) {
        self.sites.borrow_mut().clear(updates);
        self.suspended.take();
        self.open.replace_with(|open| open.take().map(|open| Open::new(open.image)));
    }
}
