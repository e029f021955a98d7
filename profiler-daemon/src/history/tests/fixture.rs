//! Makes the folder that is kept in `tests/fixtures` for each version of the format, and checks that the kept ones hold
//! what was put into them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::feed::{CLOCK, Feed, PERIOD, SECOND, first_run, on_disk, run};
use super::host::Host;
use crate::budget::Budget;
use crate::history::Past;
use crate::model::{
    Binary, Cause, Definition, Frame, FrameKind, Function, Linkage, Published, Query, Stop, Throttled, When,
};
use crate::store::{Access, Archive, Limits, Run};
use crate::trace::{FrameId, Location, Loss, Throttling, Update};

const MINUTE: Duration = Duration::from_mins(1);
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// One of everything that a made-up host lacks.
fn add_oddities(feed: &mut Feed, pid: u32) {
    let process = feed.process(pid, "odd", None);
    let (thread, owner) = feed.thread(&process, pid, "größe");
    let function = |name: &str, line, parameters: &str, linkage| {
        let definition = Some(Arc::new(Definition::new(parameters, linkage)));
        Function { name: name.into(), file: Some("src/odd.x".into()), line, definition }
    };
    let native = |functions: Vec<Function>| Frame {
        binary: Some(Arc::new(Binary { identity: 7, ..Binary::new("/bin/odd", "") })),
        file_offset: 0x1234,
        functions: functions.into(),
        ..Frame::plain(FrameKind::Native, "")
    };
    let script = [function("sort", 12, "", Linkage::Script { line: 10, column: 0 })].into();
    let frames = [
        native(vec![
            function("add", 3, "(int)", Linkage::Global),
            function("helper", 9, "", Linkage::Derived("a.c".into())),
        ]),
        native(vec![function("add", 5, "(char)", Linkage::Static("b.c".into()))]),
        Frame {
            functions: script,
            inlining_unknown: true,
            ..Frame::plain(crate::runtime::kind_named("python"), "")
        },
        Frame::unnamed(Arc::new(Binary::new("/lib/libz.so.1", "abcd")), 0x4970),
        Frame::plain(FrameKind::Kernel, "vfs_read"),
    ];
    let mut stack = vec![FrameId::marker(Stop::NoRule)];
    stack.extend(frames.map(|frame| feed.updates.define(Location::Known(frame))));
    stack.push(feed.updates.define_labels(Published::parse(b"kokkos_kernel=solve\0")));
    (0..20).for_each(|_| feed.sample(&owner, &stack));
    feed.updates.push(Update::Lost(Loss { time: feed.now, trigger: CLOCK, samples: 20 }));
    let (members, throttled) = ([process.key].into(), Throttled { time: SECOND / 4, periods: 3 });
    feed.updates.push(Update::Throttled(Throttling { span: feed.now..feed.now, members, throttled }));
    feed.pass(SECOND);
    feed.end(&process, &thread);
    feed.updates.push(Update::Missing(feed.now..feed.now + 9 * SECOND, Cause::NotRunning));
    feed.pass(9 * SECOND);
}

/// Three runs over two boots. The first is thinned by a daemon with little room, the second ends up merged with an
/// overview, and the third as a log.
fn write(folder: &Path) {
    let mut host = Host::new(1, 100);
    let mut play = |run: Run, disk: u64, time: Duration, pause: Duration| {
        let mut feed = Feed::new(Limits { age: Duration::MAX, ..on_disk(folder, disk) }, run);
        host.reboot();
        host.introduce(&mut feed);
        add_oddities(&mut feed, 7);
        host.run(&mut feed, time);
        feed.pass(pause);
        feed.stop()
    };
    let stopped = play(first_run(), 1 << 30, 2 * MINUTE, 90 * MINUTE);
    let tight = Limits { age: Duration::MAX, ..on_disk(folder, 112 << 10) };
    let mut thinning = Feed::new(tight, Run { start: stopped, ..first_run() });
    thinning.pass(10 * SECOND);
    thinning.stop();
    let second = run("second", first_run().start, 1_800_086_400);
    let stopped = play(second.clone(), 1 << 30, 3 * MINUTE, 90 * MINUTE);
    play(Run { start: stopped + MINUTE, ..second }, 1 << 30, 20 * SECOND, Duration::ZERO);
}

fn assert_whole(folder: &Path) {
    let budget = &Budget::unbounded();
    let snapshot =
        &Archive::read_only(folder, Access::Inspect, Duration::MAX, budget).unwrap().snapshot(None);
    let past = Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &[], thread_pid: None };
    let counts = past.profile(&Query::default(), When::ALL).unwrap().completeness;
    let samples = 320 * 100 + 3 * 20;
    assert_eq!(
        (counts.samples, counts.kernel_cpu, counts.samples_lost),
        (samples, Duration::from_nanos(samples * PERIOD), 60)
    );
    assert_eq!((counts.throttled.periods, counts.stacks_cut[&Stop::NoRule]), (9, 60));
    let segments = || snapshot.segments.iter().map(|it| &it.segment);
    assert!([0, 1].iter().all(|&level| segments().any(|it| it.level().0 == level)));
    assert!(segments().any(|it| it.level().0 > 2) && segments().any(|it| it.overview.is_some()));
}

#[test]
fn kept_folders_and_a_new_one_have_all_that_was_put_in() {
    // A release that raises the version keeps such a folder too.
    let new = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("PROFILER_KEEP_FIXTURE").map_or(new.path().to_owned(), Into::into);
    write(&folder);
    assert_whole(&folder);
    assert_whole(&Path::new(FIXTURES).join("history-v1/folder"));
}
