//! Feeds recorded samples to the daemon's own tracker, unwinder and symbolizer.

use std::collections::HashMap;
use std::rc::Rc;

use profiler_daemon::budget::Budget;
use profiler_daemon::capture::{Drained, Event, EventKind, Origin, RawSample};
use profiler_daemon::model::{Frame, Pid, Stop, Tid};
use profiler_daemon::process::{Tracker, TrackerParts};
use profiler_daemon::symbols::{Isolation, Symbolizer};
use profiler_daemon::target::{Mapping, MemoryPool};
use profiler_daemon::time::Monotonic;
use profiler_daemon::trace::{FrameId, Trigger, Update};
use profiler_daemon::unwind::UserState;

/// Stands in for capture and for history.
pub struct Player {
    pub tracker: Tracker,
    pid: Pid,
    symbolizer: Symbolizer,
    frames: HashMap<FrameId, Rc<Frame>>,
}

impl Player {
    /// A player for process `pid`, whose memory comes from `memories`.
    pub fn new(pid: Pid, memories: Rc<MemoryPool>) -> Self {
        let tracker = Tracker::new(TrackerParts { memories, ..TrackerParts::default() });
        let mut player = Self {
            tracker,
            pid,
            symbolizer: Symbolizer::new(Isolation::InProcess, &Budget::unbounded()),
            frames: HashMap::new(),
        };
        player.apply(pid.main_thread(), EventKind::Exec(Origin::default(), None));
        player
    }

    /// Gives the process a new program, which has `mappings`.
    pub fn map(&mut self, mappings: &[Mapping]) {
        let tid = self.pid.main_thread();
        self.apply(tid, EventKind::MemoryReplaced);
        mappings
            .iter()
            .for_each(|mapping| self.apply(tid, EventKind::Mapped(Box::new(mapping.clone()), None)));
    }

    /// Why the stack of `user` ends, and its frames, root first and without a marker.
    pub fn play(&mut self, tid: Tid, user: UserState) -> (Stop, Vec<Rc<Frame>>) {
        let sample = RawSample {
            trigger: Trigger::Clock { period: 1 },
            weight: 1,
            cpu_time: 0,
            kernel_frames: Vec::new(),
            user: Some(user),
        };
        self.apply(tid, EventKind::Sample(Origin::default(), Box::new(sample)));
        let mut ids = Vec::new();
        for update in self.tracker.updates().take() {
            match update {
                Update::Define(id, location) => {
                    _ = self.frames.insert(id, self.symbolizer.symbolize(location).into())
                }
                Update::Sample(trace) => ids = trace.frames,
                _ => {}
            }
        }
        let stop = ids[0].stop();
        (stop, ids[usize::from(stop != Stop::Root)..].iter().map(|id| Rc::clone(&self.frames[id])).collect())
    }

    fn apply(&mut self, tid: Tid, kind: EventKind) {
        let time = Monotonic::now();
        let events = vec![Event { time, pid: self.pid, tid, kind }];
        self.tracker.apply(Drained { events, until: time, ..Drained::default() });
    }
}
