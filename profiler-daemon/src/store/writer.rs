//! Opens the folder, and puts the segments that are in memory there. Whatever fails stays in memory, and is tried again.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::archive::{Archive, Loading};
use super::folder::{Access, Contents, Folder, OpenError, Output, is_over_limit};
use super::level::Level;
use super::segment::{Home, Segment};
use crate::time::Monotonic;

/// With the time between a log's records, this is what a power cut can cost.
const SYNC_EVERY: Duration = Duration::from_secs(40);
/// The compactor makes room within this time.
const PATIENCE_FOR_ROOM: Duration = Duration::from_secs(10);

/// Whether the folder is this run's to write.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Unproven,
    Ours,
    /// Another daemon has written it during this run, so the same time would count twice.
    Lost,
}

pub struct Writer {
    archive: Archive,
    path: PathBuf,
    /// The id of the log that is being appended to, its file, and up to when that is synced.
    log: Option<(u64, Output, Monotonic)>,
    has_opened: bool,
    without_room_since: Option<Monotonic>,
    claim: Claim,
}

impl Writer {
    /// None if `archive` has no folder.
    pub fn new(archive: &Archive) -> Option<Self> {
        let path = archive.limits().folder.clone()?;
        Some(Self {
            archive: archive.clone(),
            path,
            log: None,
            has_opened: false,
            without_room_since: None,
            claim: Claim::Unproven,
        })
    }

    /// Writes all that is due. False if that has failed.
    pub fn run(&mut self) -> bool {
        let began = Monotonic::now();
        self.archive.state().writing_since = Some(began);
        let outcome = self.write();
        let is_short_of_room = matches!(&outcome, Err(OpenError::Io(error)) if is_over_limit(error));
        self.without_room_since = is_short_of_room.then(|| self.without_room_since.unwrap_or(began));
        if outcome.is_err() && !is_short_of_room {
            // After a failed sync, the kernel may have dropped any page. The log is written again from its start.
            self.log = None;
        }

        let mut state = self.archive.state();
        (state.writing_since, state.is_short_of_room) = (None, is_short_of_room);
        let is_first = state.loading == Loading::Pending;
        match &outcome {
            Err(OpenError::Refused(sentence)) if is_first && self.archive.is_young() => {
                state.loading = Loading::Refused(sentence.clone());
            }
            Err(_) if self.without_room_since.is_some_and(|since| began - since < PATIENCE_FOR_ROOM) => {}
            outcome => state.set_trouble(&self.path, outcome.as_ref().err().map(ToString::to_string)),
        }
        drop(state);
        if is_first {
            self.archive.change(|state| state.loading = state.loading.clone().max(Loading::Listed));
        }
        outcome.is_ok()
    }

    fn write(&mut self) -> Result<(), OpenError> {
        let folder = self.folder()?;
        let (pending, open_log) = {
            let state = self.archive.state();
            (state.in_memory().cloned().collect::<Vec<_>>(), state.open_log)
        };
        for segment in pending {
            let home = if segment.level() == Level::LOG {
                self.append(&folder, &segment, Some(segment.id()) == open_log)?
            } else {
                let mut output = folder.open_temporary(segment.id(), &segment.header)?.sparing_merges();
                write_rest(&segment, &mut output)?;
                Some(output.publish()?)
            };
            // The compactor may have replaced it meanwhile. Its file then goes once the successor has one.
            if let Some(home) = home {
                self.archive.change(|state| {
                    let listed = state.segments.iter_mut().find(|it| Arc::ptr_eq(it, &segment));
                    listed.into_iter().for_each(|it| {
                        *it = Arc::new(Segment { home: home.clone(), ..Segment::clone(it) }.unlisted())
                    });
                });
            }
        }
        Ok(())
    }

    /// The folder, which is opened or made if it has to be.
    fn folder(&mut self) -> Result<Arc<Folder>, OpenError> {
        let known = self.archive.state().folder.clone();
        let folder = match known {
            Some(folder) if !self.has_opened => folder,
            Some(folder) if folder.is_there()? && !self.has_lost_log()? => return Ok(folder),
            Some(_) => {
                self.has_opened = false;
                self.archive.change(|state| state.folder = None);
                return Err(io::Error::other("the folder or its files have vanished").into());
            }
            None => self.open(&self.path.clone())?,
        };
        folder.mark()?;
        self.has_opened = true;
        Ok(folder)
    }

    fn has_lost_log(&self) -> io::Result<bool> {
        let is_listed = |id: u64| self.archive.state().in_memory().any(|segment| segment.id() == id);
        self.log
            .iter()
            .filter(|(id, ..)| is_listed(*id))
            .try_fold(false, |_, (_, output, _)| output.is_deleted())
    }

    fn open(&mut self, path: &Path) -> Result<Arc<Folder>, OpenError> {
        let overlap = || {
            OpenError::Refused(format!(
                "{} was in use by another profiler-daemon after this one began: start this one again",
                path.display()
            ))
        };
        if self.claim == Claim::Lost {
            return Err(overlap());
        }
        // Later on, missing parents are more likely a mount that has gone.
        let is_first = self.archive.state().loading == Loading::Pending;
        Folder::create(path, is_first)?;
        let (mut folder, contents) = Folder::open(path, Access::Write)?;
        if self.claim == Claim::Unproven {
            let run = self.archive.state().run.clone();
            let overlaps = |(boot, start)| {
                contents.segments.iter().any(|it| it.header.boot == boot && it.span.end > start)
            };
            if run.is_some_and(overlaps) {
                self.claim = Claim::Lost;
                return Err(overlap());
            }
            self.claim = Claim::Ours;
        }
        folder.set_limit(self.settle_limits(&contents));
        let torn = contents.segments.iter().filter(|segment| segment.is_torn).count();
        if torn + contents.unreadable.len() > 0 {
            tracing::warn!(
                "history has gaps, since {} files in {} are corrupt or cut short",
                torn + contents.unreadable.len(),
                path.display()
            );
        }
        Ok(self.archive.change(|state| {
            // What was known of its namesakes is from another folder, or from none.
            state.loading = Loading::Listed;
            state.load(folder, contents)
        }))
    }

    /// Raises the limits that are only defaults to those that `contents` were kept with. Returns the one for the disk.
    fn settle_limits(&self, contents: &Contents) -> u64 {
        let (limits, path, mut state) = (self.archive.limits(), self.path.display(), self.archive.state());
        let Some(last) = contents.segments.iter().map(|it| &it.header).max_by_key(|it| it.sequence) else {
            return limits.own_part(state.disk);
        };
        let (age, disk) = (Duration::from_nanos(last.age_limit), last.disk_limit);
        for (flag, was_higher, is_default) in [
            ("--history", age > state.age, limits.is_age_default),
            ("--disk", disk > state.disk, limits.is_disk_default),
        ] {
            match (was_higher, is_default) {
                (true, true) => tracing::info!("{path} keeps its earlier {flag}, which is above the default"),
                (true, false) => {
                    tracing::warn!("{flag} is lower than before, so {path} loses what no longer fits")
                }
                _ => {}
            }
        }
        state.age = if limits.is_age_default { state.age.max(age) } else { state.age };
        state.disk = if limits.is_disk_default { state.disk.max(disk) } else { state.disk };
        limits.own_part(state.disk)
    }

    /// Adds what the file of `log` lacks. Unless it `is_open`, that is then its home.
    fn append(&mut self, folder: &Arc<Folder>, log: &Segment, is_open: bool) -> io::Result<Option<Home>> {
        let (_, output, synced) = match &mut self.log {
            Some(known) if known.0 == log.id() => known,
            other => other.insert((log.id(), folder.open_log(&log.header)?.sparing_merges(), log.span.start)),
        };
        write_rest(log, output)?;
        if !is_open || log.span.end - *synced >= SYNC_EVERY {
            output.sync()?;
            *synced = log.span.end;
        }
        Ok(self.log.take_if(|_| !is_open).map(|(_, output, _)| output.home()))
    }
}

/// Writes the bytes of `segment` from the position of `output` on.
fn write_rest(segment: &Segment, output: &mut Output) -> io::Result<()> {
    let Home::Memory(pieces) = &segment.home else { return Ok(()) };
    for (start, piece) in pieces {
        output.write_all(piece.get((output.position() - start) as usize..).unwrap_or_default())?;
    }
    Ok(())
}
