//! Old history loses detail before it loses time, and stays true.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::feed::{CLOCK, DAY, Feed, PERIOD, SECOND, USUAL_BYTES, first_run, leaves, on_disk};
use super::host::{BUILDER, FUNCTIONS, Host, MAKE, SERVICE, Taken, by_process};
use crate::analysis::Group;
use crate::budget::Budget;
use crate::history::Past;
use crate::model::{
    Cause, Filter, Grouping, HistoryLimit, Pid, Profile, Query, QueryError, Throttled, Uid, When,
};
use crate::store::{Level, Limits};
use crate::time::Monotonic;
use crate::trace::{Loss, Throttling, Update};

const HOUR: Duration = Duration::from_hours(1);

fn of(filter: Filter) -> Query {
    Query { filter, ..Query::default() }
}

fn levels(feed: &mut Feed) -> BTreeSet<u32> {
    feed.ask(|past| past.snapshot.segments.iter().map(|it| it.segment.level().0).collect())
}

/// The most points by which the self or total time of any function in `profile` differs from the truth.
fn worst_error(profile: &Profile, truth: &[&Taken]) -> f64 {
    // Each function's total and self time, and the last stack that had it.
    let (mut errors, mut turn) = (vec![([0.0_f64; 2], 0); FUNCTIONS], 0);
    let mut add = |stack: &[u16], samples: f64| {
        turn += 1;
        errors[usize::from(stack[stack.len() - 1])].0[1] += samples;
        for &function in stack {
            let ([total, _], seen_in) = &mut errors[usize::from(function)];
            *total += if std::mem::replace(seen_in, turn) == turn { 0.0 } else { samples };
        }
    };
    truth.iter().for_each(|it| add(&it.stack, 1.0));
    let numbers: Vec<u16> =
        profile.frames.iter().map(|it| it.functions[0].name[1..].parse().unwrap()).collect();
    for sample in &profile.samples {
        let stack: Vec<_> = sample.stack.iter().map(|&frame| numbers[frame as usize]).collect();
        add(&stack, -((sample.weight / PERIOD) as f64));
    }
    errors.iter().flat_map(|it| it.0).fold(0.0, |worst, error| error.abs().max(worst)) * 100.0
        / truth.len() as f64
}

/// A host after `time` at 60 samples a second.
fn played(limits: Limits, time: Duration) -> (Feed, Host) {
    let (mut feed, mut host) = (Feed::new(limits, first_run()), Host::new(1, 60));
    host.introduce(&mut feed);
    host.run(&mut feed, time);
    (feed, host)
}

#[test]
fn at_every_level_each_process_is_exact_and_each_function_within_half_a_point() {
    let (mut feed, mut host) = played(Limits::in_memory(DAY, 2 << 20), Duration::ZERO);
    let mut seen = BTreeSet::new();
    while !seen.contains(&Level::FLOOR.0) {
        host.run(&mut feed, HOUR / 4);
        if levels(&mut feed).is_subset(&seen) {
            continue;
        }
        seen.extend(levels(&mut feed));
        assert_eq!(feed.status().limit, None, "time was dropped at {seen:?}");
        let truth = by_process(&host.taken);
        let (all, mut found) = (feed.profile(When::ALL), HashMap::<Pid, u64>::new());
        all.samples.iter().for_each(|it| *found.entry(it.task.pid).or_default() += it.weight / PERIOD);
        assert!(found == truth, "{seen:?}");
        let (counts, time) = (&all.completeness, Duration::from_nanos(host.taken.len() as u64 * PERIOD));
        assert_eq!(
            (counts.samples, counts.sampled_cpu, counts.kernel_cpu),
            (host.taken.len() as u64, time, time)
        );
        assert_eq!((counts.samples_merged > 0, counts.samples_thinned), (seen.iter().any(|&it| it > 2), 0));
        assert!(worst_error(&all, &Vec::from_iter(&host.taken)) < 0.5, "{seen:?}");

        let service =
            feed.try_profile(&of(Filter { pid: Some(SERVICE), ..Filter::default() }), When::ALL).unwrap();
        assert!(
            worst_error(&service, &Vec::from_iter(host.taken.iter().filter(|it| it.pid == SERVICE))) < 0.5
        );
        let listed = feed.ask(|past| past.processes(&Filter::default(), When::ALL)).unwrap().rows;
        assert!(
            listed.iter().all(|it| it.cpu.as_nanos() as u64 == truth.get(&it.pid).unwrap_or(&0) * PERIOD)
        );
    }
    assert!(seen.len() >= 5, "{seen:?}");
}

#[test]
fn folder_keeps_to_its_limit_drops_time_last_and_says_so() {
    const DISK: u64 = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let (mut feed, mut host) = played(on_disk(folder.path(), DISK), Duration::ZERO);
    while feed.status().limit.is_none() {
        host.run(&mut feed, 60 * SECOND);
        let files =
            folder.path().read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap().len().div_ceil(4096));
        assert!(files.sum::<u64>() * 4096 <= DISK);
    }
    assert!(levels(&mut feed).iter().all(|&it| it == Level::FLOOR.0 || it <= Level::WHOLE.0));
    let (status, start) = (feed.status(), feed.run.start);
    assert!(
        status.limit == Some(HistoryLimit::Disk) && status.bytes > DISK / 2 && status.gaps.is_empty(),
        "{status:?}"
    );
    let kept = feed.clock.to_monotonic(status.range.from)..feed.now;
    let all = feed.profile(feed.between(start, feed.now));
    assert_eq!(all.completeness.samples, host.within(&kept).len() as u64);
    assert_eq!(all.completeness.missing.by_cause(), [(Cause::BeforeHistory, kept.start - start)].into());
}

#[test]
fn question_about_detail_that_is_gone_gets_a_gap_and_no_guess() {
    let (mut feed, mut host) = played(Limits::in_memory(DAY, 1 << 20), Duration::ZERO);
    while !levels(&mut feed).contains(&Level::FLOOR.0) {
        host.run(&mut feed, 60 * SECOND);
    }
    let (lines_from, start) = (feed.clock.to_monotonic(feed.status().lines_from), feed.run.start);
    let range = Query { range: Some("f1@app".parse().unwrap()), ..Query::default() };
    let profile = feed.try_profile(&range, When::ALL).unwrap();
    assert_eq!(profile.completeness.missing.by_cause(), [(Cause::DetailDropped, lines_from - start)].into());
    let truth = host.within(&(lines_from..feed.now)).iter().filter(|it| it.stack.contains(&1)).count();
    assert_eq!(profile.completeness.samples, truth as u64);

    let worker = of(Filter { thread: Some("worker-1".parse().unwrap()), ..Filter::default() });
    for query in [worker, Query { detail: Group::Thread.detail(), ..Query::default() }] {
        let refusal = feed.try_profile(&query, feed.between(start, start + 60 * SECOND));
        assert!(
            matches!(refusal, Err(QueryError::Missing { sentence, .. }) if sentence.contains("detail dropped"))
        );
    }
}

#[test]
fn overviews_give_the_totals_that_blocks_do_and_keep_users_apart() {
    let (mut feed, host) = played(Limits::in_memory(30 * DAY, usize::MAX), 12 * HOUR);
    let (snapshot, budget) = (&feed.history.snapshot().unwrap(), &Budget::unbounded());
    let past = Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &[], thread_pid: None };
    assert!(snapshot.segments.iter().filter(|it| it.segment.overview.is_some()).count() >= 7);
    let of_service =
        |is_its: bool| Vec::from_iter(host.taken.iter().filter(|it| (it.pid == SERVICE) == is_its));
    for (filter, truth) in [
        (Filter::default(), Vec::from_iter(&host.taken)),
        (Filter { pid: Some(SERVICE), ..Filter::default() }, of_service(true)),
        (Filter { user: Some(Uid::ROOT), ..Filter::default() }, of_service(true)),
        (Filter { user: Some(BUILDER), ..Filter::default() }, of_service(false)),
        (Filter { comm: Some("cc1".into()), ..Filter::default() }, of_service(false)),
        (Filter { trees: vec![MAKE], ..Filter::default() }, of_service(false)),
    ] {
        let time = Duration::from_nanos(truth.len() as u64 * PERIOD);
        let profile = past.profile(&of(filter.clone()), When::ALL).unwrap();
        assert_eq!(profile.completeness.sampled_cpu, time, "{filter:?}");
        let (merged, error) = (profile.completeness.samples_merged, worst_error(&profile, &truth));
        // Only blocks tell who is whose child.
        assert!(
            (merged > 0) == filter.trees.is_empty() && error < 0.5,
            "{merged} merged, {error} points, with {filter:?}"
        );
        let series =
            past.series(&filter, When::ALL, &Grouping { step: HOUR, by: vec!["comm".into()] }).unwrap();
        assert_eq!(series.rows.iter().flat_map(|it| &it.points).map(|it| it.cpu).sum::<Duration>(), time);
        let list = past.processes(&filter, When::ALL).unwrap();
        assert_eq!(
            list.rows.iter().map(|it| it.cpu).sum::<Duration>() + list.unlisted.unwrap_or_default(),
            time
        );
        assert_eq!(list.unlisted.is_some(), truth.iter().any(|it| it.pid != SERVICE));
    }

    // A brief process of long ago is in no overview.
    let (pid, samples) = by_process(&host.taken[100_000..101_000])
        .into_iter()
        .filter(|it| it.0 != SERVICE)
        .max_by_key(|it| it.1)
        .unwrap();
    let whole = host.taken.iter().filter(|it| it.pid == pid).count() as u64;
    let brief = past.profile(&of(Filter { pid: Some(pid), ..Filter::default() }), When::Recent).unwrap();
    assert!(
        samples <= whole && (brief.completeness.samples, brief.completeness.samples_merged) == (whole, 0)
    );
    let others = Filter { pid: Some(pid), user: Some(Uid(7)), ..Filter::default() };
    assert!(matches!(past.profile(&of(others), When::ALL), Err(QueryError::Forbidden(_))));
}

#[test]
fn wider_buckets_keep_losses_and_throttling_and_say_what_a_range_covers() {
    let mut feed = Feed::new(Limits::in_memory(DAY, USUAL_BYTES), first_run());
    let (process, [main, heavy, light]) =
        (feed.process(7, "app", None), ["main", "heavy", "light"].map(|it| feed.frame(it)));
    let (_, owner) = feed.thread(&process, 7, "app");
    for step in 0..3600 {
        (0..20).for_each(|_| feed.sample(&owner, &[main, if step % 10 < 7 { heavy } else { light }]));
        if step % 100 == 0 {
            feed.updates.push(Update::Lost(Loss { time: feed.now, trigger: CLOCK, samples: 20 }));
            let throttled = Throttled { time: SECOND / 4, periods: 3 };
            feed.updates.push(Update::Throttled(Throttling {
                span: feed.now..feed.now,
                members: [process.key].into(),
                throttled,
            }));
        }
        feed.pass(3 * SECOND);
    }
    let all = feed.profile(When::ALL);
    assert_eq!(leaves(&all), [("heavy".into(), 50_400), ("light".into(), 21_600)].into());
    let counts = &all.completeness;
    assert_eq!((counts.samples_lost, counts.missing.total()), (720, 18 * SECOND));
    assert_eq!(counts.throttled, Throttled { time: 9 * SECOND, periods: 108 });
    let other =
        feed.try_profile(&of(Filter { comm: Some("other".into()), ..Filter::default() }), When::ALL).unwrap();
    assert_eq!(
        (other.completeness.throttled, other.completeness.missing.total()),
        (Throttled::default(), 18 * SECOND)
    );

    for (minutes, width, samples) in [(5, 1, 20), (150, 10, 80)] {
        let instant: Monotonic = feed.now - Duration::from_mins(minutes) + SECOND / 2;
        let part = feed.profile(feed.between(instant, instant + SECOND / 100));
        assert_eq!((part.range.duration(), part.completeness.samples), (width * SECOND, samples));
    }
}

#[test]
fn age_limit_hides_the_oldest_samples_at_once_and_deletes_them_soon() {
    let folder = tempfile::tempdir().unwrap();
    let (mut feed, host) =
        played(Limits { age: 80 * SECOND, ..on_disk(folder.path(), 1 << 30) }, 400 * SECOND);
    let all = feed.profile(When::ALL);
    assert_eq!((all.range.duration(), all.completeness.samples), (80 * SECOND, 80 * host.rate as u64));
    assert_eq!(feed.status().limit, Some(HistoryLimit::Age));
    let oldest = feed.ask(|past| past.snapshot.span.end - past.snapshot.segments[0].span().start);
    assert!(oldest <= 90 * SECOND && folder.path().read_dir().unwrap().count() <= 10, "{oldest:?}");
}
