//! Chooses among the samples of a finished profile: a recording, or a file.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use crate::model::{
    Empty, Filter, Frame, FrameKind, Lived, Matcher, Profile, Role, Sample, Stop, Task, ThreadState,
    comm_bytes,
};

/// Keeps the samples that `filter` and `state` choose. A profile does not tell who descends from whom, so the
/// filter's trees must list their members. Nor does it tell when each process lived: if one is left out, `lived`
/// becomes unknown.
pub fn select(profile: &mut Profile, filter: &Filter, state: Option<ThreadState>) {
    if filter.is_broad() && state.is_none() {
        return;
    }
    let roles: HashMap<*const Task, Role> =
        profile.threads.iter().map(|it| (Arc::as_ptr(&it.task), it.role)).collect();
    let is_chosen = |Sample { task, .. }: &Sample| {
        filter.pid.is_none_or(|pid| pid == task.pid)
            && [&filter.among, &filter.trees].iter().all(|pids| pids.is_empty() || pids.contains(&task.pid))
            && filter.tid.is_none_or(|tid| tid == task.tid)
            && filter.comm.as_ref().is_none_or(|comm| comm_bytes(comm) == comm_bytes(&*task.comm))
            && filter.thread.as_ref().is_none_or(|glob| glob.matches(&task.thread))
            && filter.role.is_none_or(|role| roles.get(&Arc::as_ptr(task)) == Some(&role))
            && filter.labels.iter().all(|matcher| matcher.matches(task.subject()))
            && state.is_none_or(|state| task.labels.get(ThreadState::LABEL) == Some(state.name()))
    };
    let processes =
        |profile: &Profile| profile.samples.iter().map(|it| it.task.pid).collect::<HashSet<_>>().len();
    let before = processes(profile);
    retain_samples(profile, is_chosen, |all| why_none(all, filter));
    if processes(profile) < before {
        profile.completeness.lived = Lived::Unknown;
    }
}

fn why_none(samples: &[Sample], filter: &Filter) -> Empty {
    let tasks = || samples.iter().map(|sample| &*sample.task);
    if let Some(comm) =
        filter.comm.as_ref().filter(|&it| tasks().all(|task| comm_bytes(it) != comm_bytes(&*task.comm)))
    {
        return Empty::no_match("comm", comm, tasks().map(|it| &*it.comm));
    }
    if let Some(glob) = filter.thread.as_ref().filter(|glob| !tasks().any(|it| glob.matches(&it.thread))) {
        return Empty::no_match("thread", glob.as_str(), tasks().map(|it| &*it.thread));
    }
    match filter.labels.iter().find(|matcher| !tasks().any(|it| matcher.matches(it.subject()))) {
        Some(Matcher::Is(name, value)) => {
            Empty::no_match(name, value, tasks().filter_map(|it| it.labels.get(name)))
        }
        _ => Empty::NoneMeetsAll,
    }
}

/// Keeps the samples that are `chosen`, and takes the others out of the counts. `why_none` is shown all of them, if none is.
pub(super) fn retain_samples(
    profile: &mut Profile,
    chosen: impl Fn(&Sample) -> bool,
    why_none: impl FnOnce(&[Sample]) -> Empty,
) {
    let dropped: Vec<Sample> = profile.samples.extract_if(.., |sample| !chosen(sample)).collect();
    let markers = Stop::ALL.map(|stop| (stop, Frame::marker(stop)));
    let stop_of =
        |frame: &Arc<Frame>| markers.iter().find(|(_, marker)| **frame == *marker).map(|(stop, _)| *stop);
    let stops: Vec<Option<Stop>> = profile.frames.iter().map(stop_of).collect();
    let counts = &mut profile.completeness;
    let (samples_before, take) = (counts.samples, |sum: &mut u64, part: u64| *sum = sum.saturating_sub(part));
    for Sample { task, stack, count, weight, .. } in &dropped {
        counts.samples_filtered += count;
        take(&mut counts.samples, *count);
        let stop = stack.iter().rev().find_map(|&frame| stops[frame as usize]);
        stop.and_then(|stop| counts.stacks_cut.get_mut(&stop)).into_iter().for_each(|cut| take(cut, *count));
        for frame in stack.iter().map(|&frame| &profile.frames[frame as usize]) {
            take(&mut counts.frames, count * u64::from(frame.kind != FrameKind::Marker));
            take(&mut counts.frames_unnamed, count * u64::from(!frame.named));
        }
        if let Some(Ok(state)) = task.labels.get(ThreadState::LABEL).map(str::parse::<ThreadState>) {
            let time = &mut counts.states[state as usize];
            *time = time.saturating_sub(Duration::from_nanos(*weight));
        }
    }
    counts.stacks_cut.retain(|_, cut| *cut > 0);
    // Nothing tells which samples these are, so their shares stay.
    let kept = counts.samples as f64 / samples_before.max(1) as f64;
    for count in
        [&mut counts.samples_merged, &mut counts.samples_inlining_unknown, &mut counts.samples_thinned]
    {
        *count = (*count as f64 * kept).ceil() as u64;
    }
    if profile.samples.is_empty() && !dropped.is_empty() {
        counts.empty = Some(why_none(&dropped));
    }
    profile.drop_unused_frames();
}
