//! Replays a sample of every instruction of a program, and compares each stack with the truth.

use std::collections::BTreeMap;

use profiler_daemon::model::{Frame, Pid, Stop};
use profiler_daemon::target::{Mapping, MemoryPool};

use crate::player::Player;
use crate::steps::{Recording, Step};

/// Above the kernel's highest pid, so that nothing can come from a living process.
const PID: Pid = Pid(1 << 23);

/// A file, and an offset in it.
type Place<'a> = (&'a str, u64);

fn true_place(mappings: &[Mapping], address: u64) -> Place<'_> {
    let mapping = mappings.iter().find(|it| (it.start.0..it.end.0).contains(&address)).expect("mapped code");
    (mapping.path.to_str().expect("UTF-8"), address - mapping.start.0 + mapping.file_offset.0)
}

fn place(frame: &Frame) -> Place<'_> {
    (frame.binary.as_ref().map_or("", |binary| &binary.path), frame.file_offset)
}

/// Asserts that no stack has a wrong frame, and that at most one in a thousand is marked incomplete.
pub fn assert_steps_replay(script: &str) {
    let Recording { folder: _folder, mappings, steps } = Recording::make(script);
    let total = steps.len();
    assert!(total > 5000, "{script}: only {total} steps");
    let mut player = Player::new(PID, MemoryPool::new(|_| None));
    player.map(&mappings);
    let (mut wrong, mut cut) = (BTreeMap::new(), BTreeMap::new());
    for Step { user, returns } in steps {
        // A caller's frame is at the last byte of its call.
        let addresses = returns.iter().map(|address| address - 1).chain([user.registers.ip()]);
        let truth: Vec<Place<'_>> = addresses.map(|address| true_place(&mappings, address)).collect();
        let (stop, frames) = player.play(PID.main_thread(), user);
        let names: Vec<&str> = frames.iter().map(|frame| &*frame.functions[0].name).collect();

        let (above, recorded) = names.split_at(names.len().saturating_sub(truth.len()));
        let is_true =
            frames.iter().rev().zip(truth.iter().rev()).all(|(frame, truth)| place(frame) == *truth);
        // Between the root and `main` are two functions in glibc, and one in musl. On aarch64, musl's `_start` only
        // jumps, so that one is the root.
        let least = if cfg!(target_arch = "aarch64") { 2 } else { 3 };
        let is_rooted =
            (least..=4).contains(&above.len()) && above.ends_with(&["main"]) && recorded[0] == "stepped";
        let faults = match stop {
            Stop::Root if is_true && is_rooted => continue,
            Stop::Root => &mut wrong,
            _ if is_true => &mut cut,
            _ => &mut wrong,
        };
        if faults.is_empty() {
            println!("{script}: the first of its kind is {names:?}, for {truth:x?}");
        }
        *faults.entry(format!("{stop:?} {} at {:x?}", names.join(";"), truth.last())).or_insert(0) += 1;
    }
    let cut_count: usize = cut.values().sum();
    println!("{script}: {} of {total} stacks are whole", total - cut_count);
    assert!(wrong.is_empty(), "{script}: wrong stacks: {:#?}", Vec::from_iter(wrong.iter().take(30)));
    assert!(cut_count * 1000 <= total, "{script}: cut stacks: {cut:#?}");
}
