//! Tells the BPF programs which processes run CPython, and joins the frames that they send to their samples.

use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, MapData, ProgramArray};
use aya::programs::{Program, RawTracePoint};
use profiler_common::{MAX_PYTHON_LINKS, PythonLayout, PythonPart, PythonProcess, chain_end};

use super::programs::refusal;
use super::{Event, EventKind, WaitEvent};
use crate::model::Pid;
use crate::runtime::python::Chain;
use crate::time::Monotonic;

/// The parts follow their sample in the same interrupt or switch. After this long, the ring has had no room for them.
const PATIENCE: Duration = Duration::from_millis(10);
const WAIT_PROGRAM: &str = "python_wait_frames";
const WAIT_TABLE: &str = "PYTHON_WAIT_PROGRAM";

/// The map of processes whose samples come with Python frames.
pub struct PythonProcesses {
    pub(super) processes: HashMap<MapData, u32, [u64; 3]>,
    /// The kernel empties it when its last descriptor is closed.
    pub(super) _program: ProgramArray<MapData>,
}

impl PythonProcesses {
    /// Has the frames of process `pid` read by `layout`, or not at all.
    pub fn set(&mut self, pid: Pid, layout: Option<PythonLayout>) {
        let value = layout.map(|layout| bytemuck::cast::<_, [u64; 3]>(PythonProcess { layout, depth: 0 }));
        let _ = match value {
            Some(value) => self.processes.insert(pid.0, value, 0),
            None => self.processes.remove(&pid.0),
        };
    }
}

/// Loads the program that sends the frames of a thread that leaves its CPU.
pub(super) fn load_for_waits(bpf: &mut Ebpf) -> Result<()> {
    let program: &mut RawTracePoint = bpf.program_mut(WAIT_PROGRAM).context(WAIT_PROGRAM)?.try_into()?;
    program.load().map_err(refusal("load the BPF programs that time waits"))?;
    let program = program.fd()?.try_clone()?;
    wait_table(bpf)?.set(0, &program, 0).map_err(refusal("link BPF programs"))
}

/// Undoes as much of [`load_for_waits`] as was done.
pub(super) fn unload_for_waits(bpf: &mut Ebpf) {
    if let Ok(mut table) = wait_table(bpf) {
        let _ = table.clear_index(&0);
    }
    if let Some(Program::RawTracePoint(program)) = bpf.program_mut(WAIT_PROGRAM) {
        let _ = program.unload();
    }
}

fn wait_table(bpf: &mut Ebpf) -> Result<ProgramArray<&mut MapData>> {
    Ok(bpf.map_mut(WAIT_TABLE).context(WAIT_TABLE)?.try_into()?)
}

/// Samples whose Python frames are on their way. As a rule there is at most one for each CPU.
#[derive(Default)]
pub struct Unfinished(Vec<Event>);

fn chain_of(event: &mut Event) -> Option<&mut Chain> {
    match &mut event.kind {
        EventKind::Sample(_, sample) => sample.user.as_mut()?.python.as_mut(),
        EventKind::Wait(_, wait) => match wait.as_mut() {
            WaitEvent::Leaving(sample) => sample.user.as_mut()?.python.as_mut(),
            _ => None,
        },
        _ => None,
    }
}

impl Unfinished {
    /// Gives `event` back, unless it has to wait for its frames.
    pub fn hold(&mut self, mut event: Event) -> Option<Event> {
        if chain_of(&mut event).is_none() {
            return Some(event);
        }
        self.0.push(event);
        None
    }

    /// The sample that `part` completes, if any.
    pub fn add(&mut self, part: &PythonPart) -> Option<Event> {
        let at = self.0.iter().rposition(|event| (event.tid.0, event.time.0) == (part.tid, part.time))?;
        let chain = chain_of(&mut self.0[at])?;
        chain
            .links
            .extend(part.links.iter().take(part.count as usize).take(MAX_PYTHON_LINKS - chain.links.len()));
        (chain.cframe, chain.is_whole) = (part.cframe, part.end == chain_end::WHOLE);
        (part.end != chain_end::MORE).then(|| self.0.remove(at))
    }

    /// Gives up on the rest of the frames of old samples. The ring has been read up to `time`.
    pub fn overdue(&mut self, time: Monotonic) -> impl Iterator<Item = Event> {
        self.0.extract_if(.., move |event| time - event.time > PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::capture::{Origin, RawSample, UserState};
    use crate::model::Tid;

    fn sample(tid: u32, python: Option<Chain>) -> Event {
        let user = Some(UserState { python, ..UserState::default() });
        let sample = RawSample { period: 1, weight: 1, cpu_time: 0, kernel_frames: Vec::new(), user };
        let kind = EventKind::Sample(Origin::default(), sample.into());
        Event { time: Monotonic(0), pid: Pid(1), tid: Tid(tid), kind }
    }

    #[test]
    fn sample_waits_for_its_last_part_but_not_for_ever() {
        let mut unfinished = Unfinished::default();
        let part = |tid, count, end| PythonPart { tid, count, end, ..PythonPart::zeroed() };
        let summary =
            |mut event: Event| chain_of(&mut event).map(|chain| (chain.links.len(), chain.is_whole));
        assert!(unfinished.hold(sample(3, None)).is_some());
        for tid in [1, 2] {
            assert!(unfinished.hold(sample(tid, Some(Chain::default()))).is_none());
            assert!(unfinished.add(&part(tid, 32, chain_end::MORE)).is_none());
        }
        assert_eq!(unfinished.add(&part(1, 5, chain_end::WHOLE)).and_then(summary), Some((37, true)));
        assert_eq!(unfinished.overdue(Monotonic(0) + PATIENCE).count(), 0);
        let given_up: Vec<_> = unfinished.overdue(Monotonic(0) + 2 * PATIENCE).map(summary).collect();
        assert_eq!(given_up, [Some((32, false))]);
    }

    #[test]
    fn stack_of_a_switch_gets_its_frames_too() {
        let (mut unfinished, mut event) = (Unfinished::default(), sample(1, Some(Chain::default())));
        let EventKind::Sample(origin, raw) = event.kind else { unreachable!() };
        event.kind = EventKind::Wait(origin, Box::new(WaitEvent::Leaving(*raw)));
        assert!(unfinished.hold(event).is_none());
        let part = PythonPart { tid: 1, count: 3, end: chain_end::WHOLE, ..PythonPart::zeroed() };
        assert_eq!(chain_of(&mut unfinished.add(&part).unwrap()).unwrap().links.len(), 3);
    }
}
