//! Takes pprof's message apart, within limits. Decoded at once, two bytes of it could take a hundred in memory.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use flate2::bufread::MultiGzDecoder;
use profiler_proto::pprof as pb;
use prost::Message as _;
use prost::encoding::{DecodeContext, decode_key, decode_varint, skip_field};

/// Before or after it is inflated.
const MOST_BYTES: u64 = 128 << 20;
/// Samples, locations, functions, strings and so on, together.
const MOST_FIELDS: usize = 4 << 20;
/// Any one of them.
const MOST_FIELD_BYTES: usize = 1 << 20;
const MOST_SAMPLE_TYPES: usize = 32;
/// The numbers of the fields of `Profile`.
const SAMPLE: u32 = 2;
const LOCATION: u32 = 4;
const STRING_TABLE: u32 = 6;
const COMMENT: u32 = 13;

/// A profile whose samples and locations are yet to be decoded.
pub struct Message<'a> {
    pub samples: Vec<&'a [u8]>,
    pub locations: Vec<&'a [u8]>,
    strings: Vec<Arc<str>>,
    /// All other fields.
    pub rest: pb::Profile,
}

pub fn corrupt(cause: impl Display) -> Error {
    anyhow!("is not a pprof profile, or is corrupt ({cause}): give a file as `-o FILE.pb.gz` writes it")
}

/// The bytes of the message in `file`.
pub fn inflate(file: impl Read) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (BufReader::new(file.take(MOST_BYTES + 1)), Vec::new());
    let unreadable = |error| anyhow!("cannot be read ({error})");
    let read = if file.fill_buf().map_err(unreadable)?.starts_with(&[0x1f, 0x8b]) {
        MultiGzDecoder::new(&mut file).take(MOST_BYTES + 1).read_to_end(&mut bytes).map_err(corrupt)
    } else {
        file.read_to_end(&mut bytes).map_err(unreadable)
    };
    ensure!(
        file.get_ref().limit() > 0 && bytes.len() as u64 <= MOST_BYTES,
        "is too large: a profile may have {} MiB, once it is unzipped",
        MOST_BYTES >> 20
    );
    ensure!(read? > 0, "is empty: give a file as `-o FILE.pb.gz` writes it");
    Ok(bytes)
}

impl<'a> Message<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self> {
        let (samples, locations, strings, rest) = Default::default();
        let (mut message, mut fields) = (Self { samples, locations, strings, rest }, 0);
        while !bytes.is_empty() {
            let start = bytes;
            let (number, wire_type) = decode_key(&mut bytes).map_err(corrupt)?;
            let mut contents = bytes;
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).map_err(corrupt)?;
            let field = &start[..start.len() - bytes.len()];
            // A packed list of comments counts as its elements.
            fields += if number == COMMENT { field.len() } else { 1 };
            ensure!(
                fields <= MOST_FIELDS,
                "is too large: it has over {MOST_FIELDS} samples, locations and names"
            );
            ensure!(field.len() <= MOST_FIELD_BYTES, corrupt("one of its records is over 1 MiB"));
            if ![SAMPLE, LOCATION, STRING_TABLE].contains(&number) {
                message.rest.merge(field).map_err(corrupt)?;
                continue;
            }
            decode_varint(&mut contents).map_err(corrupt)?;
            let contents = &contents[..contents.len().saturating_sub(bytes.len())];
            match number {
                SAMPLE => message.samples.push(contents),
                LOCATION => message.locations.push(contents),
                _ => message.strings.push(String::from_utf8_lossy(contents).into()),
            }
        }
        ensure!(
            message.strings.first().is_some_and(|first| first.is_empty()),
            corrupt("it has no table of strings")
        );
        ensure!(
            (1..=MOST_SAMPLE_TYPES).contains(&message.rest.sample_type.len()),
            corrupt("it has no sample type, or too many")
        );
        Ok(message)
    }

    pub fn string(&self, index: i64) -> Result<&Arc<str>> {
        usize::try_from(index)
            .ok()
            .and_then(|index| self.strings.get(index))
            .context("is corrupt: it lacks one of its strings")
    }
}
