//! Shows the unwinder one process's code.

use std::cell::RefCell;
use std::rc::Rc;

use super::{AddressRange, AddressSpace, GeneratedCode, Locator, Module, Modules};
use crate::address::ProcessAddress;
use crate::model::Stop;
use crate::target::ProgramMemory;
use crate::time::Monotonic;
use crate::trace::{FrameId, UpdateBuffer};
use crate::unwind::Offsets;
use crate::unwind::{CodeMap, Position, Site};

/// The update buffer during a walk, in which both the native unwinder and a runtime's define frames.
pub type SharedUpdates<'a> = &'a RefCell<&'a mut UpdateBuffer>;

/// Symbolizes code that a process has generated.
pub trait CodeNames {
    /// The frame for the code that was at `address` at `time`.
    fn frame(&self, address: u64, time: Monotonic, updates: &mut UpdateBuffer) -> Option<FrameId>;
}

/// A frame that the native walk has passed.
#[derive(Clone, Copy, Debug)]
pub struct NativeFrame {
    /// Its index among all of the sample's frames.
    pub index: usize,
    /// Its instruction pointer.
    pub ip: u64,
    /// Its stack pointer.
    pub sp: u64,
}

/// The code of one process, for one sample.
pub struct ProcessCode<'a> {
    pub space: &'a AddressSpace,
    pub memory: &'a ProgramMemory,
    pub generated: &'a mut GeneratedCode,
    /// What symbolizes its generated code, if anything does.
    pub names: Option<Rc<dyn CodeNames>>,
    pub modules: &'a mut Modules,
    pub updates: SharedUpdates<'a>,
    pub locator: Locator,
    /// The one frame that stands for all code outside files.
    pub generated_frame: FrameId,
    pub now: Monotonic,
    /// Where the native frames are noted, if an interpreter's have to be placed among them.
    pub native_frames: Option<&'a mut Vec<NativeFrame>>,
    /// The range of the previous frame, which is likely that of the next.
    pub latest: Option<(&'a AddressRange, Option<Rc<Module>>)>,
}

impl<'a> ProcessCode<'a> {
    #[inline(never)]
    fn enter_range(&mut self, address: ProcessAddress) -> Option<&(&'a AddressRange, Option<Rc<Module>>)> {
        let range = self.space.find(address)?;
        let mapping = &range.mmap.mapping;
        let has_module = mapping.inode.number != 0 || mapping.is_vdso();
        let module = has_module.then(|| self.modules.bind(&range.mmap, &self.locator, self.now)).flatten();
        let original = module.is_none().then(|| self.original_of(range, address)).flatten();
        let (range, module) = original.map_or((range, module), |it| (it, it.mmap.module()));
        Some(self.latest.insert((range, module.inspect(|module| module.last_used.set(self.now)))))
    }

    /// The file's range that `range` has a copy of at `address`, if it has.
    fn original_of(&mut self, range: &'a AddressRange, address: ProcessAddress) -> Option<&'a AddressRange> {
        let (moved, copy) = (range.mmap.moved_text.get()?, &range.mmap.mapping);
        let read = |start, length| self.memory.code(self.locator.thread, copy, start, length);
        let original = moved.original(copy, read, self.modules, &self.locator, self.now);
        original.filter(|it| (it.start..it.end).contains(&address))
    }

    #[cold]
    fn uncached_site(
        &mut self,
        range: &AddressRange,
        module: Option<&Rc<Module>>,
        address: ProcessAddress,
        position: Position,
    ) -> Result<Site, Stop> {
        let (mmap, now) = (&range.mmap, self.now);
        let offset = mmap.mapping.offset_of(address);
        if let Some(module) = module {
            if let Some(site) = module.read_site(offset, position, &mut self.updates.borrow_mut()) {
                return site;
            }
            if self.modules.reopen(module, mmap, &self.locator, now)
                && let Some(site) = module.read_site(offset, position, &mut self.updates.borrow_mut())
            {
                return site;
            }
        }
        let read = |start, length| self.memory.code(self.locator.thread, &mmap.mapping, start, length);
        let site_rule =
            self.generated.site_rule(read, range, address, position, now).ok_or(Stop::BadFrame)?;
        let inside = address.wrapping_sub(site_rule.look_back);
        let listed =
            self.names.as_ref().and_then(|it| it.frame(inside.0, now, &mut self.updates.borrow_mut()));
        let mut frame = self.generated_frame;
        if let Some(listed) = listed {
            frame = listed;
        } else if mmap.mapping.is_file() || mmap.mapping.is_vdso() {
            let stand_in = self.modules.stand_in(mmap.mapping.original_path(), now);
            frame = stand_in
                .nameless_frame(offset.wrapping_sub(site_rule.look_back), &mut self.updates.borrow_mut());
        }
        Ok(Site { frame, rule: site_rule.rule })
    }
}

impl CodeMap for ProcessCode<'_> {
    #[inline(always)]
    fn site(&mut self, address: u64, position: Position) -> Result<Site, Stop> {
        let address = ProcessAddress(address);
        let (range, module) = match &self.latest {
            Some(latest) if (latest.0.start..latest.0.end).contains(&address) => latest,
            _ => self.enter_range(address).ok_or(Stop::NoFile)?,
        };
        if let Some(site) = module
            .as_ref()
            .and_then(|module| module.cached_site(range.mmap.mapping.offset_of(address), position))
        {
            return site;
        }
        let (range, module) = (*range, module.clone());
        self.uncached_site(range, module.as_ref(), address, position)
    }

    #[inline(always)]
    fn cfi_site(&mut self, return_address: u64) -> Option<(FrameId, Offsets)> {
        let return_address = ProcessAddress(return_address);
        let (range, module) = match &self.latest {
            Some(latest) if (latest.0.start..latest.0.end).contains(&return_address) => latest,
            _ => self.enter_range(return_address)?,
        };
        module.as_ref()?.cfi_site(range.mmap.mapping.offset_of(return_address))
    }

    #[inline]
    fn note_frame(&mut self, index: usize, ip: u64, sp: u64) {
        if let Some(native_frames) = &mut self.native_frames {
            native_frames.push(NativeFrame { index, ip, sp });
        }
    }

    fn may_follow_call(&mut self, address: u64) -> bool {
        self.site(address, Position::AfterCall).is_ok()
    }
}
