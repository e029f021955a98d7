//! History through its public API, on a clock that the test turns.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use profiler_daemon::budget::Budget;
use profiler_daemon::engine::absorb;
use profiler_daemon::history::{History, Limits};
use profiler_daemon::model::{
    Definition, Empty, Filter, Frame, FrameKind, Linkage, Pid, Profile, ProfileType, Query, QueryError, Role,
    Task, Tid, Uid, When,
};
use profiler_daemon::symbols::{Isolation, Symbolizer};
use profiler_daemon::time::{Monotonic, WallClock};
use profiler_daemon::trace::{
    Creation, FrameId, Location, Loss, Owner, ProcessKey, ProcessRecord, SpareIds, ThreadKey, ThreadRecord,
    Trace, Trigger, Update, UpdateBuffer,
};

const PERIOD: u64 = 10_000_000;
const CLOCK: Trigger = Trigger::Clock { period: PERIOD };
const SECOND: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_hours(24);

/// Plays the unwinder's part, for one process.
struct Feed {
    history: Mutex<History>,
    updates: UpdateBuffer,
    symbolizer: Symbolizer,
    owner: Arc<Owner>,
    now: Monotonic,
}

impl Feed {
    fn new(age: Duration, bytes: usize) -> Self {
        let (spare, now) = (SpareIds::default(), Monotonic::now());
        let task = Arc::new(Task {
            pid: Pid(7),
            tid: Tid(7),
            comm: "app".into(),
            thread: "app".into(),
            program: None,
            labels: Default::default(),
        });
        Self {
            history: Mutex::new(History::new(
                now,
                PERIOD,
                Limits { age, bytes },
                spare.clone(),
                &Budget::unbounded(),
            )),
            updates: UpdateBuffer::new(spare),
            symbolizer: Symbolizer::new(Isolation::InProcess, &Budget::unbounded()),
            owner: Arc::new(Owner {
                process: ProcessKey(1),
                thread: ThreadKey::fresh(),
                task,
                user: Uid::ROOT,
            }),
            now,
        }
    }

    fn frame(&mut self, name: &str) -> FrameId {
        self.updates.define(Location::Known(Frame::plain(FrameKind::Native, name)))
    }

    fn sample(&mut self, frames: &[FrameId]) {
        let (time, owner) = (self.now, Arc::clone(&self.owner));
        self.updates.push(Update::KernelCpu(time, Arc::clone(&owner), PERIOD));
        let trace = Trace { time, owner, trigger: CLOCK, weight: PERIOD, frames: frames.to_vec() };
        self.updates.push(Update::Sample(trace));
    }

    /// A sample in a function that is never seen again.
    fn sample_once(&mut self, name: &str) -> FrameId {
        let id = self.frame(name);
        self.sample(&[id]);
        self.updates.release([id]);
        id
    }

    /// A thread that is made in a function that is never seen again, and perhaps ends at once.
    fn create(&mut self, name: &str, lives: bool) {
        let (key, frame) = (ThreadKey::fresh(), self.frame(name));
        self.updates.push(Update::Thread(ThreadRecord {
            key,
            process: self.owner.process,
            tid: Tid(8),
            name: name.into(),
            name_is_cut: false,
            role: Role::Java,
            vm_thread: None,
            cpu: 0,
            started: self.now,
            ended: (!lives).then_some(self.now),
        }));
        let creator = Arc::clone(&self.owner);
        self.updates.push(Update::Creation(Creation { thread: key, creator, frames: vec![frame] }));
        self.updates.release([frame]);
    }

    fn creations(&self, alive: bool) -> Profile {
        let query = Query {
            kind: if alive { ProfileType::LIVING_THREADS } else { ProfileType::THREAD_CREATE },
            ..Query::default()
        };
        self.history.lock().expect("no panic").view().profile(&query, When::ALL, None).expect("a profile")
    }

    fn begin_process(&mut self) {
        self.updates.push(Update::Process(ProcessRecord {
            labels: Default::default(),
            key: self.owner.process,
            pid: Pid(7),
            parent: None,
            comm: "app".into(),
            runtime: "hotspot",
            started: Monotonic::now(),
            ended: None,
            needs_hooks: true,
            hooks: "attached".into(),
            user: Uid::ROOT,
        }));
    }

    fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        absorb(self.updates.take(), self.now, &mut self.symbolizer, &self.history);
    }

    fn profile(&self, when: When) -> Profile {
        self.history
            .lock()
            .expect("no panic")
            .view()
            .profile(&Query::default(), when, None)
            .expect("a profile")
    }

    fn ago(&self, time: Duration) -> Option<SystemTime> {
        Some(WallClock::now().to_wall(self.now - time))
    }

    fn bytes(&self) -> usize {
        self.history.lock().expect("no panic").bytes()
    }
}

/// Samples by the name of their leaf.
fn leaves(profile: &Profile) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for sample in &profile.samples {
        let leaf = &profile.frames[sample.stack[sample.stack.len() - 1] as usize];
        *counts.entry(leaf.functions[0].name.to_string()).or_default() += sample.count;
    }
    counts
}

#[test]
fn coarsening_keeps_every_total_and_says_what_a_range_covers() {
    let mut feed = Feed::new(DAY, usize::MAX);
    let [main, heavy, light] = ["main", "heavy", "light"].map(|name| feed.frame(name));
    // Eight hours, with a sample every three seconds.
    for step in 0..9600 {
        feed.sample(&[main, if step % 10 < 7 { heavy } else { light }]);
        feed.updates.push(Update::Lost(Loss { time: feed.now, trigger: CLOCK, samples: 2 }));
        feed.pass(3 * SECOND);
    }
    let all = feed.profile(When::ALL);
    assert_eq!(leaves(&all), [("heavy".into(), 6720), ("light".into(), 2880)].into());
    let counts = &all.completeness;
    assert_eq!(
        (counts.samples_lost, counts.sampled_cpu, counts.kernel_cpu),
        (19_200, 96 * SECOND, 96 * SECOND)
    );

    for (minutes, width) in [(5, 1), (30, 10), (120, 60), (420, 600)] {
        let instant = feed.ago(Duration::from_mins(minutes));
        let part = feed.profile(When::Between { from: instant, until: instant.map(|it| it + SECOND / 100) });
        let covered = part.range.duration().as_secs_f64();
        assert!((width..=2 * width).contains(&(covered.round() as u64)), "{covered} s, {minutes} min ago");
        assert!((part.completeness.samples as f64 - covered / 3.0).abs() <= 1.0);
    }
}

#[test]
fn second_that_lost_half_its_samples_lacks_half_a_second_at_any_age_and_in_any_request() {
    let mut feed = Feed::new(DAY, usize::MAX);
    let main = feed.frame("main");
    let nobody = Filter { comm: Some("other".into()), ..Filter::default() };
    let queries = [Query::default(), Query { filter: nobody, ..Query::default() }];
    let live = queries.map(|query| feed.history.lock().unwrap().begin_live(&query, CLOCK, None).unwrap());
    feed.pass(5 * SECOND);
    (0..20).for_each(|_| feed.sample(&[main]));
    feed.updates.push(Update::Lost(Loss { time: feed.now, trigger: CLOCK, samples: 20 }));
    feed.pass(55 * SECOND);
    for id in live {
        let profile = feed.history.lock().unwrap().take_live(id).unwrap();
        assert_eq!(profile.completeness.missing.total(), SECOND / 2);
    }
    for minutes in [0, 15, 60, 420] {
        feed.pass(Duration::from_mins(minutes));
        let missing = feed.profile(When::ALL).completeness.missing.total();
        assert!(missing.abs_diff(SECOND / 2) < SECOND / 1000, "{missing:?} after {minutes} min");
    }
}

#[test]
fn frames_of_a_live_request_cost_no_history() {
    const LIMIT: usize = 1 << 20;
    let mut feed = Feed::new(DAY, LIMIT);
    while feed.bytes() < LIMIT * 3 / 4 {
        (0..50).for_each(|_| _ = feed.sample_once("old"));
        feed.pass(SECOND);
    }
    let before = leaves(&feed.profile(When::ALL));
    let id = feed
        .history
        .lock()
        .unwrap()
        .begin_live(&Query::default(), Trigger::Clock { period: PERIOD / 10 }, None)
        .unwrap();
    for _ in 0..30 {
        for _ in 0..100 {
            let (frame, owner, period) = (feed.frame("new"), Arc::clone(&feed.owner), PERIOD / 10);
            let trace = Trace {
                time: feed.now,
                owner,
                trigger: Trigger::Clock { period },
                weight: period,
                frames: vec![frame],
            };
            feed.updates.push(Update::Sample(trace));
            feed.updates.release([frame]);
        }
        feed.pass(SECOND);
    }
    feed.history.lock().unwrap().end_live(id);
    (0..30).for_each(|_| feed.pass(SECOND));
    assert_eq!(leaves(&feed.profile(When::ALL)), before);
}

#[test]
fn names_tell_an_ordinary_user_nothing_of_what_others_have_run() {
    let mut feed = Feed::new(DAY, usize::MAX);
    for (user, parameters) in [(Uid::ROOT, "(Secret)"), (Uid(1000), "(Guess)")] {
        let mut frame =
            Frame::plain(FrameKind::Runtime(profiler_daemon::runtime::LOADERS[0].language), "Vault.open");
        let definition = Definition { parameters: parameters.into(), linkage: Linkage::Global };
        Arc::make_mut(&mut frame.functions)[0].definition = Some(definition.into());
        feed.owner = Arc::new(Owner { user, task: Arc::clone(&feed.owner.task), ..*feed.owner });
        let id = feed.updates.define(Location::Known(frame));
        feed.sample(&[id]);
    }
    feed.pass(SECOND);
    let query = Query { filter: Filter { user: Some(Uid(1000)), ..Filter::default() }, ..Query::default() };
    let own = feed.history.lock().unwrap().view().profile(&query, When::ALL, None).unwrap();
    assert_eq!(leaves(&own), [("Vault.open".into(), 1)].into());
    assert!(leaves(&feed.profile(When::ALL)).contains_key("Vault.open(Guess)"));
}

#[test]
fn process_that_was_forgotten_for_having_no_samples_still_matches() {
    let mut feed = Feed::new(DAY, usize::MAX);
    feed.updates.push(Update::KernelCpu(feed.now, Arc::clone(&feed.owner), 1000));
    feed.pass(SECOND);
    let query =
        Query { filter: Filter { comm: Some("app".into()), ..Filter::default() }, ..Query::default() };
    let profile = feed.history.lock().unwrap().view().profile(&query, When::ALL, None).unwrap();
    assert_eq!(profile.completeness.empty, Some(Empty::Idle(Duration::from_micros(1))));
}

#[test]
fn single_samples_and_sums_of_any_weight_keep_their_time_and_singles_take_little_room() {
    let mut feed = Feed::new(DAY, usize::MAX);
    let frames: Vec<FrameId> = (0..1000).map(|number| feed.frame(&format!("f{number}"))).collect();
    let (mut expected, mut after_first) = (BTreeMap::<String, u64>::new(), None);
    for _ in 0..100 {
        // The first of each second carries the weight of others, and a tenth come twice.
        for (turn, number) in (0..1000).chain(0..100).enumerate() {
            let weight = if turn % 500 == 0 { 7 * PERIOD } else { PERIOD };
            let (time, owner, frames) = (feed.now, Arc::clone(&feed.owner), vec![frames[number]]);
            feed.updates.push(Update::Sample(Trace { time, owner, trigger: CLOCK, weight, frames }));
            *expected.entry(format!("f{number}")).or_default() += weight;
        }
        feed.now = feed.now + SECOND;
        absorb(feed.updates.take(), feed.now, &mut feed.symbolizer, &feed.history);
        after_first.get_or_insert(feed.history.lock().unwrap().bytes());
    }
    let history = feed.history.lock().unwrap();
    let profile = history.view().profile(&Query::default(), When::ALL, None).unwrap();
    let name = |leaf: u32| profile.frames[leaf as usize].functions[0].name.to_string();
    assert_eq!(
        profile.samples.iter().map(|it| (name(it.stack[0]), it.weight)).collect::<BTreeMap<_, _>>(),
        expected
    );
    assert_eq!(profile.completeness.samples, 110_000);
    assert!(history.bytes() - after_first.unwrap() < 110_000 * 8, "{} bytes", history.bytes());
}

#[test]
fn age_limit_drops_the_oldest_samples_and_no_others() {
    let mut feed = Feed::new(60 * SECOND, usize::MAX);
    for second in 0..300 {
        feed.sample_once(&format!("{second:03}"));
        feed.pass(SECOND);
    }
    let kept = leaves(&feed.profile(When::ALL));
    assert!((60..=66).contains(&kept.len()), "{kept:?}");
    assert!(kept.keys().cloned().eq((300 - kept.len()..300).map(|second| second.to_string())));
}

#[test]
fn memory_limit_shortens_history_and_keeps_the_rest_true() {
    const LIMIT: usize = 1 << 20;
    let mut feed = Feed::new(DAY, LIMIT);
    for second in 0..1000 {
        (0..50).for_each(|index| _ = feed.sample_once(&format!("f{second}_{index}")));
        feed.pass(SECOND);
        assert!(feed.bytes() < LIMIT * 9 / 8, "{} bytes after {second} s", feed.bytes());
    }
    let all = feed.profile(When::ALL);
    let covered = all.range.duration().as_secs_f64();
    assert!((40.0..500.0).contains(&covered), "{covered}");
    assert!((all.completeness.samples as f64 / 50.0 - covered).abs() <= 1.0);
    assert_eq!(leaves(&all)["f999_49"], 1);
}

#[test]
fn history_near_its_limit_coarsens_before_anything_goes() {
    let filled = |limit| {
        let mut feed = Feed::new(DAY, limit);
        let frames: Vec<_> = (0..200).map(|index| feed.frame(&format!("f{index}"))).collect();
        for _ in 0..400 {
            // Twice, since single samples are packed so tightly that few buckets of sums take as much.
            frames.iter().chain(&frames).for_each(|&frame| feed.sample(&[frame]));
            feed.pass(SECOND);
        }
        feed
    };
    let free = filled(usize::MAX);
    let widths = [&free, &filled(free.bytes() / 2)].map(|feed| {
        assert_eq!(feed.profile(When::ALL).completeness.samples, 160_000);
        let instant = feed.ago(350 * SECOND);
        let part = feed.profile(When::Between { from: instant, until: instant.map(|it| it + SECOND / 100) });
        part.range.duration().as_secs_f64().round() as u64
    });
    assert!(widths[0] <= 2 && widths[1] >= 10, "{widths:?}");
}

#[test]
fn frame_id_is_reused_only_when_no_stack_has_it() {
    let mut feed = Feed::new(20 * SECOND, usize::MAX);
    let held = feed.frame("held");
    let live = feed.history.lock().unwrap().begin_live(&Query::default(), CLOCK, None).unwrap();
    feed.pass(60 * SECOND);
    feed.sample_once("only in the live request");
    feed.pass(600 * SECOND);
    feed.sample_once("later");
    feed.pass(SECOND);
    let recorded = feed.history.lock().unwrap().take_live(live).unwrap();
    assert_eq!(leaves(&recorded), [("later".into(), 1), ("only in the live request".into(), 1)].into());
    feed.history.lock().unwrap().end_live(live);
    feed.pass(600 * SECOND);

    let mut ids = HashSet::new();
    for second in 1000..1500 {
        ids.insert(feed.sample_once(&second.to_string()));
        feed.pass(SECOND);
        let kept = leaves(&feed.profile(When::ALL));
        let expected = (second + 1 - kept.len()..=second).map(|second| (second.to_string(), 1));
        assert!(kept.clone().into_iter().eq(expected), "{kept:?}");
    }
    assert!(ids.len() < 60 && !ids.contains(&held), "{} ids", ids.len());
    feed.sample(&[held]);
    feed.pass(SECOND);
    assert_eq!(leaves(&feed.profile(When::ALL))["held"], 1);
}

#[test]
fn exited_process_keeps_its_last_thirty_seconds_until_they_age_out() {
    let mut feed = Feed::new(Duration::from_hours(1), usize::MAX);
    let (main, started) = (feed.frame("main"), Monotonic::now());
    for _ in 0..100 {
        feed.sample(&[main]);
        feed.pass(SECOND);
    }
    feed.updates.push(Update::Process(ProcessRecord {
        labels: Default::default(),
        key: feed.owner.process,
        pid: Pid(7),
        parent: None,
        comm: "app".into(),
        runtime: "native",
        started,
        ended: Some(feed.now),
        needs_hooks: true,
        hooks: "".into(),
        user: Uid::ROOT,
    }));
    let query = Query { filter: Filter { pid: Some(Pid(7)), ..Filter::default() }, ..Query::default() };
    let recent = |feed: &Feed| feed.history.lock().unwrap().view().profile(&query, When::Recent, None);
    feed.pass(Duration::from_mins(5));
    assert!((29..=31).contains(&recent(&feed).unwrap().completeness.samples));
    feed.pass(Duration::from_hours(1));
    assert!(matches!(recent(&feed), Err(QueryError::NotFound(_))));
}

#[test]
fn ended_threads_keep_within_the_memory_limit_and_living_ones_stay() {
    const LIMIT: usize = 1 << 20;
    let mut feed = Feed::new(DAY, LIMIT);
    feed.begin_process();
    feed.create("leak", true);
    for second in 0..1000 {
        (0..50).for_each(|index| feed.create(&format!("f{second}_{index}"), false));
        feed.pass(SECOND);
        assert!(feed.bytes() < LIMIT * 9 / 8, "{} bytes after {second} s", feed.bytes());
    }
    let recent = feed.creations(false);
    let covered = recent.range.duration().as_secs_f64();
    assert!((10.0..100.0).contains(&covered), "{covered}");
    assert!((recent.completeness.samples as f64 / 50.0 - covered).abs() <= 1.1);
    let living = feed.creations(true);
    assert_eq!(leaves(&living), [("leak".into(), 1)].into());
    assert!(living.range.duration() > 999 * SECOND);
}

#[test]
fn recording_of_creations_may_be_longer_than_history() {
    let mut feed = Feed::new(10 * SECOND, usize::MAX);
    feed.begin_process();
    let query = Query { kind: ProfileType::THREAD_CREATE, ..Query::default() };
    let live = feed.history.lock().unwrap().begin_live(&query, CLOCK, None).unwrap();
    feed.pass(60 * SECOND);
    feed.create("brief", false);
    feed.pass(600 * SECOND);
    assert_eq!(feed.creations(false).completeness.samples, 0);
    let recorded = feed.history.lock().unwrap().take_live(live).unwrap();
    assert_eq!(leaves(&recorded), [("brief".into(), 1)].into());
}

#[test]
fn frame_is_reported_as_unused_only_once_no_stack_has_it() {
    let mut feed = Feed::new(Duration::from_mins(20), usize::MAX);
    feed.begin_process();
    let [steady, once, never] = ["steady", "once", "never"].map(|name| feed.frame(name));
    feed.sample(&[once]);
    let mut reports = Vec::new();
    for _ in 0..30 * 12 {
        feed.sample(&[steady]);
        feed.pass(5 * SECOND);
        reports.extend(feed.updates.take_unused().map(|it| [steady, once, never].map(|id| it.contains(id))));
    }
    assert_eq!(reports.len(), 6);
    assert_eq!(reports[..3], [[false, false, true]; 3]);
    assert_eq!(reports[5], [false, true, true]);
}
