//! Connects a process to its perf map.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::SystemTime;

use super::Follower;
use super::file::{MapError, MapFile};
use super::table::MapTable;
use super::v8::V8Unwinder;
use crate::modules::CodeNames;
use crate::runtime::doctor::{Findings, Subject};
use crate::runtime::{Context, Instance, Occasion, Status, WalkContext};
use crate::target::proc;
use crate::time::{Monotonic, WallClock, since_boot};
use crate::trace::{FrameId, UnusedFrames, UpdateBuffer};
use crate::unwind::RuntimeUnwinder;

/// Both the native unwinder and V8's ask it during one walk.
struct PerfMap(Rc<RefCell<Follower>>);

/// The instance for a process with generated code, which may write its map at any time.
pub fn attach(cx: &mut Context<'_>) -> Box<dyn Instance> {
    Box::new(PerfMap(Rc::new(Follower::new(&cx.shared.guards, &cx.shared.budget).into())))
}

fn open(cx: &Context<'_>) -> Result<MapFile, MapError> {
    let mmaps = || cx.space.ranges().iter().map(|range| &range.mmap);
    // The program may have replaced another, whose map had the same name.
    let loaded = mmaps().map(|mmap| mmap.mapped_at).min().flatten();
    let started = WallClock::now().to_wall(cx.started);
    let device = mmaps().map(|mmap| mmap.mapping.inode.device).find(|&it| it != 0);
    let since = loaded.map_or(started, |loaded| loaded.max(started));
    MapFile::open(cx.thread.ok_or(MapError::Missing)?, device.unwrap_or(0), since)
}

impl CodeNames for RefCell<Follower> {
    fn frame(&self, address: u64, time: Monotonic, updates: &mut UpdateBuffer) -> Option<FrameId> {
        self.borrow().frame(address, time, updates)
    }
}

impl Instance for PerfMap {
    fn status(&self) -> Status {
        if self.0.borrow().has_map() { Status::Ready } else { Status::Pending }
    }

    /// A map does not say when its code is freed.
    fn stable_since(&self) -> Monotonic {
        if self.0.borrow().has_map() { Monotonic::NEVER } else { Monotonic(0) }
    }

    fn refresh(&mut self, cx: &mut Context<'_>, occasion: Occasion) {
        match occasion {
            Occasion::Sample => self.0.borrow_mut().prepare(cx.time, cx.thread, || open(cx)),
            Occasion::Upkeep => self.0.borrow_mut().tend(cx.time),
            Occasion::Thread => {}
        }
    }

    fn unwinder<'a>(&'a mut self, cx: WalkContext<'a>) -> Option<Box<dyn RuntimeUnwinder + 'a>> {
        self.0.borrow().is_v8().then(|| Box::new(V8Unwinder { map: &self.0, cx }) as _)
    }

    fn code_names(&self) -> Option<Rc<dyn CodeNames>> {
        Some(self.0.clone())
    }

    fn forget_unused(&mut self, unused: &UnusedFrames, _: Monotonic) {
        self.0.borrow_mut().forget_unused(unused);
    }

    fn evict(&mut self) {
        self.0.borrow_mut().forget();
    }
}

/// Reports on the perf map of a process that has generated code.
pub fn diagnose(&Subject { pid, thread, budget, .. }: &Subject<'_>, findings: &mut Findings) {
    let age = proc::stat(pid, pid.main_thread()).map(|stat| since_boot().saturating_sub(stat.started));
    let path = MapFile::path(thread).unwrap_or_default();
    let path = path.display();
    let mut file = match MapFile::open(thread, 0, SystemTime::now() - age.unwrap_or_default()) {
        Ok(file) => file,
        Err(error) => {
            return findings.warn(format_args!(
                "it has generated code, whose frames read `[generated code]`, since its {path} {error}: \
                 start Node.js with --perf-basic-prof --interpreted-frames-native-stack, or .NET with \
                 DOTNET_PerfMapEnabled=1"
            ));
        }
    };
    let mut table = MapTable::new(usize::MAX, budget);
    table.feed(&file.read().map(|slice| slice.bytes).unwrap_or_default(), Monotonic(0));
    if table.bytes() == 0 {
        findings.warn(format_args!("its {path} lists no code: each line must read START SIZE NAME"));
    } else {
        findings.ok(format_args!("its generated code is named from {path}"));
    }
    if table.lacks_v8_builtins() {
        findings.warn("that map lacks V8's built-in functions, so stacks are cut: use --perf-basic-prof");
    }
}
