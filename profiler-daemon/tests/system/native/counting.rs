//! No stack is lost or merged among many.

use super::expect::{built, with};
use crate::support::{Stacks, require_root};

#[test]
fn shares_are_true_among_100_000_distinct_stacks() {
    require_root();
    let scratch = built("distinct", "-fno-ipa-icf");
    let folded =
        scratch.sh("$PROFILER record --frequency 19997 --output out.folded -- ./distinct; cat out.folded");
    let stacks = Stacks::parse(&folded);
    assert!(stacks.0.len() > 100_000, "only {} stacks:\n{stacks}", stacks.0.len());
    let hot = stacks.share(&["_start", "main", "hot"]);
    let scattered = stacks.share(&["_start", "main", "scattered"]);
    println!("{} stacks, {hot:.4} hot, {scattered:.4} scattered", stacks.0.len());
    assert!((hot - 0.2).abs() < 0.015 && (scattered - 0.8).abs() < 0.015, "{hot} and {scattered}");
    for branch in ["a", "b", "c", "d"] {
        let share = with(&stacks, &format!("scattered;a;{branch}")).count(&[]) as f64
            / stacks.count(&["scattered", "a"]) as f64;
        assert!((share - 0.25).abs() < 0.015, "{branch} has {share}");
    }
}
