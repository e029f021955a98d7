//! The quick run: the same random edits of the seeds each time.

use std::cell::{Cell, RefCell};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use super::Target;

/// Lengths and addresses at which arithmetic goes wrong.
const EXTREMES: [u64; 7] = [0, 1, 0x7fff_ffff, 0xffff_ffff, 1 << 63, u64::MAX - 7, u64::MAX];

#[derive(Clone, Debug)]
enum Edit {
    Set(u8),
    Add(i8),
    /// An aligned integer of `width` bytes.
    Extreme {
        width: usize,
        value: u64,
    },
    /// Aligned bytes from elsewhere, such as another table's offset.
    Copy {
        width: usize,
        from: Index,
    },
    Insert(Vec<u8>),
    Remove(usize),
    Cut,
}

fn edit() -> impl Strategy<Value = Edit> {
    let width = || prop::sample::select(&[2, 4, 8][..]);
    prop_oneof![
        8 => any::<u8>().prop_map(Edit::Set),
        4 => (-8i8..8).prop_map(Edit::Add),
        8 => (width(), prop::sample::select(&EXTREMES[..])).prop_map(|(width, value)| Edit::Extreme { width, value }),
        4 => (width(), any::<Index>()).prop_map(|(width, from)| Edit::Copy { width, from }),
        1 => prop::collection::vec(any::<u8>(), 1..8).prop_map(Edit::Insert),
        1 => (1usize..8).prop_map(Edit::Remove),
        1 => Just(Edit::Cut),
    ]
}

fn apply(bytes: &mut Vec<u8>, place: Index, edit: Edit) {
    if bytes.is_empty() {
        return;
    }
    let (length, at) = (bytes.len(), place.index(bytes.len()));
    let aligned = |at: usize, width: usize| at / width * width..(at / width * width + width).min(length);
    match edit {
        Edit::Set(byte) => bytes[at] = byte,
        Edit::Add(step) => bytes[at] = bytes[at].wrapping_add_signed(step),
        Edit::Extreme { width, value } => {
            bytes[aligned(at, width)].iter_mut().zip(value.to_le_bytes()).for_each(|(old, new)| *old = new);
        }
        Edit::Copy { width, from } => {
            let source = bytes[aligned(from.index(length), width)].to_vec();
            bytes[aligned(at, width)].iter_mut().zip(source).for_each(|(old, new)| *old = new);
        }
        Edit::Insert(new) => drop(bytes.splice(at..at, new)),
        Edit::Remove(count) => drop(bytes.drain(at..length.min(at + count))),
        Edit::Cut => bytes.truncate(at),
    }
}

pub fn run(target: Target, cases: u32) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let (seeds, target, deep) = (target.seeds.clone(), RefCell::new(target), Cell::new(0));
    let inputs = (any::<Index>(), prop::collection::vec((any::<Index>(), edit()), 1..12));
    let outcome = TestRunner::new(config).run(&inputs, |(seed, edits)| {
        let mut input = seed.get(&seeds).clone();
        // A short text survives fewer edits than a file does.
        let most = 1 + input.len() / 24;
        edits.into_iter().take(most).for_each(|(place, edit)| apply(&mut input, place, edit));
        deep.set(deep.get() + u32::from(target.borrow_mut().attempt(&input)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    println!("{} of {cases} inputs got past the first checks", deep.get());
    assert!(deep.get() >= cases / 50, "too few inputs got past the first checks to prove anything");
}
