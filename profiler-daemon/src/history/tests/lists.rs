//! Lists of processes and threads, in the log and once it is merged.

use std::sync::Arc;
use std::time::Duration;

use super::feed::{Feed, PERIOD, SECOND, first_run, on_disk};
use crate::model::{Filter, Labels, Matcher, Pid, ProcessSummary, Task, Uid, When};
use crate::trace::{Owner, ProcessRecord, Update};

const MINUTE: Duration = Duration::from_mins(1);

fn samples(time: Duration) -> u64 {
    time.as_nanos() as u64 / PERIOD
}

fn of_service(name: &str) -> Filter {
    Filter { labels: vec![Matcher::Is("service".into(), name.into())], ..Filter::default() }
}

fn processes(feed: &mut Feed, filter: &Filter, when: When) -> Vec<ProcessSummary> {
    feed.ask(|past| past.processes(filter, when)).unwrap().rows
}

/// The services of a row with their samples: its own and the total, and then the earlier ones.
fn services(row: &ProcessSummary) -> Vec<(String, u64)> {
    let parts = [(&row.labels, row.cpu)].into_iter().chain(row.earlier.iter().map(|it| (&it.labels, it.cpu)));
    parts.map(|(labels, cpu)| (labels.get("service").unwrap().to_owned(), samples(cpu))).collect()
}

#[test]
fn time_stays_with_the_labels_and_the_thread_that_it_was_sampled_under() {
    let folder = tempfile::tempdir().unwrap();
    let mut feed = Feed::new(on_disk(folder.path(), 1 << 30), first_run());
    let (old, main, start) = (feed.process(7, "old", None), feed.frame("main"), feed.now);
    let ((_, first), (_, second)) = (feed.thread(&old, 7, "first"), feed.thread(&old, 8, "second"));
    (0..30).for_each(|_| feed.sample(&first, &[main]));
    feed.pass(2 * MINUTE);
    let (comm, labels) = (Arc::<str>::from("new"), Labels::from_iter([("service", "new")]));
    let task = Task { comm: comm.clone(), labels: labels.clone(), ..Task::clone(&second.task) };
    let second = Arc::new(Owner { task: task.into(), ..*second });
    feed.updates.push(Update::Process(ProcessRecord {
        comm,
        labels,
        program: Some("/bin/new".into()),
        ..old
    }));
    (0..12).for_each(|_| feed.sample(&second, &[main]));

    let (all, before) = (Filter::default(), feed.between(start, start + MINUTE));
    for pause in [SECOND, 90 * MINUTE] {
        feed.pass(pause);
        for (filter, when, expected, threads) in [
            (&all, When::ALL, &[("new", 42), ("old", 30)][..], &[(7, 30), (8, 12)][..]),
            (&all, before, &[("old", 30)], &[(7, 30), (8, 0)]),
            (&of_service("old"), When::ALL, &[("old", 30)], &[(7, 30)]),
            (&of_service("new"), When::ALL, &[("new", 12)], &[(7, 0), (8, 12)]),
        ] {
            let [row] = &processes(&mut feed, filter, when)[..] else { panic!("not one row") };
            assert_eq!(services(row), Vec::from_iter(expected.iter().map(|it| (it.0.to_owned(), it.1))));
            assert_eq!(&*row.comm, expected[0].0);
            assert_eq!(row.program.as_deref(), (expected[0].0 == "new").then_some("/bin/new"));
            let rows = feed.ask(|past| past.threads(filter, when)).unwrap().rows;
            assert_eq!(Vec::from_iter(rows.iter().map(|it| (it.tid.0, samples(it.sampled)))), threads);
        }
    }
}

#[test]
fn parent_and_program_outlast_the_parent_and_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut feed = Feed::new(on_disk(folder.path(), 1 << 30), first_run());
    let init = feed.process(5, "init", None);
    let shell = feed.process(6, "sh", Some(&init));
    let (thread, _) = feed.thread(&shell, 6, "sh");
    let child = feed.process(7, "app", Some(&shell));
    feed.end(&shell, &thread);
    // An ancestor takes the place of a parent that is dropped.
    let orphan =
        ProcessRecord { key: crate::trace::ProcessKey(99), pid: Pid(8), parent: shell.parent, ..child };
    feed.updates.push(Update::Process(orphan));
    (0..9).for_each(|_| feed.pass(10 * MINUTE));
    let start = feed.stop();

    let mut feed = Feed::new(on_disk(folder.path(), 1 << 30), crate::store::Run { start, ..first_run() });
    feed.pass(SECOND);
    let rows = processes(&mut feed, &Filter::default(), When::ALL);
    let found: Vec<_> =
        rows.iter().map(|it| (it.pid.0, it.ppid.map(|it| it.0), it.program.as_deref())).collect();
    assert_eq!(
        found,
        [(5, None, Some("/bin/init")), (7, Some(6), Some("/bin/app")), (8, Some(6), Some("/bin/app"))]
    );
}

#[test]
fn user_does_not_learn_what_a_process_was_while_it_was_anothers() {
    let (mut feed, user) = (Feed::in_memory(MINUTE, usize::MAX), Uid(1000));
    let (secret, main) = (feed.process(7, "secret", None), feed.frame("main"));
    let (_, owner) = feed.thread(&secret, 7, "main");
    feed.sample(&owner, &[main]);
    let (comm, labels) = ("mine".into(), Labels::from_iter([("service", "mine")]));
    feed.updates.push(Update::Process(ProcessRecord { comm, labels, user, ..secret }));
    feed.pass(SECOND);
    let filter = Filter { user: Some(user), ..Filter::default() };
    let rows = processes(&mut feed, &filter, When::ALL);
    assert_eq!(Vec::from_iter(rows.iter().map(services)), [[("mine".to_owned(), 0)]]);
    assert_eq!(feed.ask(|past| past.threads(&filter, When::ALL)).unwrap().rows[0].sampled, Duration::ZERO);
}
