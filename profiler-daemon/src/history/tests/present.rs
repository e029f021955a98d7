//! Live requests, the newest samples, and the tables behind both.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::feed::{CLOCK, DAY, Feed, PERIOD, SECOND, first_run, leaves};
use crate::model::{
    Definition, Empty, Filter, Frame, FrameKind, Linkage, Pid, ProfileType, Query, QueryError, Uid, When,
};
use crate::store::{Limits, Run};
use crate::time::WallClock;
use crate::trace::{
    Creation, FrameId, Location, Loss, Owner, ProcessRecord, ThreadRecord, Trace, Trigger, Update,
};

/// A feed with one process that has hooks.
struct App {
    feed: Feed,
    process: ProcessRecord,
    thread: ThreadRecord,
    owner: Arc<Owner>,
}

impl App {
    fn new(age: Duration, bytes: usize) -> Self {
        let mut feed = Feed::in_memory(age, bytes);
        let process = ProcessRecord { needs_hooks: true, ..feed.process(7, "app", None) };
        feed.updates.push(Update::Process(process.clone()));
        let (thread, owner) = feed.thread(&process, 7, "app");
        Self { feed, process, thread, owner }
    }

    /// A sample in a function that is never seen again.
    fn sample_once(&mut self, name: &str) -> FrameId {
        let id = self.feed.frame(name);
        self.feed.sample(&self.owner, &[id]);
        self.feed.updates.release([id]);
        id
    }

    /// A thread that is made in a function that is never seen again, and perhaps ends at once.
    fn create(&mut self, tid: u32, name: &str, lives: bool) {
        let (feed, creator) = (&mut self.feed, Arc::clone(&self.owner));
        let ((record, _), frame) = (feed.thread(&self.process, tid, name), feed.frame(name));
        feed.updates.push(Update::Creation(Creation { thread: record.key, creator, frames: vec![frame] }));
        feed.updates.push(Update::Thread(ThreadRecord { ended: (!lives).then_some(feed.now), ..record }));
        feed.updates.release([frame]);
    }
}

fn of_kind(kind: &'static ProfileType) -> Query {
    Query { kind, ..Query::default() }
}

#[test]
fn second_that_lost_half_its_samples_lacks_half_a_second_at_any_age_and_in_any_request() {
    let App { mut feed, owner, .. } = App::new(DAY, usize::MAX);
    let main = feed.frame("main");
    let nobody = Filter { comm: Some("other".into()), ..Filter::default() };
    let queries = [Query::default(), Query { filter: nobody, ..Query::default() }];
    let live = queries.map(|query| feed.history.begin_live(&query, CLOCK, None).unwrap());
    feed.pass(5 * SECOND);
    let time = feed.now;
    (0..20).for_each(|_| feed.sample(&owner, &[main]));
    // It is reported after the samples are stored.
    feed.pass(20 * SECOND);
    feed.updates.push(Update::Lost(Loss { time, trigger: CLOCK, samples: 20 }));
    feed.pass(35 * SECOND);
    for id in live {
        assert_eq!(feed.history.take_live(id).unwrap().completeness.missing.total(), SECOND / 2);
    }
    for minutes in [0, 15, 60, 420] {
        feed.pass(Duration::from_mins(minutes));
        let missing = feed.profile(When::ALL).completeness.missing.total();
        assert!(missing.abs_diff(SECOND / 2) < SECOND / 1000, "{missing:?} after {minutes} min");
    }
}

#[test]
fn samples_of_a_live_request_stay_out_of_history() {
    let mut app = App::new(DAY, 1 << 20);
    app.sample_once("old");
    let App { mut feed, owner, .. } = app;
    let (trigger, weight) = (Trigger::Clock { period: PERIOD / 10 }, PERIOD / 10);
    let id = feed.history.begin_live(&Query::default(), trigger, None).unwrap();
    for _ in 0..30 {
        for _ in 0..100 {
            let (frames, owner) = (vec![feed.frame("new")], Arc::clone(&owner));
            feed.updates.push(Update::Sample(Trace {
                time: feed.now,
                owner,
                trigger,
                weight,
                frames: frames.clone(),
            }));
            feed.updates.release(frames);
        }
        feed.pass(SECOND);
    }
    feed.history.end_live(id);
    (0..40).for_each(|_| feed.pass(SECOND));
    assert_eq!(leaves(&feed.profile(When::ALL)), [("old".into(), 1)].into());
    assert!(feed.history.frame_count() < 20);
}

#[test]
fn names_tell_an_ordinary_user_nothing_of_what_others_have_run() {
    let App { mut feed, owner, .. } = App::new(DAY, usize::MAX);
    for (user, parameters) in [(Uid::ROOT, "(Secret)"), (Uid(1000), "(Guess)")] {
        let mut frame = Frame::plain(FrameKind::Runtime(crate::runtime::LOADERS[0].language), "Vault.open");
        let definition = Definition::new(parameters, Linkage::Global);
        Arc::make_mut(&mut frame.functions)[0].definition = Some(definition.into());
        let id = feed.updates.define(Location::Known(frame));
        feed.sample(&Arc::new(Owner { user, task: Arc::clone(&owner.task), ..*owner }), &[id]);
    }
    feed.pass(SECOND);
    let query = Query { filter: Filter { user: Some(Uid(1000)), ..Filter::default() }, ..Query::default() };
    assert_eq!(leaves(&feed.try_profile(&query, When::ALL).unwrap()), [("Vault.open".into(), 1)].into());
    assert!(leaves(&feed.profile(When::ALL)).contains_key("Vault.open(Guess)"));
}

#[test]
fn process_that_was_forgotten_for_having_no_samples_still_matches() {
    let App { mut feed, process, thread, owner } = App::new(DAY, usize::MAX);
    feed.updates.push(Update::KernelCpu(feed.now, owner, 1000));
    feed.end(&process, &thread);
    (0..20).for_each(|_| feed.pass(Duration::from_mins(10)));
    let filter = Filter { comm: Some("app".into()), ..Filter::default() };
    assert!(feed.ask(|past| past.processes(&filter, When::ALL)).unwrap().rows.is_empty());
    let profile = feed.try_profile(&Query { filter, ..Query::default() }, When::ALL).unwrap();
    assert_eq!(profile.completeness.empty, Some(Empty::Idle(Duration::from_micros(1))));
}

#[test]
fn samples_leave_history_with_their_time_and_their_process_though_logs_end_within_a_second() {
    let (step, date) = (SECOND / 10, UNIX_EPOCH + Duration::from_millis(1_800_000_000_700));
    let run = Run { clock: WallClock::with_origin(date), ..first_run() };
    let mut feed = Feed::new(Limits::in_memory(3 * SECOND, usize::MAX), run);
    let main = feed.frame("main");
    for pid in 1..200 {
        feed.pass(step / 2);
        let process = feed.process(pid, "app", None);
        let (thread, owner) = feed.thread(&process, pid, "app");
        feed.sample(&owner, &[main]);
        feed.end(&process, &thread);
        feed.pass(step / 2);
        let all = feed.profile(When::ALL);
        assert_eq!(all.range.duration(), step * all.completeness.samples as u32, "after {pid}");
        let filter = Filter { pid: all.samples.iter().map(|it| it.task.pid).min(), ..Filter::default() };
        let oldest = feed.try_profile(&Query { filter, ..Query::default() }, When::Recent);
        assert_eq!(oldest.unwrap().completeness.samples, 1, "after {pid}");
    }
}

#[test]
fn samples_of_any_weight_keep_their_time_however_often_they_are_asked_for() {
    let App { mut feed, owner, .. } = App::new(DAY, usize::MAX);
    let frames: Vec<FrameId> = (0..100).map(|number| feed.frame(&format!("f{number}"))).collect();
    let mut expected = BTreeMap::<String, u64>::new();
    for second in 0..30 {
        // The first of each second carries the weight of others, and a tenth come twice.
        for (turn, number) in (0..100).chain(0..10).enumerate() {
            let weight = if turn % 50 == 0 { 7 * PERIOD + second } else { PERIOD };
            let (time, owner, frames) = (feed.now, Arc::clone(&owner), vec![frames[number]]);
            feed.updates.push(Update::Sample(Trace { time, owner, trigger: CLOCK, weight, frames }));
            *expected.entry(format!("f{number}")).or_default() += weight;
        }
        feed.pass(SECOND);
        let profile = feed.profile(When::ALL);
        let name = |leaf: u32| profile.frames[leaf as usize].functions[0].name.to_string();
        assert_eq!(
            profile.samples.iter().map(|it| (name(it.stack[0]), it.weight)).collect::<BTreeMap<_, _>>(),
            expected
        );
        let counts = profile.completeness;
        assert_eq!((counts.samples, counts.samples_thinned), (110 * (second + 1), 18 * (second + 1)));
    }
}

#[test]
fn frame_id_is_reused_only_when_no_live_stack_has_it() {
    let mut app = App::new(20 * SECOND, usize::MAX);
    let held = app.feed.frame("held");
    let live = app.feed.history.begin_live(&Query::default(), CLOCK, None).unwrap();
    app.feed.pass(60 * SECOND);
    app.sample_once("only in the live request");
    app.feed.pass(600 * SECOND);
    app.sample_once("later");
    app.feed.pass(SECOND);
    let recorded = app.feed.history.take_live(live).unwrap();
    assert_eq!(leaves(&recorded), [("later".into(), 1), ("only in the live request".into(), 1)].into());
    app.feed.history.end_live(live);
    app.feed.pass(600 * SECOND);

    let mut ids = HashSet::new();
    for second in 1000..1200 {
        ids.insert(app.sample_once(&second.to_string()));
        app.feed.pass(SECOND);
        let kept = leaves(&app.feed.profile(When::ALL));
        let expected = (second + 1 - kept.len()..=second).map(|second| (second.to_string(), 1));
        assert!(kept.len() >= 20.min(second - 999) && kept.clone().into_iter().eq(expected), "{kept:?}");
    }
    assert!(ids.len() < 60 && !ids.contains(&held), "{} ids", ids.len());
    app.feed.sample(&app.owner, &[held]);
    app.feed.pass(SECOND);
    assert_eq!(leaves(&app.feed.profile(When::ALL))["held"], 1);
}

#[test]
fn exited_process_keeps_its_last_thirty_seconds_until_they_age_out() {
    let App { mut feed, process, thread, owner } = App::new(Duration::from_hours(1), usize::MAX);
    let main = feed.frame("main");
    for _ in 0..100 {
        feed.sample(&owner, &[main]);
        feed.pass(SECOND);
    }
    feed.end(&process, &thread);
    feed.pass(Duration::from_mins(5));
    let [by_pid, by_name] = [
        Filter { pid: Some(Pid(7)), ..Filter::default() },
        Filter { comm: Some("app".into()), ..Filter::default() },
    ]
    .map(|filter| Query { filter, ..Query::default() });
    for query in [&by_pid, &by_name] {
        assert!((29..=31).contains(&feed.try_profile(query, When::Recent).unwrap().completeness.samples));
    }
    feed.pass(Duration::from_hours(1));
    assert!(matches!(feed.try_profile(&by_pid, When::Recent), Err(QueryError::NotFound(_))));
}

#[test]
fn ended_threads_are_all_stored_while_the_tables_keep_within_the_memory_limit() {
    const LIMIT: usize = 8 << 20;
    let mut app = App::new(DAY, LIMIT);
    app.create(8, "leak", true);
    for second in 0..100 {
        (0..500).for_each(|index| app.create(9 + second * 500 + index, &format!("f{}", index % 50), false));
        app.feed.pass(SECOND);
        assert!(app.feed.history.bytes() < LIMIT, "{} bytes after {second} s", app.feed.history.bytes());
    }
    let made = app.feed.try_profile(&of_kind(ProfileType::THREAD_CREATE), When::ALL).unwrap();
    assert_eq!((made.completeness.samples, leaves(&made)["f7"]), (50_001, 1000));
    let living = app.feed.try_profile(&of_kind(ProfileType::LIVING_THREADS), When::Recent).unwrap();
    assert_eq!(leaves(&living), [("leak".into(), 1)].into());
    assert!(living.range.duration() > 99 * SECOND);
}

#[test]
fn recording_of_creations_may_be_longer_than_history() {
    let (mut app, query) = (App::new(10 * SECOND, usize::MAX), of_kind(ProfileType::THREAD_CREATE));
    let live = app.feed.history.begin_live(&query, CLOCK, None).unwrap();
    app.feed.pass(60 * SECOND);
    app.create(8, "brief", false);
    app.feed.pass(600 * SECOND);
    assert_eq!(app.feed.try_profile(&query, When::ALL).unwrap().completeness.samples, 0);
    assert_eq!(leaves(&app.feed.history.take_live(live).unwrap()), [("brief".into(), 1)].into());
}

#[test]
fn frame_is_reported_as_unused_only_once_samples_have_lacked_it_for_a_while() {
    let App { mut feed, owner, .. } = App::new(DAY, usize::MAX);
    let [steady, once, never] = ["steady", "once", "never"].map(|name| feed.frame(name));
    feed.sample(&owner, &[once]);
    let mut reports = Vec::new();
    for _ in 0..30 * 12 {
        feed.sample(&owner, &[steady]);
        feed.pass(5 * SECOND);
        reports.extend(feed.updates.take_unused().map(|it| [steady, once, never].map(|id| it.contains(id))));
    }
    assert_eq!(
        (&reports[..2], &reports[2..]),
        (&[[false, false, true]; 2][..], &[[false, true, true]; 4][..])
    );
}
