//! The fuzz target for the worker's replies.

use super::protocol::{DwarfFunction, MAX_NAME_BYTES, Reply, WantedUnit};
use crate::fuzz::Target;

/// Replies as a worker that has been taken over might send them.
pub fn replies() -> Target {
    const LOOKUPS: usize = 4;
    let (file, first_file) = (Some("/src/shop.cpp".into()), Some("/src/shop.h".into()));
    let function =
        DwarfFunction { name: "_ZN4shop4scanEd".into(), file, line: 13, start: Some(4096), first_file };
    let frames = vec![vec![function.clone(); 3], Vec::new(), vec![function]];
    let seeds = [
        Reply { frames, growth: 1 << 20, ..Reply::default() },
        Reply {
            wanted: Some(WantedUnit { name: "a.dwo".into(), folder: "/src".into(), has_package: true }),
            ..Reply::default()
        },
        Reply { error: Some("unexpected end of input".into()), ..Reply::default() },
    ];
    Target::new(seeds.map(|reply| reply.encode()), |bytes| {
        let Some(reply) = Reply::decode(bytes, LOOKUPS) else { return false };
        assert!(
            reply.frames.len() <= LOOKUPS
                && (!reply.frames.is_empty() || reply.error.is_some() || reply.wanted.is_some())
        );
        assert!(reply.frames.iter().flatten().all(|it| it.name.len() <= MAX_NAME_BYTES));
        assert_eq!(Reply::decode(&reply.encode(), LOOKUPS), Some(reply));
        true
    })
}
