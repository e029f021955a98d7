//! What the hooks add to profiles.

use std::io::Read;

use profiler_proto::pprof;
use prost::Message;
use serde_json::{Value, json};

use super::stand_in::{BY_PLT, LAUNCH, StandIn, assert_made, build};
use crate::support::{Stacks, Target, eventually};

const START: [&str; 5] = ["launcher", "main", "jvm_start", "make_thread", "pthread_create"];

#[test]
fn threadcreate_counts_threads_in_every_format() {
    let mut jvm = StandIn::start(&build("gcc", BY_PLT));
    jvm.ask("start 7");
    assert_made(&jvm.daemon, jvm.pid, jvm.pid, 1..=7);
    let daemon = &jvm.daemon;
    let counts = |parameters| {
        let stacks = daemon.folded(parameters);
        (stacks.count(&START), stacks.count(&[]))
    };
    assert_eq!(counts("type=threadcreate"), (7, 7));
    assert_eq!(counts("type=threadcreate&alive=true"), (3, 3));
    assert_eq!(counts("type=threadcreate&thread=vm-*"), (0, 0));

    let text = daemon.text("/profile?type=threadcreate&view=functions");
    assert!(text.starts_with("Threads created\n") && text.contains(" 7  pthread_create\n"), "{text}");
    assert!(daemon.text("/profile?type=threadcreate&format=svg").contains("pthread_create (7 threads"));
    let file: Value =
        serde_json::from_str(&daemon.text("/profile?type=threadcreate&format=speedscope")).unwrap();
    assert_eq!((&file["profiles"][0]["unit"], &file["profiles"][0]["endValue"]), (&json!("none"), &json!(7)));

    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&daemon.get("/profile?type=threadcreate").1[..])
        .read_to_end(&mut bytes)
        .unwrap();
    let profile = pprof::Profile::decode(&bytes[..]).unwrap();
    let name = |index: i64| &*profile.string_table[index as usize];
    let types: Vec<_> = profile.sample_type.iter().map(|it| (name(it.r#type), name(it.unit))).collect();
    assert_eq!(types, [("threadcreate", "count")]);
    assert_eq!(profile.sample.iter().flat_map(|sample| &sample.value).sum::<i64>(), 7);
}

#[test]
fn live_threadcreate_has_only_the_threads_of_its_span() {
    let mut jvm = StandIn::start(&build("gcc", BY_PLT));
    jvm.ask("start 4");
    let StandIn { daemon, target, .. } = &mut jvm;
    std::thread::scope(|scope| {
        let live = scope.spawn(|| daemon.folded("type=threadcreate&seconds=3"));
        eventually("the recording", || {
            daemon.text("/metrics").contains("profiler_recordings 1").then_some(())
        });
        target.ask("start 6");
        assert_eq!(live.join().unwrap().count(&START), 6);
    });
}

#[test]
fn creation_stack_of_a_living_thread_outlasts_history() {
    let scratch = build("gcc", BY_PLT);
    let mut jvm = StandIn::watch(Target::start(&scratch, LAUNCH), &["--history", "1s"]);
    jvm.ask("load");
    jvm.await_hooks("attached");
    jvm.ask("start 6");
    eventually("the ended threads to age out", || (jvm.threads().len() == 4).then_some(()));
    assert_eq!(jvm.daemon.folded("type=threadcreate&since=1h").count(&[]), 0);
    assert_eq!(jvm.daemon.folded("type=threadcreate&alive=true").count(&START), 3);
    assert!(jvm.threads()[1..].iter().all(|thread| thread.was_made_by(&START[1..])));
}

#[test]
fn cpu_is_grouped_by_thread_and_by_creator() {
    let mut jvm = StandIn::start(&build("gcc", BY_PLT));
    jvm.ask("work");
    let worker = jvm.threads().pop().unwrap();
    assert_eq!((&*worker.name, worker.name_cut), ("a-name-too-long", true));
    assert!((0.49..0.6).contains(&worker.cpu_seconds), "{worker:?}");

    let spinning = jvm.daemon.folded("").count(&["work", "spin"]);
    assert!(spinning > 20);
    let by_thread = jvm.daemon.folded("group=thread&thread=a-*-lon?");
    assert_eq!(by_thread.count(&["work", "spin"]), spinning);
    assert!(
        by_thread.0.iter().all(|(stack, _)| stack[..2] == ["launcher", "a-name-too-long"]),
        "{by_thread}"
    );
    assert_eq!(jvm.daemon.folded("thread=a-name").count(&[]), 0);
    let by_creator = jvm.daemon.folded("group=creator");
    assert_eq!(
        by_creator.count(&["launcher", "main", "jvm_work", "pthread_create", "work", "spin"]),
        spinning
    );
}

#[test]
fn record_counts_threads_unless_the_hooks_are_off() {
    let scratch = build("gcc", BY_PLT);
    // `record` has no way to say when the hooks are in place.
    scratch.sh("printf 'load\\nsleep 2\\nstart 9\\n' |
         LD_LIBRARY_PATH=. $PROFILER record --type threadcreate --output out.folded -- ./launcher");
    let stacks = Stacks::parse(&std::fs::read_to_string(scratch.path("out.folded")).unwrap());
    assert_eq!((stacks.count(&START), stacks.count(&[])), (9, 9));

    let refusal = scratch.sh("! $PROFILER record --type threadcreate --no-hooks -- true 2>&1");
    assert!(refusal.contains("needs the thread hooks"), "{refusal}");
}
