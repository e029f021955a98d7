//! Compares what is read from waiting interpreters with what they say themselves.

use super::fuzz::reading;

const BACKTRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/ruby/backtrace.rb");

/// The names in `backtrace.rb`, leaf first, as Ruby 3.4 has them.
const NAMES: [&str; 17] = [
    "IO#read",
    "Object#größe",
    "Object#long",
    "block (2 levels) in Shop::Sorting#sort",
    "Array#each_index",
    "block in Shop::Sorting#sort",
    "Shop::Sorting#sort",
    "Shop::Table#original",
    "block in <class:Table>",
    "Shop::Table.load",
    "Shop::Named#a_method_with_a_name_too_long_to_fit_in_its_object",
    "nameless",
    "Shop.open",
    "alone",
    "block in <main>",
    "Kernel#catch",
    "<main>",
];

/// Until 3.4, Ruby's own labels lack the class.
fn assert_agrees_with_backtrace(ruby: &str, has_classes: bool) {
    let report = tempfile::NamedTempFile::new().unwrap();
    let functions = reading(&[ruby, BACKTRACE, report.path().to_str().unwrap()]).functions();
    let ours: Vec<_> = functions.iter().map(|it| it.rsplit_once(' ').unwrap()).collect();
    let mut names: Vec<_> = ours.iter().map(|it| it.0).collect();
    names.dedup();
    assert_eq!(names, NAMES, "{ruby}");

    let report = std::fs::read_to_string(report.path()).unwrap();
    let theirs = report.lines().map(|it| it.rsplit_once(' ').unwrap());
    // Ruby gives a C method the place of its caller.
    let theirs = theirs.filter(|(name, _)| !name.ends_with("each_index") && !name.ends_with("catch"));
    let ours = ours.into_iter().filter(|&(_, place)| place != ":0");
    let compared = |(name, place)| (if has_classes { name } else { "" }, place);
    assert_eq!(Vec::from_iter(ours.map(compared)), Vec::from_iter(theirs.map(compared)), "{ruby}");
}

#[test]
fn names_and_lines_are_those_of_rubys_own_backtrace() {
    assert_agrees_with_backtrace("/usr/bin/ruby", false);
    assert_agrees_with_backtrace("ruby-4.0", true);
}

#[test]
#[ignore = "run by `cargo xtask releases`"]
fn names_and_lines_in_the_releases_between() {
    assert_agrees_with_backtrace("ruby-3.2", false);
    assert_agrees_with_backtrace("ruby-3.3", false);
    assert_agrees_with_backtrace("ruby-3.4", true);
}
