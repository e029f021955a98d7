//! Shows lost samples as a process of their own. No back end has a place for them, so they would read as idle.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Cause, Frame, FrameKind, Labels, Pid, Profile, Sample, Task, Tid, label};
use crate::time::nanos;

const PROCESS: &str = "[lost]";
const FRAME: &str = "[samples lost]";

/// Adds the time of `profile`'s lost samples to it, under the `host`'s labels.
pub(super) fn add_to(profile: &mut Profile, host: &Labels) {
    let counts = &profile.completeness;
    // Counted losses make gaps of a second at most. The rest of a long stall has no count, and goes for one CPU's time.
    let gaps = counts.missing.0.iter().filter(|gap| gap.cause == Cause::Lost).map(|gap| gap.missing);
    let uncounted: Duration = gaps.filter(|missing| *missing > Duration::from_secs(1)).sum();
    let lost = counts.samples_lost.saturating_mul(profile.period).saturating_add(nanos(uncounted));
    if lost == 0 {
        return;
    }
    let labels = [(label::SERVICE, PROCESS)].into_iter().chain(host.iter()).collect();
    let (comm, thread) = (PROCESS.into(), PROCESS.into());
    profile.samples.push(Sample {
        task: Arc::new(Task { pid: Pid(0), tid: Tid(0), comm, thread, labels, program: None }),
        stack: vec![profile.frames.len() as u32],
        // None was taken, and the metrics of pushes count those that were.
        count: 0,
        weight: lost,
        published: Default::default(),
    });
    profile.frames.push(Arc::new(Frame::plain(FrameKind::Marker, FRAME)));
}
