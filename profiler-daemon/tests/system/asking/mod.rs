//! From a profile to an answer: reports, `query`, `diff`, `top`, and recordings that are asked for again.

mod diff;
mod query;
mod recordings;
mod report;
mod terminal;
mod top;

use serde_json::Value;

use crate::support::{Daemon, Scratch};

/// What a script has written, and its exit status.
#[derive(Debug)]
struct Outcome {
    status: i32,
    out: String,
    error: String,
}

fn run(scratch: &Scratch, script: &str) -> Outcome {
    let output = scratch.shell(script).output().expect("a shell");
    let [out, error] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { status: output.status.code().expect("a status"), out, error }
}

/// Asserts that `script` fails with 1, and with one sentence that has `words`.
#[track_caller]
fn assert_refused(scratch: &Scratch, script: &str, words: &str) {
    let outcome = run(scratch, script);
    let is_one_sentence = outcome.error.lines().count() == 1 && outcome.error.starts_with("error: ");
    assert!(outcome.status == 1 && is_one_sentence && outcome.error.contains(words), "{script}: {outcome:?}");
}

/// A folder with `stages` under each of `names`.
fn with_stages(names: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    names.iter().for_each(|name| _ = scratch.sh(&format!("gcc -O2 -g $W/asking/stages.c -o {name}")));
    scratch
}

fn json(daemon: &Daemon, path: &str) -> Value {
    serde_json::from_str(&daemon.text(&format!("{path}&format=json"))).expect("JSON")
}

/// The figure `key` in the row of `table` whose name begins so.
#[track_caller]
fn figure(table: &Value, name: &str, key: &str) -> f64 {
    let is_its = |row: &&Value| row["name"].as_str().is_some_and(|it| it.starts_with(name));
    let row = table["rows"].as_array().expect("rows").iter().find(is_its);
    row.and_then(|row| row[key].as_f64()).unwrap_or_else(|| panic!("no {key} of {name} in {table}"))
}

/// The name in the first row of the first table of `text`.
fn first_name(text: &str) -> &str {
    let row = text.split("\n\n").nth(1).and_then(|table| table.lines().nth(1));
    row.and_then(|row| row.rsplit("  ").next()).unwrap_or_else(|| panic!("no table in:\n{text}"))
}
