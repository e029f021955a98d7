//! Stored history, as a copy from another host may have it.

use std::time::Duration;

use super::Target;
use crate::analysis::Group;
use crate::budget::Budget;
use crate::history::Past;
use crate::history::tests::feed::{CLOCK, DAY, Feed, SECOND, first_run};
use crate::history::tests::host::{Host, MAKE, SERVICE};
use crate::model::{Filter, Grouping, ProfileType, Query, Throttled, When};
use crate::store::{self, Limits, Snapshot};
use crate::trace::{Loss, ProcessKey, Throttling, Update};

/// A merged segment and a log.
fn seeds() -> Snapshot {
    let (mut feed, mut host) = (Feed::new(Limits::in_memory(DAY, usize::MAX), first_run()), Host::new(1, 4));
    host.introduce(&mut feed);
    for pause in [Duration::from_hours(2), Duration::ZERO] {
        feed.updates.push(Update::Lost(Loss { time: feed.now, trigger: CLOCK, samples: 2 }));
        let (members, throttled) = ([ProcessKey(1)].into(), Throttled { time: SECOND, periods: 1 });
        feed.updates.push(Update::Throttled(Throttling { span: feed.now..feed.now, members, throttled }));
        host.run(&mut feed, 6 * SECOND);
        feed.pass(pause);
    }
    feed.history.snapshot().unwrap()
}

fn ask(snapshot: &Snapshot) -> bool {
    let past = Past {
        snapshot,
        budget: &Budget::unbounded(),
        rename: &|_| {},
        excluded_namespaces: &[],
        thread_pid: None,
    };
    let grouping = Grouping { step: Duration::from_nanos(u64::MAX), by: vec!["comm".into()] };
    for filter in [
        Filter { pid: Some(SERVICE), ..Filter::default() },
        Filter { trees: vec![MAKE], ..Filter::default() },
    ] {
        drop((past.processes(&filter, When::Recent), past.threads(&filter, When::ALL)));
        drop(past.series(&filter, When::Exactly { from: None, until: None }, &grouping));
    }
    drop(past.profile(&Query { kind: ProfileType::THREAD_CREATE, ..Query::default() }, When::ALL));
    past.profile(&Query { detail: Group::Creator.detail(), ..Query::default() }, When::ALL).is_ok_and(
        |mut profile| {
            Group::Creator.apply(&mut profile);
            assert!(
                profile
                    .samples
                    .iter()
                    .flat_map(|it| &it.stack)
                    .all(|&frame| (frame as usize) < profile.frames.len())
            );
            crate::formats::Format::Pprof.render(&profile).is_ok() && !profile.samples.is_empty()
        },
    )
}

pub fn files() -> Target {
    store::fuzz::files(&seeds(), ask)
}

pub fn parts() -> Target {
    store::fuzz::parts(&seeds(), ask)
}
