//! CRuby's structures, as real interpreters have them but for a few damaged bytes.
//!
//! An input is an interpreter's number and a list of changes, which are laid over what is read.

use std::time::{Duration, Instant};

use super::lines::Lines;
use super::{LOADER, arch};
use crate::address::ElfAddress;
use crate::fuzz::Target;
use crate::fuzz::tampering::{Change, OVERLAY, overlay, reads_of};
use crate::runtime::fuzz::Blocked;

/// It ends with its input, and so with the test.
const SCRIPT: &str = "require 'fiddle'; $stdout.sync = true
module Shop; def self.größe(thread) = (puts thread; $stdin.read) end
class Table
  def sort = [0].each_index {
    Shop.größe(Fiddle::Function.new(Fiddle::Handle::DEFAULT['pthread_self'], [], Fiddle::TYPE_LONG).call) }
end
Table.new.sort";
const FUNCTIONS: [&str; 6] = [
    "IO#read :0",
    "Shop.größe -e:2",
    "block in Table#sort -e:5",
    "Array#each_index :0",
    "Table#sort -e:4",
    "<main> -e:7",
];

/// Starts `command`, and waits until it has come from printing to reading.
pub fn reading(command: &[&str]) -> Blocked {
    let (blocked, start) = (Blocked::start(&LOADER, command), Instant::now());
    while blocked.functions().first().is_none_or(|leaf| leaf != FUNCTIONS[0]) {
        assert!(start.elapsed() < Duration::from_secs(30), "{}: {:?}", command[0], blocked.functions());
        std::thread::sleep(Duration::from_millis(5));
    }
    blocked
}

pub fn frames() -> Target {
    let subjects = ["/usr/bin/ruby", "ruby-4.0"].map(|ruby| {
        let blocked = reading(&[ruby, "-Ku", "-e", SCRIPT]);
        let reads = reads_of(|| assert_eq!(blocked.functions(), FUNCTIONS, "{ruby}"));
        (blocked, reads)
    });
    let seeds =
        (0..subjects.len() as u8).map(|index| [vec![index], vec![0; 3 * size_of::<Change>()]].concat());
    Target::new(seeds, move |input| {
        let Some((&index, changes)) = input.split_first() else { return false };
        let (blocked, reads) = &subjects[usize::from(index) % subjects.len()];
        OVERLAY.set(overlay(changes.as_chunks().0, reads));
        let is_right = blocked.functions() == FUNCTIONS;
        OVERLAY.take();
        is_right
    })
}

/// An input is a number of positions, three entries and an index.
pub fn lines() -> Target {
    let entries = [7_u32, 0, 0, 9, 0, 0, 8, 0, 0];
    let ones: u64 = (0..9).map(|count| 1 << (7 * count)).sum();
    let index = [ones, ones, ones, 2 * ones, 2 * ones, 2 * ones, 2, 0, 1 << 5, 0];
    let seed = [&[100, 0], bytemuck::bytes_of(&entries), bytemuck::bytes_of(&index)].concat();
    Target::new([seed], |input| {
        let Some((&positions, rest)) = input.split_first_chunk() else { return false };
        let Some((entries, index)) = rest.split_at_checked(36) else { return false };
        let positions = u16::from_le_bytes(positions).into();
        Lines::decode(entries, index, positions).is_some_and(|lines| {
            assert!(lines.bytes() <= entries.len() && lines.before(positions + 1) == 0);
            [0, 27, 28, 59, 60].map(|position| lines.before(position)) == [7, 7, 9, 9, 8]
        })
    })
}

/// The input is read as the code of a getter.
pub fn getters() -> Target {
    let seed: &[u8] =
        b"\x48\x8d\x3d\xed\xcd\x40\x00\xff\x15\x37\xe8\x40\x00\x48\x8b\x40\x38\x48\x89\x44\x24\x08\
        \x48\x8b\x44\x24\x08\x48\x85\xc0\x74\x12\x48\x8b\x40\x10\x48\x83\xc4\x18\xc3";
    Target::new([seed], |input| {
        assert!(arch::mentions(input, ElfAddress(u64::MAX - 8)).count() <= 5 * input.len());
        arch::returned_value(&crate::unwind::Code::bare(input, 0x1000), ElfAddress(0x1000)).is_some()
    })
}
