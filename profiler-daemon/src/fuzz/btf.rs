//! The kernel's description of its types.

use super::Target;
use crate::host::btf::Btf;

/// `struct outer { int a; const struct { int a; int bit: 1; }; struct outer self; }` and one of each other
/// kind that has something trailing it.
fn seed() -> Vec<u8> {
    let strings = b"\0outer\0a\0bit\0self\0";
    let types = [
        &[0u32, 1 << 24, 4, 32][..],
        &[0, 1 << 31 | 4 << 24 | 2, 8, 7, 1, 0, 9, 1, 1 << 24 | 35],
        &[0, 10 << 24, 2],
        &[1, 4 << 24 | 3, 12, 7, 1, 0, 0, 3, 32, 13, 4, 128],
        &[0, 3 << 24, 0, 1, 1, 4],
        &[0, 6 << 24 | 1, 4, 7, 0],
        &[13, 8 << 24, 4],
    ]
    .concat();
    let length = 4 * types.len() as u32;
    let header = [0x1_eb9f, 24, 0, length, length, strings.len() as u32];
    [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
}

pub fn target() -> Target {
    Target::new([seed()], |bytes| {
        let Some(btf) = Btf::parse(bytes) else { return false };
        let offsets =
            ["outer.self", "outer.self.self", "outer.self.self.bit"].map(|path| btf.bit_offset(path));
        for pair in offsets.windows(2).filter(|pair| pair[1].is_some()) {
            assert!(pair[0].is_some() && pair[0] <= pair[1], "a member lies before its parent: {offsets:?}");
        }
        assert!(offsets[2].is_none() || bytes.windows(4).any(|name| name == b"bit\0"));
        assert!(!btf.has_typedef("self") || bytes.windows(5).any(|name| name == b"self\0"));
        offsets[2].is_some()
    })
}
