//! A profile with its samples compressed, to be kept.

use std::io;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use prost::encoding::{decode_varint, encode_varint};

use crate::model::{Frame, Function, Profile, Published, Sample, Task, ThreadDetail};

/// What an allocation takes beyond its contents, with its counts.
const OVERHEAD: usize = 32;
/// A task with its names, or a thread's detail.
const TASK_BYTES: usize = size_of::<Task>() + size_of::<ThreadDetail>() + 4 * OVERHEAD;

pub(super) struct Packed {
    /// It has no samples.
    pub profile: Profile,
    owners: Vec<(Arc<Task>, Published)>,
    /// For each sample, as varints: its owner, count and weight, how many frames it shares with the one before, how many
    /// follow, and those.
    samples: Vec<u8>,
    /// The memory that it takes, roughly, and that its samples take once they are unpacked.
    pub bytes: usize,
    pub unpacked_bytes: usize,
}

impl Packed {
    pub fn new(profile: &Profile) -> io::Result<Self> {
        let mut sorted: Vec<&Sample> = profile.samples.iter().collect();
        sorted.sort_unstable_by_key(|sample| &sample.stack);
        let (mut numbers, mut owners, mut plain, mut previous) =
            (HashMap::new(), Vec::new(), Vec::new(), &[][..]);
        for Sample { task, stack, count, weight, published } in sorted {
            let owner = *numbers.entry((Arc::as_ptr(task), published)).or_insert_with(|| {
                owners.push((Arc::clone(task), published.clone()));
                owners.len() as u64 - 1
            });
            let shared =
                stack.iter().zip(std::mem::replace(&mut previous, stack)).take_while(|(a, b)| a == b).count();
            let head = [owner, *count, *weight, shared as u64, (stack.len() - shared) as u64];
            head.into_iter()
                .chain(stack[shared..].iter().map(|&it| it.into()))
                .for_each(|it| encode_varint(it, &mut plain));
        }
        let mut samples = zstd::bulk::compress(&plain, 1)?;
        samples.shrink_to_fit();
        let unpacked_bytes =
            profile.samples.iter().map(|it| size_of::<Sample>() + OVERHEAD + size_of_val(&it.stack[..]));
        let owner_bytes: usize = owners.iter().map(|(_, published)| TASK_BYTES + published.bytes()).sum();
        Ok(Self {
            bytes: size_of::<Self>() + samples.len() + owner_bytes + frame_bytes(profile),
            unpacked_bytes: plain.len() + unpacked_bytes.sum::<usize>(),
            profile: Profile {
                frames: profile.frames.clone(),
                completeness: profile.completeness.clone(),
                threads: profile.threads.clone(),
                samples: Vec::new(),
                ..*profile
            },
            owners,
            samples,
        })
    }

    pub fn unpack(&self) -> io::Result<Profile> {
        let (plain, mut profile) = (zstd::decode_all(&self.samples[..])?, self.profile.clone());
        let mut rest = &plain[..];
        while !rest.is_empty() {
            let mut next = || decode_varint(&mut rest);
            let (owner, count, weight, shared, added) =
                (next()?, next()?, next()?, next()? as usize, next()? as usize);
            let mut stack = Vec::with_capacity(shared + added);
            stack.extend(profile.samples.last().map_or(&[][..], |previous| &previous.stack[..shared]));
            for _ in 0..added {
                stack.push(next()? as u32);
            }
            let (task, published) = self.owners[owner as usize].clone();
            profile.samples.push(Sample { task, stack, count, weight, published });
        }
        Ok(profile)
    }
}

/// Frames share their functions, and functions their names. The daemon's tables may drop both before this does.
fn frame_bytes(profile: &Profile) -> usize {
    let (mut seen, mut bytes) = (HashSet::new(), 0);
    let of_creators = profile.threads.iter().filter_map(|thread| thread.creation.as_deref());
    for frame in profile.frames.iter().chain(of_creators.flatten()) {
        let mut count =
            |address: *const (), size: usize| bytes += if seen.insert(address) { size + OVERHEAD } else { 0 };
        count(Arc::as_ptr(frame).cast(), size_of::<Frame>());
        count(frame.functions.as_ptr().cast(), size_of_val(&*frame.functions));
        for text in frame.functions.iter().flat_map(|Function { name, file, .. }| file.iter().chain([name])) {
            count(text.as_ptr().cast(), text.len());
        }
    }
    bytes
}
