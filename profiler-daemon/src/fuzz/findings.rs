//! What the fuzzer has found, each reduced to its cause.

use super::samples::{FLAGS, library};
use crate::elf::Layout;

/// The first program header is that of the segment with the code.
const P_OFFSET: usize = 64 + 8;
const P_FILESZ: usize = 64 + 32;

fn set(file: &mut [u8], at: usize, value: u64) {
    file[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

#[test]
fn segment_that_wraps_around_holds_nothing_before_its_start() {
    let mut file = library(FLAGS[0]);
    set(&mut file, P_OFFSET, 100);
    set(&mut file, P_FILESZ, u64::MAX);
    let layout = Layout::parse(&file).unwrap();
    assert_eq!([98, 100].map(|offset| layout.address_of(offset)), [None, Some(0)]);
}
