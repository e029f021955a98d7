//! HotSpot's structures, as five real JVMs have them but for a few damaged bytes.
//!
//! A first run notes which memory decoding reads. An input is a sample's number, a shift of its address, and
//! a list of changes to that memory. They are laid over what is read, so the JVM itself stays as it is.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::Target;
use super::jvm::{Frozen, Sample};
use super::samples::built;
use crate::capture::UserState;
use crate::model::{FrameKind, Stop};
use crate::runtime::hotspot::{Jvm, Walker};
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, SpareIds, UnusedFrames, Update, UpdateBuffer};
use crate::unwind::instructions::Position;
use crate::unwind::rule::Rule;
use crate::unwind::{CodeMap, Registers, Site, Stack, walk};

const RELEASES: [u32; 5] = [8, 11, 17, 21, 25];
/// A change is the number of a read, an offset in it, a kind and a value.
pub(super) type Change = [u8; 6];
/// The address and length of each.
pub(super) type Reads = Vec<(u64, usize)>;

thread_local! {
    static NOTED: RefCell<Option<Reads>> = const { RefCell::new(None) };
    pub(super) static OVERLAY: RefCell<BTreeMap<u64, u8>> = const { RefCell::new(BTreeMap::new()) };
}

/// Is told of the `bytes` that were read at `address`.
pub fn tamper(address: u64, bytes: &mut [u8]) {
    NOTED.with_borrow_mut(|noted| noted.iter_mut().for_each(|reads| reads.push((address, bytes.len()))));
    OVERLAY.with_borrow(|overlay| {
        for (at, &byte) in overlay.range(address..address.saturating_add(bytes.len() as u64)) {
            bytes[(at - address) as usize] = byte;
        }
    });
}

pub(super) fn reads_of(work: impl FnOnce()) -> Reads {
    NOTED.set(Some(Vec::new()));
    work();
    let (mut reads, mut seen) = (NOTED.take().unwrap(), HashSet::new());
    reads.retain(|&read| read.1 > 0 && seen.insert(read));
    reads
}

pub(super) fn overlay(changes: &[Change], reads: &Reads) -> BTreeMap<u64, u8> {
    let mut overlay = BTreeMap::new();
    for &[a, b, c, d, kind, value] in changes {
        let index = usize::from(u16::from_le_bytes([a, b]));
        let (start, length) = reads[index % reads.len()];
        let at = start + u64::from(u16::from_le_bytes([c, d])) % length as u64;
        let small = i64::from(value.cast_signed()).cast_unsigned();
        let (width, value) = match kind % 8 {
            0 => continue,
            1 | 2 => (1, small),
            3 => (2, small),
            4 => (4, small),
            5 => (4, small.rotate_left(24)),
            6 => (8, small.rotate_left(u32::from(kind / 8) * 2)),
            // A pointer to something nearby, or to itself.
            _ => (8, reads[index.wrapping_add(small as usize) % reads.len()].0),
        };
        overlay.extend((at / width * width..).zip(value.to_le_bytes()).take(width as usize));
    }
    overlay
}

/// Native code ends a walk where Java code returns to it. Elsewhere the thread's last Java frame has to help.
struct NoNativeCode;

impl CodeMap for NoNativeCode {
    fn site(&mut self, _: u64, position: Position) -> Result<Site, Stop> {
        let root = Site { frame: FrameId::marker(Stop::Root), rule: Rule::Root };
        if position == Position::AfterCall { Ok(root) } else { Err(Stop::NoFile) }
    }

    fn may_follow_call(&mut self, _: u64) -> bool {
        false
    }
}

/// Whether the walk comes by the method that all of the workload's threads are in.
fn walk_sample(jvm: &mut Jvm, sample: &Sample, shift: i8, updates: &mut UpdateBuffer) -> bool {
    let (mut registers, mut bytes, mut stack) = (sample.registers, sample.stack.clone(), Stack::default());
    registers[16] = registers[16].wrapping_add_signed(shift.into());
    // The frames are at the start.
    tamper(registers[7], &mut bytes[..512]);
    stack.add(registers[7], &bytes);
    let user = UserState {
        registers: Registers::new(registers),
        stack,
        peeked: sample.peeked,
        ..UserState::default()
    };
    let (shared, mut frames) = (RefCell::new(&mut *updates), Vec::new());
    let mut walker = Walker::new(jvm, &shared, &user, Monotonic::now());
    walk(&user, &mut NoNativeCode, Some(&mut walker), &mut frames);
    drop(walker);

    let mut is_in_workload = false;
    for update in updates.take() {
        let Update::Define(id, Location::Known(frame)) = update else { continue };
        let name = &frame.functions[0].name;
        assert!(name.len() <= 1024, "a name of {} bytes", name.len());
        is_in_workload |= frame.kind == FrameKind::Java && **name == *"Busy.repeat" && frames.contains(&id);
    }
    is_in_workload
}

/// Starts the JVMs, and tries `decode` on each of their samples.
fn target(
    mut decode: impl FnMut(usize, &Frozen, &Sample, i8, &mut UpdateBuffer) -> bool + 'static,
) -> Target {
    let classes = built("javac -nowarn -Xlint:-options --release 8 -d . $W/Busy.java");
    let mut updates = UpdateBuffer::new(SpareIds::default());
    let jvms = RELEASES.map(|release| Frozen::start(release, classes.path(), &mut updates));
    let mut cases = Vec::new();
    for (number, jvm) in jvms.iter().enumerate() {
        for (index, sample) in jvm.samples.iter().enumerate() {
            let mut is_whole = false;
            let reads = reads_of(|| is_whole = decode(number, jvm, sample, 0, &mut updates));
            // The JVM has run on since, and may have thrown the sample's code away.
            cases.extend(is_whole.then_some((number, index, reads)));
        }
        assert!(cases.iter().filter(|case| case.0 == number).count() >= 4, "JDK {}", RELEASES[number]);
    }
    // Their changes are of the kind that does nothing, and are spread over the reads.
    let seed = |case: usize| {
        let changes =
            (0..16).flat_map(|it: usize| [(it * 37 + case) as u8, (it * case) as u8, it as u8, 0, 0, 0xff]);
        [case as u8, 0].into_iter().chain(changes).collect::<Vec<u8>>()
    };
    Target::new((0..cases.len()).map(seed), move |input| {
        let [case, shift, changes @ ..] = input else { return false };
        let (number, index, reads) = &cases[usize::from(*case) % cases.len()];
        let jvm = &jvms[*number];
        OVERLAY.set(overlay(changes.as_chunks().0, reads));
        jvm.guards.release_dropped(&mut updates);
        decode(*number, jvm, &jvm.samples[*index], shift.cast_signed(), &mut updates)
    })
}

/// Blobs, scopes, methods and frames, of a JVM whose tables were sound.
pub fn frames() -> Target {
    let mut attached = BTreeMap::new();
    target(move |number, frozen, sample, shift, updates| {
        let jvm = attached.entry(number).or_insert_with(|| {
            // What is read only once is the other target's.
            let noted = NOTED.take();
            let mut jvm = frozen.attach(updates).unwrap();
            frozen.samples.iter().for_each(|sample| _ = walk_sample(&mut jvm, sample, 0, updates));
            NOTED.set(noted);
            jvm
        });
        jvm.forget_code();
        walk_sample(jvm, sample, shift, updates)
    })
}

/// All from the start: the tables, flags, counters, the interpreter, the stubs, and a thread's name.
pub fn tables() -> Target {
    target(|_, frozen, sample, shift, updates| {
        let Some(mut jvm) = frozen.attach(updates) else { return false };
        let name = jvm.describe_thread(&sample.clues).and_then(|facts| facts.name);
        assert!(name.as_ref().is_none_or(|name| name.len() <= 4096));
        walk_sample(&mut jvm, sample, shift, updates) && name.is_some()
    })
}

#[test]
fn jvm_lets_go_of_code_and_methods_only_once_they_are_long_unused() {
    let classes = built("javac -nowarn -Xlint:-options --release 8 -d . $W/Busy.java");
    let updates = &mut UpdateBuffer::new(SpareIds::default());
    let frozen = Frozen::start(21, classes.path(), updates);
    let mut jvm = frozen.attach(updates).unwrap();
    let mut reads_after = |forget: &dyn Fn(&mut Jvm)| {
        forget(&mut jvm);
        reads_of(|| frozen.samples.iter().for_each(|it| _ = walk_sample(&mut jvm, it, 0, updates))).len()
    };
    let (all, later) = (UnusedFrames(vec![true; 1 << 16]), Monotonic::now() + Duration::from_hours(1));
    // The first walk reads what is never forgotten.
    let [_, afresh] = [(); 2].map(|()| reads_after(&Jvm::forget_code));
    let soon = reads_after(&|jvm| jvm.forget_unused(&all, Monotonic::now()));
    let late = reads_after(&|jvm| (0..2).for_each(|_| jvm.forget_unused(&all, later)));
    assert!(soon < afresh && late == afresh, "{afresh} reads afresh, {soon} soon and {late} late");
}
