//! The framing of a segment: a preface, and then records that each end with an index of their parts.

use std::cell::RefCell;
use std::io::{self, Seek, SeekFrom, Write};

use prost::Message;
use zstd::bulk::Decompressor;

use super::table::corrupt;

/// The version of the format. A release that changes what any earlier byte means raises it.
pub const VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"PROFHIST";
/// The magic, the version, and their checksum.
pub const PREFACE_BYTES: usize = 16;
/// The lengths of a record's parts and of its index, and the checksum of those and the index.
pub const LEAD_BYTES: usize = 12;
/// The most that an index or a part may take, uncompressed.
pub const MAX_PART_BYTES: usize = 128 << 20;

/// What never changes about a segment. Times are nanoseconds of `CLOCK_BOOTTIME`, unless they are dates.
#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// Random.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// The kernel's boot id.
    #[prost(string, tag = "2")]
    pub boot: String,
    /// Greater than that of every earlier segment. It orders boots, whatever their clocks said.
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    /// The date of time 0 by which buckets are aligned, in nanoseconds since 1970.
    #[prost(uint64, tag = "4")]
    pub grid: u64,
    #[prost(uint64, tag = "5")]
    pub from: u64,
    /// When the daemon that recorded its first sample began.
    #[prost(uint64, tag = "6")]
    pub run_start: u64,
    /// The date at which this history began.
    #[prost(uint64, tag = "7")]
    pub began: u64,
    #[prost(uint64, tag = "8")]
    pub period: u64,
    #[prost(uint32, tag = "9")]
    pub level: u32,
    /// Every segment that went into it, directly or not.
    #[prost(fixed64, repeated, tag = "10")]
    pub replaces: Vec<u64>,
    /// Whether its dictionary has no room for the next segment's frames.
    #[prost(bool, tag = "11")]
    pub is_full: bool,
    /// `--history` and `--disk`, for `doctor` and for a daemon that is given neither.
    #[prost(uint64, tag = "12")]
    pub age_limit: u64,
    #[prost(uint64, tag = "13")]
    pub disk_limit: u64,
    /// As in [`Run`](super::Run).
    #[prost(string, tag = "14")]
    pub scope: String,
}

/// The end of a record.
#[derive(Clone, PartialEq, Message)]
pub struct Index {
    /// Only the first record has it.
    #[prost(message, optional, tag = "1")]
    pub header: Option<Header>,
    /// The segment now reaches to this time.
    #[prost(uint64, tag = "2")]
    pub until: u64,
    /// The date of time 0, by the wall clock as it then stood.
    #[prost(uint64, tag = "3")]
    pub anchor: u64,
    /// In the order of their bytes.
    #[prost(message, repeated, tag = "4")]
    pub parts: Vec<Part>,
    #[prost(message, repeated, tag = "5")]
    pub outages: Vec<Outage>,
    #[prost(uint32, repeated, tag = "6")]
    pub cpus_left_out: Vec<u32>,
}

/// A time without samples.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Outage {
    #[prost(uint64, tag = "1")]
    pub from: u64,
    #[prost(uint64, tag = "2")]
    pub until: u64,
    /// A place in [`CAUSES`](super::segment::CAUSES).
    #[prost(uint32, tag = "3")]
    pub cause: u32,
}

/// Values of [`Part::kind`]. A reader skips others.
pub mod kind {
    pub const DICTIONARY: u32 = 1;
    pub const SUMMARY: u32 = 2;
    pub const STACKS: u32 = 3;
}

/// One message, as a zstd frame.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Part {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    /// The block that a summary or stacks belong to, counted from 1. The overview is 0.
    #[prost(uint32, tag = "2")]
    pub block: u32,
    #[prost(uint32, tag = "3")]
    pub length: u32,
    #[prost(uint32, tag = "4")]
    pub raw_length: u32,
    #[prost(fixed32, tag = "5")]
    pub checksum: u32,
    /// All its data lies between these.
    #[prost(uint64, tag = "6")]
    pub from: u64,
    #[prost(uint64, tag = "7")]
    pub until: u64,
    /// The processes and threads of a summary, or the rows of stacks.
    #[prost(uint64, tag = "8")]
    pub rows: u64,
    /// As in [`StacksSize`](super::stacks::StacksSize).
    #[prost(uint64, tag = "9")]
    pub stacks: u64,
    #[prost(uint64, tag = "10")]
    pub frames: u64,
    #[prost(uint64, tag = "11")]
    pub weight: u64,
}

impl Part {
    /// The message in `stored`, which are its bytes.
    pub fn open(&self, stored: &[u8]) -> io::Result<Vec<u8>> {
        if crc32fast::hash(stored) != self.checksum || self.raw_length as usize > MAX_PART_BYTES {
            return Err(corrupt());
        }
        thread_local! {
            /// A log has hundreds of parts, each quicker to decompress than a context is to make.
            static CONTEXT: RefCell<Decompressor<'static>> = RefCell::default();
        }
        CONTEXT.with_borrow_mut(|it| it.decompress(stored, self.raw_length as usize)).map_err(|_| corrupt())
    }
}

pub fn preface(version: u32) -> Vec<u8> {
    let start = [&MAGIC[..], &version.to_le_bytes()].concat();
    [&start[..], &crc32fast::hash(&start).to_le_bytes()].concat()
}

/// The version that a file with this start is of.
pub fn version_in(start: &[u8]) -> Option<u32> {
    let version = u32::from_le_bytes(*start.get(MAGIC.len()..)?.first_chunk()?);
    (start == preface(version)).then_some(version)
}

/// The lengths in the `lead` of a record: of its parts, and of its index.
pub fn lengths_in(lead: &[u8]) -> [u64; 2] {
    [0, 1].map(|place| u32::from_le_bytes(lead.as_chunks().0[place]).into())
}

fn lead(parts: u32, index: &[u8]) -> Vec<u8> {
    let lengths = [parts.to_le_bytes(), (index.len() as u32).to_le_bytes()].concat();
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&lengths);
    checksum.update(index);
    [&lengths[..], &checksum.finalize().to_le_bytes()].concat()
}

impl Index {
    /// The index in `bytes`, of the record that begins with `found`.
    pub fn open(found: &[u8], bytes: &[u8]) -> io::Result<Self> {
        let [parts, _] = lengths_in(found);
        let index =
            Some(bytes).filter(|_| found == lead(parts as u32, bytes)).map(Self::decode).transpose()?;
        index
            .filter(|it| it.parts.iter().map(|part| u64::from(part.length)).sum::<u64>() == parts)
            .ok_or_else(corrupt)
    }
}

/// Writes one record.
pub struct RecordWriter<Sink> {
    sink: Sink,
    lead_at: u64,
    parts: Vec<Part>,
    zstd_level: i32,
}

impl<Sink: Write + Seek> RecordWriter<Sink> {
    /// Begins a record in an empty `sink`, after the preface if it `is_first`.
    pub fn new(mut sink: Sink, is_first: bool, zstd_level: i32) -> io::Result<Self> {
        let start = if is_first { preface(VERSION) } else { Vec::new() };
        sink.write_all(&[&start[..], &[0; LEAD_BYTES]].concat())?;
        Ok(Self { sink, lead_at: start.len() as u64, parts: Vec::new(), zstd_level })
    }

    /// Adds `message` as `part`, unless it is empty.
    pub fn add(&mut self, part: Part, message: &impl Message) -> io::Result<()> {
        self.add_bytes(part, &message.encode_to_vec())
    }

    /// The same for a message that is encoded already.
    pub fn add_bytes(&mut self, part: Part, raw: &[u8]) -> io::Result<()> {
        if raw.len() > MAX_PART_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else if !raw.is_empty() {
            let stored = zstd::bulk::compress(raw, self.zstd_level)?;
            self.sink.write_all(&stored)?;
            let (length, raw_length) = (stored.len() as u32, raw.len() as u32);
            self.parts.push(Part { length, raw_length, checksum: crc32fast::hash(&stored), ..part });
        }
        Ok(())
    }

    /// Ends the record with `index`, which gets the list of parts.
    pub fn finish(mut self, mut index: Index) -> io::Result<(Sink, Index)> {
        index.parts = self.parts;
        let length = index.parts.iter().try_fold(0_u32, |sum, part| sum.checked_add(part.length));
        let bytes = index.encode_to_vec();
        self.sink.write_all(&bytes)?;
        self.sink.seek(SeekFrom::Start(self.lead_at))?;
        self.sink.write_all(&lead(length.ok_or(io::ErrorKind::FileTooLarge)?, &bytes))?;
        Ok((self.sink, index))
    }
}
