//! Perf maps, as a target for fuzzing.

use super::table::MapTable;
use crate::budget::Budget;
use crate::fuzz::Target;
use crate::time::Monotonic;

/// The input is a map. It must read the same in pieces as at once.
pub fn perf_map() -> Target {
    const LIMIT: usize = 2048;
    let crowded: String = (0..40).map(|index| format!("{:x} 18 f{index}\n", index * 16)).collect();
    let seeds =
        ["10 20 Builtin:JSEntry\n0x28 0x8 int32 [a] b::c()\n18 4 JS:*é /a.js:1:2\n30 1 half".into(), crowded];
    Target::new::<String>(seeds, |input| {
        let (mut whole, mut pieces, now) = (
            MapTable::new(LIMIT, &Budget::unbounded()),
            MapTable::new(LIMIT, &Budget::unbounded()),
            Monotonic(1),
        );
        whole.feed(input, now);
        input.chunks(7).for_each(|piece| pieces.feed(piece, now));
        assert!(whole.bytes() <= LIMIT);
        for address in (0..700).step_by(4).chain([u64::MAX]) {
            let name = whole.name(address, now);
            assert!(name == pieces.name(address, now) && name.is_none_or(|it| !it.contains('\n')));
        }
        whole.bytes() > 0
    })
}
