//! Connects a process to its perf map.

use std::cell::RefCell;

use super::runtime_state::ProcessRuntime;
use super::state::Process;
use crate::runtime::jit::{Absence, Follower, MapFile};
use crate::time::{Monotonic, WallClock};
use crate::trace::{FrameGuards, UpdateBuffer};

impl Process {
    /// Brings the map of a process that has generated code up to date, for a sample at `time`.
    pub fn follow_perf_map(&mut self, time: Monotonic, guards: &FrameGuards, updates: &mut UpdateBuffer) {
        if !matches!(self.runtime, ProcessRuntime::None(..) | ProcessRuntime::Unsupported) {
            self.perf_map = None;
            return;
        }
        let (thread, ranges, started) = (self.living_thread(), self.space.ranges(), self.record.started);
        let map =
            self.perf_map.get_or_insert_with(|| Box::new(RefCell::new(Follower::new(guards)))).get_mut();
        map.prepare(time, thread, || {
            // The program may have replaced another, whose map had the same name.
            let loaded = ranges.iter().map(|range| range.mmap.mapped_at).min().flatten();
            let started = WallClock::now().to_wall(started);
            let device = ranges.iter().map(|range| range.mmap.mapping.inode.device).find(|&it| it != 0);
            let since = loaded.map_or(started, |loaded| loaded.max(started));
            MapFile::open(thread.ok_or(Absence::Missing)?, device.unwrap_or(0), since)
        });
        if map.has_map() {
            self.name_runtime("jit", updates);
        }
    }

    /// Says what runs in the process, unless that is known.
    pub fn name_runtime(&mut self, name: &'static str, updates: &mut UpdateBuffer) {
        if self.record.runtime == "native" {
            self.record.runtime = name;
            self.publish(updates);
        }
    }
}
