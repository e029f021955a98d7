//! A function keeps its name for as long as history has its namesake, and no longer.

use std::sync::Arc;
use std::time::Duration;

use super::feed::{DAY, Feed, SECOND, USUAL_BYTES, first_run, leaves, on_disk};
use crate::model::{Binary, Frame, FrameKind};
use crate::store::{Limits, Run};
use crate::trace::Location;

const MINUTE: Duration = Duration::from_mins(1);

/// Samples the function `name` once in each of `programs`.
fn sample(feed: &mut Feed, name: &str, programs: impl IntoIterator<Item = impl AsRef<str>>) {
    let process = feed.process(1, "runner", None);
    let (thread, owner) = feed.thread(&process, 1, "runner");
    for program in programs {
        let binary = Some(Arc::new(Binary::new(program.as_ref(), "")));
        let frame = Frame { binary, ..Frame::plain(FrameKind::Native, name) };
        let id = feed.updates.define(Location::Known(frame));
        feed.sample(&owner, &[id]);
    }
    feed.end(&process, &thread);
    feed.pass(SECOND);
}

fn idle(feed: &mut Feed, minutes: u32) {
    (0..minutes).for_each(|_| feed.pass(MINUTE));
}

/// What a profile calls `parse` when it has that of the shop alone.
fn name_of_parse(feed: &mut Feed) -> String {
    let from = feed.now;
    sample(feed, "parse", ["/shop"]);
    leaves(&feed.profile(feed.between(from, feed.now))).into_keys().collect()
}

#[test]
fn namesake_counts_after_a_restart_and_a_merge_until_its_time_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits { age: 240 * MINUTE, ..on_disk(folder.path(), 1 << 30) };
    let mut feed = Feed::new(limits.clone(), first_run());
    assert_eq!(name_of_parse(&mut feed), "parse");
    sample(&mut feed, "parse", ["/bank"]);
    let mut feed = Feed::new(limits, Run { start: feed.stop(), ..first_run() });
    idle(&mut feed, 200);
    assert_eq!(name_of_parse(&mut feed), "parse (shop)");
    idle(&mut feed, 100);
    assert_eq!(name_of_parse(&mut feed), "parse");
    assert_eq!(feed.archive.namesakes().iter().count(), 0);
}

#[test]
fn namesakes_of_programs_long_gone_give_way_to_new_ones() {
    let mut feed = Feed::new(Limits::in_memory(DAY, USUAL_BYTES), first_run());
    for build in 0..3 {
        sample(&mut feed, "main", (0..4000).map(|number| format!("/{build}/{number}")));
        idle(&mut feed, 11);
    }
    sample(&mut feed, "main", (0..9000).map(|number| format!("/tests/{number}")));
    idle(&mut feed, 11);
    assert_eq!(feed.archive.namesakes().iter().count(), 8192);
    sample(&mut feed, "parse", ["/shop", "/bank"]);
    idle(&mut feed, 11);
    assert_eq!(name_of_parse(&mut feed), "parse (shop)");
}
