//! Tells the BPF programs which files are open, so that another mapping of one need not wake the daemon.

use std::rc::{Rc, Weak};
use std::time::Duration;

use hashbrown::HashMap;
use profiler_common::{FileKey, LABEL_TABLE_SECTION, MAX_KNOWN_FILES, Patience};

use super::published::may_publish;
use crate::elf::FileTime;
use crate::hooks::is_hooked_library;
use crate::modules::{Locator, MmapCall, Module};
use crate::runtime::{Runtimes, Shared};
use crate::target::{Hints, Mapping, Volume};
use crate::time::Monotonic;

/// A module may stay open for ever, but each container has another key for its file.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Whether a process that has made `mapping` has to be looked at before it runs on.
fn is_urgent(mapping: &Mapping) -> bool {
    Runtimes::is_triggered_by(mapping) || may_publish(mapping) || is_hooked_library(mapping)
}

/// Whether samples in `module`, which is behind `mapping`, need nothing but its file, and that will stay as it is.
pub fn is_plain(module: &Module, mapping: &Mapping) -> bool {
    module.is_plain.update(|is_known| is_known || is_found_plain(module, mapping));
    module.is_plain.get()
}

fn is_found_plain(module: &Module, mapping: &Mapping) -> bool {
    let Some(image) = module.image() else { return false };
    let needs_process = || {
        is_urgent(mapping)
            || Runtimes::may_be_in(&image)
            || image.layout.section(LABEL_TABLE_SECTION).is_some()
    };
    !*module.needs_process.get_or_init(needs_process)
        && module.built_by.get().is_none()
        && image.volume == Volume::Local
        && image.is_settled()
}

struct KnownFile {
    module: Weak<Module>,
    patience: Patience,
    mapped: Monotonic,
}

/// What the `KNOWN_FILES` map holds.
#[derive(Default)]
pub struct KnownFiles(HashMap<FileKey, KnownFile>);

impl KnownFiles {
    /// Finds the module behind `mmap`, whose file has `key`. A known file is not touched, and may be gone. True
    /// if it was known, and so names no runtime.
    pub fn bind(
        &mut self,
        mmap: &Rc<MmapCall>,
        key: Option<FileKey>,
        locator: &Locator,
        shared: &mut Shared,
        now: Monotonic,
    ) -> bool {
        let (mapping, known) = (&mmap.mapping, key.and_then(|key| self.0.get(&key)));
        let told = known.map(|it| it.patience);
        let known = known.and_then(|it| it.module.upgrade()).filter(|it| it.has_name_of(mapping));
        let was_known = known.is_some();
        // The file may be open though its key is new: for a process that is older than the daemon, or because a drain
        // came between perf's record of a mapping and the report of its key.
        let open = || {
            let key = key?;
            let changed =
                FileTime { seconds: key.changed_seconds.cast_signed(), nanos: key.changed_nanos.into() };
            shared.modules.open_as_of(mapping, changed)
        };
        let module = match known.or_else(open) {
            Some(module) => {
                mmap.bind_to(module, now);
                shared.modules.open(mmap, locator, now)
            }
            None => shared.modules.bind(mmap, locator, now),
        };
        let Some((key, module)) = key.zip(module) else { return was_known };
        let can_be_known = || {
            self.0.len() < MAX_KNOWN_FILES as usize
                && !is_urgent(mapping)
                && module.image().is_some_and(|image| !image.is_brief && image.volume == Volume::Local)
                && locator.volume(mapping) == Volume::Local
        };
        if told.is_none() && !can_be_known() {
            return false;
        }
        module.is_expected.set(true);
        let patience = if is_plain(&module, mapping) { Patience::LONGEST } else { Patience::SHORTEST };
        self.0.insert(key, KnownFile { module: Rc::downgrade(&module), patience, mapped: now });
        if told != Some(patience) {
            shared.hints.set_known_file(key, Some(patience));
        }
        was_known
    }

    /// Withdraws the files that are closed, or are about to be, and those that have long not been mapped.
    pub fn tidy(&mut self, hints: &mut dyn Hints, now: Monotonic) {
        let stays = |module: Rc<Module>| module.is_expected.get() && module.image().is_some();
        let gone = self
            .0
            .extract_if(|_, it| now - it.mapped > FORGET_AFTER || !it.module.upgrade().is_some_and(stays));
        gone.for_each(|(key, _)| hints.set_known_file(key, None));
    }
}
