//! Reads sections that may be compressed, a little at a time. A few bytes may claim, or yield, terabytes.

use std::io::{self, Read, Write};

use goblin::container::Ctx;
use goblin::elf::compression_header::{CompressionHeader, ELFCOMPRESS_ZLIB};

use crate::budget::Budget;

const ELFCOMPRESS_ZSTD: u32 = 2;
/// The highest compression ratio of each method.
const ZLIB_RATIO: u64 = 1032;
const ZSTD_RATIO: u64 = 1 << 15;
const CHUNK_BYTES: u64 = 512 << 10;

/// The contents of a section.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    /// The uncompressed length, as the header claims it.
    pub length: usize,
    method: Option<u32>,
    stored: &'a [u8],
}

impl<'a> Contents<'a> {
    /// Contents that are not compressed.
    pub fn plain(stored: &'a [u8]) -> Self {
        Self { length: stored.len(), method: None, stored }
    }

    /// The contents of `section`, which begins with a compression header.
    pub(super) fn compressed(section: &'a [u8], context: Ctx) -> Option<Self> {
        let CompressionHeader { ch_type: method, ch_size: length, .. } =
            CompressionHeader::parse(section, 0, context).ok()?;
        Some(Self::claimed(method, length, section.get(CompressionHeader::size(context)..)?))
    }

    /// The contents of `section`, which is a `.zdebug` one.
    pub(super) fn gnu_compressed(section: &'a [u8]) -> Option<Self> {
        let (length, stored) = section.strip_prefix(b"ZLIB")?.split_first_chunk()?;
        Some(Self::claimed(ELFCOMPRESS_ZLIB, u64::from_be_bytes(*length), stored))
    }

    fn claimed(method: u32, length: u64, stored: &'a [u8]) -> Self {
        // Memory is reserved for the claimed length, at the cost of other files. If the claim is cut here,
        // `write_to` fails.
        let ratio = if method == ELFCOMPRESS_ZSTD { ZSTD_RATIO } else { ZLIB_RATIO };
        let length = length.min((stored.len() as u64 + 1).saturating_mul(ratio));
        Self { length: length.min(1 << 48) as usize, method: Some(method), stored }
    }

    /// The most memory that decompressing takes besides the result. A zstd window may hold all of it.
    pub fn working_bytes(&self) -> usize {
        if self.method == Some(ELFCOMPRESS_ZSTD) { self.length } else { 0 }
    }

    /// Writes the uncompressed contents, and fails unless they are as long as claimed. It never writes much
    /// more.
    pub fn write_to(&self, output: &mut impl Write, budget: &Budget) -> io::Result<()> {
        let written = match self.method {
            None => pour(self.stored, output, self.length, budget)?,
            Some(ELFCOMPRESS_ZLIB) => {
                pour(flate2::bufread::ZlibDecoder::new(self.stored), output, self.length, budget)?
            }
            Some(ELFCOMPRESS_ZSTD) => {
                let mut frames = zstd::Decoder::with_buffer(self.stored)?;
                frames.window_log_max(self.length.next_power_of_two().max(8 << 20).ilog2().min(31))?;
                pour(frames, output, self.length, budget)?
            }
            Some(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        if written == self.length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

/// Copies all of `input`, and returns how much that is. It fails if that is more than `limit`.
pub fn pour(
    mut input: impl Read,
    output: &mut impl Write,
    limit: usize,
    budget: &Budget,
) -> io::Result<usize> {
    let mut total = 0;
    loop {
        let wanted = CHUNK_BYTES.min((limit - total) as u64 + 1);
        let copied = io::copy(&mut input.by_ref().take(wanted), output)?;
        total += copied as usize;
        if total > limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if copied < wanted {
            return Ok(total);
        }
        budget.limit_pages();
    }
}
