//! History means the same after a restart, a reboot, or a step of the clock.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::feed::{Feed, SECOND, first_run, in_full, leaves, on_disk, run};
use super::host::{Host, MAKE, SERVICE};
use crate::analysis::Group;
use crate::budget::Budget;
use crate::history::Past;
use crate::model::{
    Cause, Definition, Filter, Frame, FrameKind, Grouping, Labels, Linkage, ProfileType, Published, Query,
    QueryError, Stop, When,
};
use crate::store::Run;
use crate::time::{Monotonic, WallClock};
use crate::trace::{FrameId, Location, ProcessRecord, Update};

const GIB: u64 = 1 << 30;
const MINUTE: Duration = Duration::from_mins(1);

fn service() -> Filter {
    Filter { pid: Some(SERVICE), ..Filter::default() }
}

/// All answers about `when`, but for what later times change: who still lives.
fn answers(feed: &mut Feed, when: When) -> Vec<String> {
    let by_creator = Query { detail: Group::Creator.detail(), ..Query::default() };
    let queries =
        [Query::default(), by_creator, Query { kind: ProfileType::THREAD_CREATE, ..Query::default() }];
    let mut lines = Vec::new();
    for mut profile in queries.map(|query| feed.try_profile(&query, when).unwrap()) {
        if !profile.threads.is_empty() {
            Group::Creator.apply(&mut profile);
        }
        assert!(!profile.samples.is_empty());
        lines.extend(
            in_full(&profile).into_iter().chain([format!("{:?} {:?}", profile.range, profile.completeness)]),
        );
    }
    let grouping = Grouping { step: 10 * SECOND, by: vec!["pid".into()] };
    lines.push(
        feed.ask(|it| {
            format!("{:?}", (it.processes(&Filter::default(), when), it.threads(&service(), when)))
        }),
    );
    lines.push(feed.ask(|past| format!("{:?}", past.series(&Filter::default(), when, &grouping))));
    lines
}

#[test]
fn answers_are_the_same_after_a_restart_and_the_time_between_is_a_gap() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 10));
    let mut feed = Feed::new(on_disk(folder.path(), GIB), first_run());
    host.introduce(&mut feed);
    let process = feed.process(7, "odd", None);
    let (thread, owner) = feed.thread(&process, 7, "größe");
    let overload = |parameters: &str| {
        let mut frame = Frame::plain(crate::runtime::kind_named("java"), "A.f");
        Arc::make_mut(&mut frame.functions)[0].definition =
            Some(Definition::new(parameters, Linkage::Global).into());
        Location::Known(Frame { inlining_unknown: true, ..frame })
    };
    let labels = feed.updates.define_labels(Published::parse(b"region=a\0region=b\0"));
    let [early, late] = ["(int)", "()"].map(|it| feed.updates.define(overload(it)));
    let kernel =
        feed.updates.define(Location::Known(Frame { named: false, ..Frame::plain(FrameKind::Kernel, "?") }));
    feed.sample(&owner, &[FrameId::marker(Stop::NoRule), early, kernel, labels]);
    host.run(&mut feed, 2 * MINUTE);
    let when = feed.between(feed.run.start, feed.now);
    feed.sample(&owner, &[late]);
    feed.end(&process, &thread);
    host.run(&mut feed, 3 * SECOND);
    let before = answers(&mut feed, when);
    assert!(
        before.iter().any(|line| line.contains("\"A.f(int)\""))
            && before.iter().any(|it| it.contains("NoRule: 1"))
    );

    let stopped = feed.stop();
    let mut feed = Feed::new(on_disk(folder.path(), GIB), Run { start: stopped + MINUTE, ..first_run() });
    host.introduce(&mut feed);
    host.run(&mut feed, MINUTE);
    assert!(answers(&mut feed, when) == before);

    // Two hours on, both runs are in one segment.
    for time in [Duration::ZERO, 120 * MINUTE] {
        host.run(&mut feed, time);
        let (all, gaps) = (feed.profile(When::ALL).completeness, feed.status().gaps);
        assert_eq!(
            (all.samples, all.missing.by_cause()),
            (host.taken.len() as u64 + 2, [(Cause::NotRunning, MINUTE)].into())
        );
        assert_eq!((gaps.len(), gaps[0].range.from), (1, feed.date(stopped)));
        let listed = feed.ask(|past| past.processes(&service(), When::ALL)).unwrap().rows;
        assert!(matches!(&listed[..], [only] if only.ended_at.is_none()), "{listed:?}");
        let threads = feed.ask(|past| past.threads(&service(), When::Recent)).unwrap().rows;
        assert_eq!(
            threads.iter().map(|it| it.creator.as_ref().map(|it| it.stack.len())).collect::<Vec<_>>(),
            [None, Some(2), Some(2), Some(2)]
        );
        let living =
            feed.try_profile(&Query { kind: ProfileType::LIVING_THREADS, ..Query::default() }, When::Recent);
        assert_eq!(leaves(&living.unwrap()), [("f1".into(), 3)].into());
    }
    let down = feed.try_profile(&Query::default(), feed.between(stopped + SECOND, stopped + 50 * SECOND));
    assert!(matches!(down, Err(QueryError::Missing { time, .. }) if time == 49 * SECOND));
}

#[test]
fn process_of_an_earlier_boot_is_another_one_and_has_ended() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 10));
    let mut feed = Feed::new(on_disk(folder.path(), GIB), first_run());
    host.introduce(&mut feed);
    host.run(&mut feed, MINUTE);
    let (first, stopped) = (feed.between(feed.run.start, feed.now), feed.date(feed.now));
    feed.stop();
    // It has the same pid, the same start, and half the rate.
    let second = Run { period: 2 * first_run().period, ..run("second", first_run().start, 1_800_007_200) };
    let mut feed = Feed::new(on_disk(folder.path(), GIB), second);
    host.reboot();
    host.introduce(&mut feed);
    host.run(&mut feed, MINUTE);

    for when in [first, When::ALL] {
        let rows = feed
            .ask(|past| past.processes(&Filter { comm: Some("shop".into()), ..Filter::default() }, when))
            .unwrap()
            .rows;
        let mut ends: Vec<_> = rows.iter().map(|it| it.ended_at).collect();
        ends.sort();
        assert_eq!(ends, [None, Some(stopped)][usize::from(when == first)..]);
    }
    let all = feed.profile(When::ALL).completeness;
    assert_eq!((all.samples, all.sampled_cpu, all.samples_thinned), (1200, 18 * SECOND, 0));
    let tree = Query { filter: Filter { trees: vec![MAKE], ..Filter::default() }, ..Query::default() };
    let [old, new] =
        [first, When::ALL].map(|when| feed.try_profile(&tree, when).unwrap().completeness.samples);
    assert_eq!(old + new, host.taken.iter().filter(|it| it.pid != SERVICE).count() as u64);
}

#[test]
fn wrong_clock_neither_doubles_nor_deletes_history() {
    const YEAR: u64 = 365 * 86_400;
    for wrong in [1_800_000_000 - 3600, 1_800_000_030, 1_800_000_000 + YEAR] {
        let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 10));
        let mut feed = Feed::new(on_disk(folder.path(), GIB), first_run());
        host.introduce(&mut feed);
        host.run(&mut feed, MINUTE);
        let first = feed.between(feed.run.start, feed.now);
        feed.stop();
        let mut feed = Feed::new(on_disk(folder.path(), GIB), run("second", first_run().start, wrong));
        host.reboot();
        host.introduce(&mut feed);
        host.run(&mut feed, 2 * MINUTE);
        assert_eq!(
            feed.profile(feed.between(feed.run.start, feed.now)).completeness.samples,
            1200,
            "{wrong}"
        );

        feed.clock = run("", Monotonic(0), 1_800_007_200).clock;
        host.run(&mut feed, 20 * MINUTE);
        let [old, new] =
            [first, feed.between(feed.run.start, feed.now)].map(|when| feed.profile(when).completeness);
        assert_eq!((old.samples, new.samples, new.missing.total()), (600, 13_200, Duration::ZERO), "{wrong}");
    }
}

/// A daemon that has run for `time` in a new boot, whose time 0 is so many `seconds` after 1970.
fn boot(folder: &Path, name: &str, seconds: u64, time: Duration) -> Feed {
    let (mut feed, mut host) =
        (Feed::new(on_disk(folder, GIB), run(name, first_run().start, seconds)), Host::new(1, 10));
    host.introduce(&mut feed);
    host.run(&mut feed, time);
    feed
}

#[test]
fn brief_boot_that_never_learnt_the_time_misdates_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let feed = boot(folder.path(), "first", 1_800_000_000, 2 * MINUTE);
    let first = feed.between(feed.run.start, feed.now);
    feed.stop();
    boot(folder.path(), "lost", 1_000_000_000, MINUTE).stop();
    let mut feed = boot(folder.path(), "third", 1_800_007_200, MINUTE);
    (0..30).for_each(|_| feed.pass(60 * MINUTE));
    assert_eq!([first, When::ALL].map(|when| feed.profile(when).completeness.samples), [1200, 2400]);
}

#[test]
fn earlier_boot_outlasts_a_step_of_the_clock_but_not_its_age() {
    const LATER: u64 = 1_800_000_000 + 40 * 86_400;
    let folder = tempfile::tempdir().unwrap();
    boot(folder.path(), "first", 1_800_000_000, MINUTE).stop();
    let mut feed = boot(folder.path(), "second", 1_800_007_200, MINUTE);
    let mut pass = |seconds: u64, hours: u32| {
        feed.clock = run("", Monotonic(0), seconds).clock;
        (0..hours).for_each(|_| feed.pass(60 * MINUTE));
        feed.ask(|past| past.snapshot.segments.iter().any(|it| it.shift.as_secs() == 1_800_000_000))
    };
    assert!(pass(1_800_007_200, 30) && pass(LATER, 20) && pass(1_800_007_200, 1));
    assert!(!pass(LATER, 26));
}

#[test]
fn time_of_a_narrower_scope_counts_and_is_marked() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 10));
    let mut feed = Feed::new(on_disk(folder.path(), GIB), Run { scope: "cgroup /a".into(), ..first_run() });
    host.introduce(&mut feed);
    host.run(&mut feed, MINUTE);
    let narrow = feed.between(feed.run.start, feed.now);
    assert_eq!(feed.profile(narrow).completeness.missing.total(), Duration::ZERO);
    let mut feed = Feed::new(on_disk(folder.path(), GIB), Run { start: feed.stop(), ..first_run() });
    host.introduce(&mut feed);
    host.run(&mut feed, 90 * MINUTE);
    let counts = feed.profile(narrow).completeness;
    assert_eq!((counts.samples, counts.missing.by_cause()), (600, [(Cause::OtherScope, MINUTE)].into()));
}

#[test]
fn namespace_that_is_excluded_now_is_hidden_in_what_was_stored() {
    let mut feed = Feed::in_memory(MINUTE, usize::MAX);
    for (pid, namespace) in [(1, "vault"), (2, "web")] {
        let labels = Labels::from_iter([("namespace", namespace)]);
        let unlabelled = feed.process(pid, namespace, None);
        let ((_, early), frame) = (feed.thread(&unlabelled, pid + 10, namespace), feed.frame(namespace));
        feed.sample(&early, &[frame]);
        let process = ProcessRecord { labels, ..unlabelled };
        feed.updates.push(Update::Process(process.clone()));
        let ((_, owner), frame) = (feed.thread(&process, pid, namespace), feed.frame(namespace));
        feed.sample(&owner, &[frame]);
    }
    feed.pass(SECOND);
    let (snapshot, budget) = (&feed.history.snapshot().unwrap(), &Budget::unbounded());
    let past =
        Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &["vault".into()], thread_pid: None };
    let near = Filter { comm: Some("vaul".into()), ..Filter::default() };
    let (all, by_comm) = (Filter::default(), Grouping { step: MINUTE, by: vec!["comm".into()] });
    let replies = format!(
        "{:?}",
        (
            past.profile(&Query::default(), When::ALL),
            past.processes(&all, When::ALL),
            past.threads(&all, When::ALL),
            past.series(&all, When::ALL, &by_comm),
            past.processes(&near, When::ALL)
        )
    );
    assert!(replies.contains("web") && !replies.contains("vault"), "{replies}");
    assert!(
        past.ended_process(&Filter { pid: Some(crate::model::Pid(1)), ..all }, WallClock::now()).is_none()
    );
}
