//! The store's targets for [`crate::fuzz`].

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::index::{self, Index, LEAD_BYTES, PREFACE_BYTES, Part};
use super::rewrite::rewrite;
use super::segment::{Home, Segment};
use super::{Archive, Level, Limits, Snapshot};
use crate::budget::{Budget, Part as Use};
use crate::fuzz::Target;

/// Asks all that can be asked of a history. True if it has samples.
pub type Ask = fn(&Snapshot) -> bool;

fn bytes_of(segment: &Segment) -> Vec<u8> {
    let Home::Memory(pieces) = &segment.home else { panic!("it is on disk") };
    pieces.iter().flat_map(|(_, piece)| piece.iter().copied()).collect()
}

/// Reads `file`, merges it, and reads the result. Returns whether it has samples, if it opens.
fn read(file: &[u8], ask: Ask) -> Option<bool> {
    let open =
        |bytes: &[u8]| Segment::open(Home::Memory(vec![(0, bytes.into())]), bytes.len() as u64).map(Arc::new);
    let (segments, budget) = ([open(file).ok()?], Budget::unbounded());
    let sizes = Archive::new(Limits::in_memory(Duration::MAX, 0), &budget).sizes();
    let merged = rewrite(
        &segments,
        (1, Level::FLOOR),
        sizes,
        Cursor::new(Vec::new()),
        &mut budget.hold(Use::Merging, 0),
    );
    if let Ok(merged) = merged {
        ask(&Snapshot::new(
            &[open(merged.sink.get_ref()).expect("what was written opens")],
            &[],
            Duration::MAX,
        ));
    }
    Some(ask(&Snapshot::new(&segments, &[], Duration::MAX)))
}

/// An input is a file. Its checksums stop mutations at the parts, so this is about the framing.
pub fn files(seeds: &Snapshot, ask: Ask) -> Target {
    Target::new(seeds.segments.iter().map(|it| bytes_of(&it.segment)), move |input| {
        read(input, ask).is_some()
    })
}

/// A file without its compression and its checksums, which no mutation would get past.
#[derive(Clone, PartialEq, Message)]
struct Unpacked {
    #[prost(message, repeated, tag = "1")]
    indexes: Vec<Index>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    parts: Vec<Vec<u8>>,
}

impl Unpacked {
    fn of(file: &[u8]) -> Self {
        let (mut unpacked, mut rest) = (Self::default(), &file[PREFACE_BYTES..]);
        while let Some(lead) = rest.split_off(..LEAD_BYTES) {
            let [mut parts, index] =
                index::lengths_in(lead).map(|length| rest.split_off(..length as usize).unwrap());
            let index = Index::open(lead, index).unwrap();
            let open = |part: &Part| part.open(parts.split_off(..part.length as usize).unwrap()).unwrap();
            unpacked.parts.extend(index.parts.iter().map(open));
            unpacked.indexes.push(index);
        }
        unpacked
    }

    fn pack(self) -> Vec<u8> {
        let (mut file, mut parts) = (Vec::new(), self.parts.into_iter());
        for index in self.indexes {
            let mut record = index::RecordWriter::new(Cursor::new(Vec::new()), file.is_empty(), 1).unwrap();
            index.parts.iter().zip(&mut parts).for_each(|(&part, raw)| record.add_bytes(part, &raw).unwrap());
            file.extend(record.finish(index).unwrap().0.into_inner());
        }
        file
    }
}

/// An input is an [`Unpacked`].
pub fn parts(seeds: &Snapshot, ask: Ask) -> Target {
    let seeds = seeds.segments.iter().map(|it| Unpacked::of(&bytes_of(&it.segment)).encode_to_vec());
    Target::new(seeds, move |input| {
        Unpacked::decode(input).is_ok_and(|it| read(&it.pack(), ask) == Some(true))
    })
}
