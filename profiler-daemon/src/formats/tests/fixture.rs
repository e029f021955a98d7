//! Profiles whose contents are known.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crate::model::{
    Binary, Completeness, Frame, FrameKind, Function, Pid, Profile, ProfileType, Sample, Stop, Task, Tid,
    TimeRange,
};

/// The period of every profile here, in nanoseconds.
pub const PERIOD: u64 = 10_000_000;

/// Thirty seconds from 2026-01-31T12:00:00Z, without samples.
pub fn empty() -> Profile {
    let from = UNIX_EPOCH + Duration::from_secs(1_769_860_800);
    Profile::empty(ProfileType::CPU, TimeRange { from, until: from + Duration::from_secs(30) }, PERIOD)
}

/// A thread of process 7.
pub fn task(tid: u32, comm: &str, thread: &str) -> Arc<Task> {
    Arc::new(Task {
        pid: Pid(7),
        tid: Tid(tid),
        comm: comm.into(),
        thread: thread.into(),
        labels: Default::default(),
        program: None,
    })
}

/// User code with only a name.
pub fn native(name: &str) -> Frame {
    Frame::plain(FrameKind::Native, name)
}

/// Code in the file at `path`. Its functions, outermost first, are each in a source file of their name.
pub fn located(path: &str, file_offset: u64, functions: &[(&str, u32)]) -> Frame {
    let function = |&(name, line): &(&str, u32)| Function {
        name: name.into(),
        file: Some(format!("{name}.c").into()),
        line,
        definition: None,
    };
    Frame {
        binary: Some(Arc::new(Binary::new(path, "c0ffee"))),
        file_offset,
        functions: functions.iter().map(function).collect(),
        ..native("")
    }
}

/// Adds a stack, root first, that was seen for `nanos`.
pub fn add(profile: &mut Profile, task: &Arc<Task>, frames: impl IntoIterator<Item = Frame>, nanos: u64) {
    let first = profile.frames.len() as u32;
    profile.frames.extend(frames.into_iter().map(Arc::new));
    let stack = (first..profile.frames.len() as u32).collect();
    profile.samples.push(Sample {
        task: task.clone(),
        stack,
        count: nanos.div_ceil(PERIOD),
        weight: nanos,
        published: Default::default(),
    });
}

/// The frame that `name` spells: `java:a.B.c`, `read_[k]`, `[marker]`, `read@/lib/libc.so.6`, or one of `/srv/app`.
pub fn spelt(name: &str) -> Frame {
    match (name.split_once(':'), name.strip_suffix("_[k]"), name.split_once('@')) {
        (Some((language @ ("java" | "python"), name)), ..) => {
            Frame::plain(crate::runtime::kind_named(language), name)
        }
        (_, Some(name), _) => Frame::plain(FrameKind::Kernel, name),
        (.., Some((name, path))) => located(path, 1, &[(name, 1)]),
        _ if name.starts_with('[') => Frame::plain(FrameKind::Marker, name),
        _ => located("/srv/app", 1, &[(name, 1)]),
    }
}

/// The profile of lines such as `app;main;hot 70`, whose frames are [`spelt`].
pub fn folded(lines: &str) -> Profile {
    let mut profile = empty();
    for (stack, periods) in lines.lines().filter_map(|line| line.trim().rsplit_once(' ')) {
        let (mut names, periods) = (stack.split(';'), periods.parse::<u64>().unwrap());
        let comm = names.next().unwrap();
        add(&mut profile, &task(7, comm, comm), names.map(spelt), periods * PERIOD);
        profile.completeness.samples += periods;
    }
    profile
}

/// `app` spends 70% in `hot`, over two threads, and 30% in the kernel under `cold`, in thinned samples.
pub fn seventy_thirty() -> Profile {
    let mut profile = empty();
    let (first, second) = (task(7, "app", "app"), task(8, "app", "worker"));
    let main = |offset| located("/bin/app", offset, &[("main", 3)]);
    add(&mut profile, &first, [main(0x10), native("hot")], 10 * PERIOD);
    add(&mut profile, &second, [main(0x20), native("hot")], 60 * PERIOD);
    add(
        &mut profile,
        &first,
        [main(0x30), native("cold"), Frame::plain(FrameKind::Kernel, "read")],
        30 * PERIOD,
    );
    profile.samples[2].count = 10;
    profile.completeness = Completeness {
        samples: 80,
        samples_lost: 5,
        samples_thinned: 0,
        stacks_cut: BTreeMap::from([(Stop::NoRule, 3), (Stop::CopyEnded, 1)]),
        frames: 200,
        frames_unnamed: 2,
        sampled_cpu: Duration::from_secs(1),
        kernel_cpu: Duration::from_millis(1_050),
        ..Completeness::default()
    };
    profile
}
