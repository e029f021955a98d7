//! Feeds recorded samples to the daemon's own tracker, unwinder and namer.

use std::collections::HashMap;
use std::rc::Rc;

use profiler_daemon::capture::{Drained, Event, EventKind, Origin, RawSample, Scope, UserState};
use profiler_daemon::model::{Frame, Pid, Stop};
use profiler_daemon::process::{Mapping, Tracker};
use profiler_daemon::symbols::Symbolizer;
use profiler_daemon::time::Monotonic;
use profiler_daemon::trace::{FrameId, SpareIds, Update, UpdateBuffer};

/// Above the kernel's highest pid, so that nothing can come from a living process.
const PID: Pid = Pid(1 << 23);

/// Stands in for capture and for history.
pub struct Player {
    tracker: Tracker,
    symbolizer: Symbolizer,
    frames: HashMap<FrameId, Rc<Frame>>,
}

impl Player {
    /// A player for a process that has mapped `mappings`.
    pub fn new(mappings: &[Mapping]) -> Self {
        let tracker =
            Tracker::new(Scope::own_children(), Vec::new(), UpdateBuffer::new(SpareIds::default()), None);
        let mut player = Self { tracker, symbolizer: Symbolizer::default(), frames: HashMap::new() };
        player.apply(EventKind::Exec(Origin::default()));
        mappings.iter().for_each(|mapping| player.apply(EventKind::Mapped(Box::new(mapping.clone()))));
        player
    }

    /// Why the stack of `user` ends, and its frames, root first and without a marker.
    pub fn play(&mut self, user: UserState) -> (Stop, Vec<Rc<Frame>>) {
        let sample =
            RawSample { period: 1, weight: 1, cpu_time: 0, kernel_frames: Vec::new(), user: Some(user) };
        self.apply(EventKind::Sample(Origin::default(), Box::new(sample)));
        let mut ids = Vec::new();
        for update in self.tracker.updates().take() {
            match update {
                Update::Define(id, location) => {
                    _ = self.frames.insert(id, self.symbolizer.name(location).into())
                }
                Update::Sample(trace) => ids = trace.frames,
                _ => {}
            }
        }
        let stop = ids[0].stop();
        (stop, ids[usize::from(stop != Stop::Root)..].iter().map(|id| Rc::clone(&self.frames[id])).collect())
    }

    fn apply(&mut self, kind: EventKind) {
        let time = Monotonic::now();
        let events = vec![Event { time, pid: PID, tid: PID.main_thread(), kind }];
        self.tracker.apply(Drained { events, until: time, ..Drained::default() });
    }
}
