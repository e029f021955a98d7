//! The default report, and the tables that stand alone.

use std::sync::Arc;

use super::fixture::{self, folded};
use super::read::written;
use crate::formats::{Format, Presentation};
use crate::model::{Profile, ProfileType, Task};

/// The names in each table of `text`, with their indentation, and first the title.
fn tables(text: &str) -> Vec<Vec<&str>> {
    text.split("\n\n").skip(1).map(|table| table.lines().map(|line| &line[39..]).collect()).collect()
}

/// A framework of `depth` frames that calls the application, which calls the JDK.
fn service(depth: usize) -> Profile {
    let trunk = |path: &str| {
        String::from_iter((0..depth).map(|it| format!("java:org.apache.{path}.Valve{it}.invoke;")))
    };
    let (usual, secure) = (trunk("catalina"), trunk("tls"));
    let start =
        "java;start_thread@/lib/libc.so.6;JavaCalls::call@/opt/jdk/libjvm.so;java:java.lang.Thread.run";
    let format = "java:shop.Shop.order;java:shop.Item.name;java:java.lang.String.format;java:java.util.A.b;java:java.util.C.d";
    folded(&format!(
        "{start};{usual}java:org.springframework.Invoker.call;{format};java:java.util.Pattern.match 20
         {start};{secure}java:org.springframework.Invoker.call;{format};java:java.util.Pattern.match 10
         {start};{usual}java:org.springframework.Invoker.call;java:shop.Shop.order 5
         {start};{usual}java:com.fasterxml.Writer.write 65"
    ))
}

#[test]
fn report_of_a_small_program_has_its_functions_and_its_hot_path() {
    let expected = "\
CPU profile
  Range    2026-01-31T12:00:00.000Z to 2026-01-31T12:00:30.000Z (30.000 s)
  Period   10.000 ms (100 Hz)
  Samples  80 taken, 5 lost
  Stacks   4 cut (5.00%): 3 no unwind rule, 1 stack copy ended
  Frames   2 of 200 unnamed (1.00%)
  CPU      1.000 s sampled, 1.050 s by the kernel's count
  Programs app 100.0%

  Self%       Self  Total%      Total  Your code (self includes the libraries that it calls)
 70.00%     0.700s  70.00%     0.700s  hot
 30.00%     0.300s  30.00%     0.300s  cold

  Self%       Self  Total%      Total  Hot path through your code
  0.00%     0.000s 100.00%     1.000s  main
 70.00%     0.700s  70.00%     0.700s   hot
  0.00%     0.000s  30.00%     0.300s   cold
 30.00%     0.300s  30.00%     0.300s    read_[k]

  Self%       Self  Total%      Total  Function
 70.00%     0.700s  70.00%     0.700s  hot
 30.00%     0.300s  30.00%     0.300s  read_[k]
  0.00%     0.000s 100.00%     1.000s  main
  0.00%     0.000s  30.00%     0.300s  cold
";
    assert_eq!(written(Format::Text, &fixture::seventy_thirty()), expected);
}

#[test]
fn report_leads_with_own_code_however_deep_the_framework() {
    let text = written(Format::Text, &service(300));
    let tables = tables(&text);
    assert_eq!(tables[0][1..], ["shop.Item.name", "shop.Shop.order"]);
    let path = [
        "[+303] org.springframework.Invoker.call",
        " shop.Shop.order",
        "  shop.Item.name",
        "   java.lang.String.format",
        "    [+2] java.util.Pattern.match",
    ];
    assert_eq!(tables[1][1..6], path);
    assert_eq!(tables[3][1], "[+303] com.fasterxml.Writer.write");
    assert!(text.lines().count() <= 48, "{text}");
}

#[test]
fn own_pattern_replaces_the_guess() {
    let presentation = Presentation { own: "fasterxml".parse().ok(), ..Presentation::of(Format::Text) };
    let text = String::from_utf8(presentation.render(&service(3)).unwrap()).unwrap();
    assert_eq!(tables(&text)[0][1..], ["com.fasterxml.Writer.write"]);
}

#[test]
fn tree_folds_only_chains_of_other_code_that_do_not_branch() {
    let presentation =
        Presentation { view: "tree".parse().ok(), rows: Some(6), ..Presentation::of(Format::Text) };
    let text = String::from_utf8(presentation.render(&service(100)).unwrap()).unwrap();
    let expected = [
        "java",
        " [+2] java.lang.Thread.run",
        "  [+99] org.apache.catalina.Valve99.invoke",
        "   com.fasterxml.Writer.write",
        "   org.springframework.Invoker.call",
        "    shop.Shop.order",
    ];
    assert_eq!(tables(&text)[0][1..7], expected);
}

#[test]
fn waits_go_to_the_function_that_waits_and_threads_to_the_one_that_asked() {
    let mut profile = folded(
        "app;main;load;read@/lib/libc.so.6;vfs_read_[k];[blocked] 5
         app;main;save;query@/usr/lib/libpq.so.5;poll@/lib/libc.so.6;[blocked] 9
         app;clone@/lib/libc.so.6;worker@/usr/lib/libgomp.so.1;futex@/lib/libc.so.6;[blocked] 7
         app;[no stack sampled];[blocked] 1",
    );
    for task in profile.samples.iter_mut().map(|sample| &mut sample.task) {
        *task = Arc::new(Task { labels: [("state", "blocked")].into_iter().collect(), ..Task::clone(task) });
    }
    let first = |profile: &Profile| {
        let table: serde_json::Value = serde_json::from_str(&written(Format::Json, profile)).unwrap();
        Vec::from_iter((0..4).map(|row| table["rows"][row]["name"].as_str().unwrap().to_owned()))
    };
    assert_eq!(
        first(&Profile { kind: ProfileType::OFF_CPU, ..profile.clone() }),
        ["save", "worker", "load", "[no stack sampled]"]
    );
    assert_eq!(
        first(&Profile { kind: ProfileType::THREAD_CREATE, ..profile })[..3],
        ["save", "worker", "load"]
    );
}
