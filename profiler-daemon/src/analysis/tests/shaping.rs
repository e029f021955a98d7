//! Filtering, grouping and inverting.

use std::sync::Arc;

use crate::analysis::select;
use crate::api::Params;
use crate::api::files::parse_presentation;
use crate::formats::describe_empty;
use crate::formats::tests::fixture::{self, PERIOD, add, folded, located, task};
use crate::model::{Filter, Profile, Published, Role, Task, ThreadDetail};

const MIXED: &str = "app;main;parse;java:a.B.c;read@/lib/libc.so.6;vfs_read_[k] 5
                     app;main;render;read@/lib/libc.so.6 3
                     app;[incomplete: bad frame];render 2";

fn shaped(mut profile: Profile, query: &str) -> (String, Profile) {
    let presentation = parse_presentation(Params::from_query(&format!("format=folded&{query}"))).unwrap();
    presentation.shape(&mut profile).unwrap();
    (String::from_utf8(presentation.render(&profile).unwrap()).unwrap().trim().replace('\n', "|"), profile)
}

#[test]
fn each_filter_gives_its_stacks() {
    for (query, expected) in [
        ("focus=^parse$", "app;main;parse;a.B.c;read;vfs_read_[k] 5"),
        ("focus=libc&ignore=_\\[k\\]$", "app;main;render;read 3"),
        ("focus=render&hide=render", "app;[incomplete: bad frame] 2|app;main;read 3"),
        ("frames=java", "app;[hidden] 3|app;[incomplete: bad frame] 2|app;a.B.c 5"),
        ("frames=Kernel, java&focus=parse", "app;a.B.c;vfs_read_[k] 5"),
        ("focus=render&group=none", "[incomplete: bad frame];render 2|main;render;read 3"),
        ("focus=render&invert=true", "read;render;main;app 3|render;[incomplete: bad frame];app 2"),
        ("focus=render&ignore=bad&invert=true&group=none", "read;render;main 3"),
    ] {
        assert_eq!(shaped(folded(MIXED), query).0, expected, "{query}");
    }
}

#[test]
fn inlined_functions_are_hidden_and_inverted_one_by_one() {
    let mut profile = fixture::empty();
    add(
        &mut profile,
        &task(7, "app", "app"),
        [located("/x", 1, &[("outer", 1), ("middle", 2), ("inner", 3)])],
        PERIOD,
    );
    assert_eq!(shaped(profile.clone(), "hide=^middle$").0, "app;outer;inner 1");
    assert_eq!(shaped(profile, "invert=1").0, "inner;middle;outer;app 1");
}

#[test]
fn counts_follow_a_filter_and_an_empty_answer_has_near_names() {
    let mut profile = folded(MIXED);
    profile.completeness.stacks_cut.insert(crate::model::Stop::BadFrame, 2);
    let counts = shaped(profile, "focus=main").1.completeness;
    assert_eq!(
        (counts.samples, counts.samples_filtered, counts.weight_filtered, counts.stacks_cut.len()),
        (8, 2, 2 * PERIOD, 0)
    );
    let reason = shaped(folded(MIXED), "focus=^rendre$").1.completeness.empty.unwrap();
    assert!(describe_empty(&reason).contains("near names are render"), "{reason:?}");
}

/// Two threads that had one id and one name in turn, with different roles and creators.
fn with_threads() -> Profile {
    let mut profile = folded("app;work 2\napp;sweep 1");
    profile.samples[0].published = Published::parse(b"route=/a\0");
    for (index, role, creator) in [(0, Role::Java, Some("start")), (1, Role::Gc, None)] {
        let task = Arc::new(Task {
            labels: [("zone", "east")].into_iter().collect(),
            ..Task::clone(&task(8, "app", "w"))
        });
        profile.samples[index].task = Arc::clone(&task);
        let creation = creator.map(|name| [Arc::new(fixture::native(name))].into());
        profile.threads.push(ThreadDetail { task, role, creation });
    }
    profile
}

#[test]
fn each_group_roots_stacks_after_their_process() {
    for (group, expected) in [
        ("thread", "app;w;sweep 1|app;w;work 2"),
        ("pid", "app;7;sweep 1|app;7;work 2"),
        ("role", "app;gc;sweep 1|app;java;work 2"),
        ("creator", "app;[no creator seen];sweep 1|app;start;work 2"),
        ("label:zone", "app;east;sweep 1|app;east;work 2"),
        ("label:route", "app;/a;work 2|app;[no route];sweep 1"),
    ] {
        assert_eq!(shaped(with_threads(), &format!("group={group}")).0, expected);
    }
}

#[test]
fn finished_profile_is_narrowed_by_role_and_says_why_nothing_is_left() {
    let narrowed = |filter: Filter| {
        let mut profile = with_threads();
        select(&mut profile, &filter, None);
        shaped(profile, "")
    };
    assert_eq!(narrowed(Filter { role: Some(Role::Gc), ..Filter::default() }).0, "app;sweep 1");
    let reason =
        narrowed(Filter { comm: Some("apq".into()), ..Filter::default() }).1.completeness.empty.unwrap();
    assert!(describe_empty(&reason).ends_with("near names are app"), "{reason:?}");
}
