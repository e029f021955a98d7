//! Joins the frames that an interpreter's walker sends to their sample.

use std::time::Duration;

use profiler_common::{FramePart, MAX_LINKS, chain_end};

use super::{Event, EventKind, OffCpuEvent};
use crate::time::Monotonic;
use crate::unwind::Attachment;

/// The parts follow their sample in the same interrupt or switch. After this long, the ring has had no room for them.
const MAX_WAIT: Duration = Duration::from_millis(10);

/// Samples whose frames are on their way. As a rule there is at most one for each CPU.
#[derive(Default)]
pub struct Unfinished(Vec<Event>);

fn attachment_of(event: &mut Event) -> Option<&mut Attachment> {
    match &mut event.kind {
        EventKind::Sample(_, sample) => sample.user.as_mut()?.attachment.as_mut(),
        EventKind::OffCpu(_, wait) => match wait.as_mut() {
            OffCpuEvent::SwitchOut(sample) => sample.user.as_mut()?.attachment.as_mut(),
            _ => None,
        },
        _ => None,
    }
}

impl Unfinished {
    /// Returns `event`, unless it has to wait for its frames.
    pub fn hold(&mut self, mut event: Event) -> Option<Event> {
        if attachment_of(&mut event).is_none() {
            return Some(event);
        }
        self.0.push(event);
        None
    }

    /// The sample that `part` completes, if any.
    pub fn add(&mut self, part: &FramePart) -> Option<Event> {
        let at = self.0.iter().rposition(|event| (event.tid.0, event.time.0) == (part.tid, part.time))?;
        let chain = attachment_of(&mut self.0[at])?;
        chain.links.extend(part.links.iter().take(part.count as usize).take(MAX_LINKS - chain.links.len()));
        (chain.anchor, chain.is_whole) = (part.anchor, part.end == chain_end::WHOLE);
        chain.slot = Some(part.slot as u32);
        (part.end != chain_end::MORE).then(|| self.0.remove(at))
    }

    /// Whether no sample waits.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives up on the rest of the frames of old samples. The ring has been read up to `time`.
    pub fn overdue(&mut self, time: Monotonic) -> impl Iterator<Item = Event> {
        self.0.extract_if(.., move |event| time - event.time > MAX_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::capture::{Origin, RawSample};
    use crate::model::{Pid, Tid};
    use crate::unwind::UserState;

    fn sample(tid: u32, attachment: Option<Attachment>) -> Event {
        let user = Some(UserState { attachment, ..UserState::default() });
        let sample = RawSample {
            trigger: crate::trace::Trigger::Clock { period: 1 },
            weight: 1,
            cpu_time: 0,
            kernel_frames: Vec::new(),
            user,
        };
        let kind = EventKind::Sample(Origin::default(), sample.into());
        Event { time: Monotonic(0), pid: Pid(1), tid: Tid(tid), kind }
    }

    #[test]
    fn sample_waits_for_its_last_part_but_not_for_ever() {
        let mut unfinished = Unfinished::default();
        let part = |tid, count, end| FramePart { tid, count, end, ..FramePart::zeroed() };
        let summary =
            |mut event: Event| attachment_of(&mut event).map(|chain| (chain.links.len(), chain.is_whole));
        assert!(unfinished.hold(sample(3, None)).is_some());
        for tid in [1, 2] {
            assert!(unfinished.hold(sample(tid, Some(Attachment::default()))).is_none());
            assert!(unfinished.add(&part(tid, 32, chain_end::MORE)).is_none());
        }
        assert_eq!(unfinished.add(&part(1, 5, chain_end::WHOLE)).and_then(summary), Some((37, true)));
        assert_eq!(unfinished.overdue(Monotonic(0) + MAX_WAIT).count(), 0);
        let given_up: Vec<_> = unfinished.overdue(Monotonic(0) + 2 * MAX_WAIT).map(summary).collect();
        assert_eq!(given_up, [Some((32, false))]);
    }

    #[test]
    fn stack_of_a_switch_gets_its_frames_too() {
        let (mut unfinished, mut event) = (Unfinished::default(), sample(1, Some(Attachment::default())));
        let EventKind::Sample(origin, raw) = event.kind else { unreachable!() };
        event.kind = EventKind::OffCpu(origin, Box::new(OffCpuEvent::SwitchOut(*raw)));
        assert!(unfinished.hold(event).is_none());
        let part = FramePart { tid: 1, count: 3, end: chain_end::WHOLE, ..FramePart::zeroed() };
        assert_eq!(attachment_of(&mut unfinished.add(&part).unwrap()).unwrap().links.len(), 3);
    }
}
