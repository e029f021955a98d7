//! The calls that `Tour.java` makes.

use crate::support::Stacks;

/// Who may call each of the workload's methods, with only the JDK's own frames in between.
const CALLERS: [(&str, &[&str]); 12] = [
    ("Tour.leaf", &["Tour.middle"]),
    ("Tour.middle", &["Tour.batch", "Tour$$Lambda.applyAsLong"]),
    ("Tour.batch", &["Tour.plain", "Tour.parked", "Tour.onVirtualThread"]),
    ("Tour.plain", &["Tour.main", "Tour.descend", "Tour.calledBack", "Tour.invalidate"]),
    ("Tour.descend", &["Tour.descend", "Tour.deep"]),
    ("Tour$Add.apply", &["Tour.dispatch"]),
    ("Tour$Xor.apply", &["Tour.dispatch"]),
    ("Tour$Mul.apply", &["Tour.dispatch"]),
    ("Tour.calledBack", &["Tour.throughC"]),
    ("Tour.copy", &["Tour.intrinsics"]),
    ("Tour.thrower", &["Tour.thrower", "Tour.exceptions"]),
    ("Tour.invalidate", &["Tour.assuming"]),
];

pub fn assert_no_impossible_call(stacks: &Stacks) {
    for (stack, _) in &stacks.0 {
        // A marker stands for frames that are not known.
        let frames: Vec<&str> = stack[1..]
            .iter()
            .map(String::as_str)
            .filter(|it| it.starts_with("Tour") || it.starts_with('['))
            .collect();
        for call in frames.windows(2).filter(|call| !call[0].starts_with('[')) {
            let callers = CALLERS.iter().find(|(callee, _)| *callee == call[1]).map(|(_, callers)| callers);
            assert!(
                callers.is_none_or(|it| it.contains(&call[0])),
                "{} never calls {}: {stack:?}",
                call[0],
                call[1]
            );
        }
    }
}
