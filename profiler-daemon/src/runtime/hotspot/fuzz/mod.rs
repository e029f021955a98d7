//! HotSpot's structures, as five real JVMs have them but for a few damaged bytes.
//!
//! A first run notes which memory decoding reads. An input is a sample's number, a shift of its address, and
//! a list of changes to that memory. They are laid over what is read, so the JVM itself stays as it is.

mod frozen;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use profiler_common::runtime::hotspot::peek;

use self::frozen::{Frozen, Sample};
use super::{Jvm, JvmUnwinder};
use crate::fuzz::Target;
use crate::fuzz::samples::built;
use crate::fuzz::tampering::{NOTED, OVERLAY, overlay, reads_of, tamper};
use crate::model::Stop;
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, SpareIds, UnusedFrames, Update, UpdateBuffer};
use crate::unwind::rule::Rule;
use crate::unwind::{CodeMap, Position, Registers, Site, Stack, UserState, walk};

const RELEASES: [u32; 5] = [8, 11, 17, 21, 25];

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
    if !sample.chunk.is_empty() {
        let (address, mut chunk) = (sample.peeked[peek::TAIL], sample.chunk.clone());
        tamper(address, &mut chunk[..1024]);
        stack.add(address, &chunk);
    }
    let user = UserState {
        registers: Registers::new(registers),
        stack,
        peeked: sample.peeked,
        ..UserState::default()
    };
    let (shared, mut frames) = (RefCell::new(&mut *updates), Vec::new());
    let mut unwinder = JvmUnwinder::new(jvm, &shared, &user, Monotonic::now());
    walk(&user, &mut NoNativeCode, Some(&mut unwinder), &mut frames);
    drop(unwinder);

    let mut is_in_workload = false;
    for update in updates.take() {
        let Update::Define(id, Location::Known(frame)) = update else { continue };
        let name = &frame.functions[0].name;
        assert!(name.len() <= 1024, "a name of {} bytes", name.len());
        is_in_workload |= frame.kind.name() == "java" && **name == *"Busy.repeat" && frames.contains(&id);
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
        let has_chunk = cases.iter().any(|case| case.0 == number && !jvm.samples[case.1].chunk.is_empty());
        assert_eq!(has_chunk, RELEASES[number] >= 21, "JDK {}", RELEASES[number]);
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
            for sample in &frozen.samples {
                jvm.describe_thread(&sample.clues);
                walk_sample(&mut jvm, sample, 0, updates);
            }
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
fn jvm_releases_code_and_methods_only_once_they_are_long_unused() {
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
