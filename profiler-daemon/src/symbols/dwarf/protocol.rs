//! The messages between the daemon and the worker. The worker reads untrusted files, so its replies are untrusted.

use prost::Message;

/// The most addresses in one request.
pub const MAX_LOOKUPS: usize = 256;
/// The most functions at one address. Real code nests a few dozen deep.
pub const MAX_DEPTH: usize = u8::MAX as usize;
pub const MAX_NAME_BYTES: usize = 16 << 10;
pub const MAX_PATH_BYTES: usize = 4 << 10;
/// The most that the functions at one address may take in a reply.
pub const MAX_FRAME_BYTES: usize = 384 << 10;
/// No address is added to a reply that has this many bytes or functions.
const FULL_BYTES: usize = 120 << 10;
const FULL_FUNCTIONS: usize = 2048;
pub const MAX_MESSAGE_BYTES: usize = 512 << 10;

/// Asks about one file. The first request for a file comes with the descriptors of its copy.
#[derive(Message)]
pub struct Request {
    /// The daemon's number for the file.
    #[prost(uint64, tag = 1)]
    pub file: u64,
    /// If there are none, the file is closed.
    #[prost(message, repeated, tag = 2)]
    pub lookups: Vec<Lookup>,
    /// How many more bytes the worker may allocate.
    #[prost(uint64, tag = 3)]
    pub allowance: u64,
    /// Whether its descriptor is of a file that may have the [`WantedUnit`].
    #[prost(bool, tag = 4)]
    pub is_offer: bool,
    /// Whether no file has that unit.
    #[prost(bool, tag = 5)]
    pub is_refusal: bool,
}

/// The split unit without which the worker cannot describe the first address.
#[derive(Clone, Message, PartialEq)]
pub struct WantedUnit {
    /// The path of its `.dwo` file.
    #[prost(bytes = "vec", tag = 1)]
    pub name: Vec<u8>,
    /// The compiler's working folder.
    #[prost(bytes = "vec", tag = 2)]
    pub folder: Vec<u8>,
    /// Whether the worker has a `.dwp` file already.
    #[prost(bool, tag = 3)]
    pub has_package: bool,
}

/// One address to describe.
#[derive(Clone, Copy, Message)]
pub struct Lookup {
    #[prost(uint64, tag = 1)]
    pub address: u64,
    /// Where the function around it begins, according to the symbol tables.
    #[prost(uint64, optional, tag = 2)]
    pub function_start: Option<u64>,
}

/// One function of a frame, as debug information has it.
#[derive(Clone, Message, PartialEq)]
pub struct DwarfFunction {
    /// Mangled, or empty.
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, optional, tag = 2)]
    pub file: Option<String>,
    #[prost(uint32, tag = 3)]
    pub line: u32,
    /// Where its code begins, unless it is inlined or in several parts.
    #[prost(uint64, optional, tag = 4)]
    pub start: Option<u64>,
    /// The source file at [`Lookup::function_start`], unless it is inlined.
    #[prost(string, optional, tag = 5)]
    pub first_file: Option<String>,
}

/// The answer to a [`Request`].
#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    /// The functions at the first of the addresses, outermost first. The daemon asks again for the rest.
    pub frames: Vec<Vec<DwarfFunction>>,
    /// How many more bytes the parser keeps for the file.
    pub growth: u64,
    /// Why the file is of no use.
    pub error: Option<String>,
    /// Why there are no frames yet.
    pub wanted: Option<WantedUnit>,
}

/// The start of an encoded [`Reply`]. The functions follow one by one, so that they can be counted before they
/// are decoded: as a repeated field, each two bytes could take a hundred.
#[derive(Message)]
struct Header {
    #[prost(bytes = "vec", tag = 1)]
    depths: Vec<u8>,
    #[prost(uint64, tag = 2)]
    growth: u64,
    #[prost(string, optional, tag = 3)]
    error: Option<String>,
    #[prost(message, optional, tag = 4)]
    wanted: Option<WantedUnit>,
}

/// What a reply holds so far.
#[derive(Default)]
pub struct ReplySize {
    bytes: usize,
    functions: usize,
}

impl ReplySize {
    pub fn add(&mut self, frame: &[DwarfFunction]) {
        self.bytes += frame.iter().map(DwarfFunction::bytes).sum::<usize>();
        self.functions += frame.len();
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || self.functions >= FULL_FUNCTIONS
    }
}

impl DwarfFunction {
    /// What it takes in a reply.
    pub fn bytes(&self) -> usize {
        let length = self.encoded_len();
        prost::length_delimiter_len(length) + length
    }

    fn is_within_limits(&self) -> bool {
        self.name.len() <= MAX_NAME_BYTES
            && self.file.iter().chain(&self.first_file).all(|path| path.len() <= MAX_PATH_BYTES)
    }
}

impl Reply {
    pub fn encode(&self) -> Vec<u8> {
        let depths = self.frames.iter().map(|frame| frame.len() as u8).collect();
        let header =
            Header { depths, growth: self.growth, error: self.error.clone(), wanted: self.wanted.clone() };
        let mut bytes = header.encode_length_delimited_to_vec();
        for function in self.frames.iter().flatten() {
            // A vector cannot run out of room.
            let _ = function.encode_length_delimited(&mut bytes);
        }
        bytes
    }

    /// None unless `bytes` are a reply to a request for `lookups` addresses, and keep to every limit.
    pub fn decode(mut bytes: &[u8], lookups: usize) -> Option<Self> {
        let Header { depths, growth, error, wanted } = Header::decode_length_delimited(&mut bytes).ok()?;
        let functions: usize = depths.iter().copied().map(usize::from).sum();
        // Replies without a frame would have the daemon ask for ever.
        let makes_progress = lookups == 0 || !depths.is_empty() || error.is_some() || wanted.is_some();
        if depths.len() > lookups || functions > FULL_FUNCTIONS + MAX_DEPTH || !makes_progress {
            return None;
        }
        let mut next = || {
            DwarfFunction::decode_length_delimited(&mut bytes).ok().filter(DwarfFunction::is_within_limits)
        };
        let frames =
            depths.iter().map(|&depth| (0..depth).map(|_| next()).collect()).collect::<Option<_>>()?;
        bytes.is_empty().then(|| Self { frames, growth, error: error.map(|it| cut(&it, 512)), wanted })
    }
}

/// At most the first `bytes` of `text`.
pub fn cut(text: &str, bytes: usize) -> String {
    text[..text.floor_char_boundary(bytes)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(frames: usize, depth: usize, name_bytes: usize) -> Reply {
        let function = DwarfFunction { name: "f".repeat(name_bytes), line: 7, ..DwarfFunction::default() };
        Reply { frames: vec![vec![function; depth]; frames], growth: 9, ..Reply::default() }
    }

    #[test]
    fn reply_is_refused_unless_it_keeps_to_the_request_and_the_limits() {
        let valid = reply(3, 2, MAX_NAME_BYTES);
        assert_eq!(Reply::decode(&valid.encode(), 3).as_ref(), Some(&valid));
        for (what, bytes, lookups) in [
            ("more frames than addresses", valid.encode(), 2),
            ("no progress", reply(0, 0, 0).encode(), 1),
            ("a long name", reply(1, 1, MAX_NAME_BYTES + 1).encode(), 1),
            ("too many functions", reply(MAX_LOOKUPS, MAX_DEPTH, 0).encode(), MAX_LOOKUPS),
            ("trailing bytes", [valid.encode(), vec![0]].concat(), 3),
        ] {
            assert_eq!(Reply::decode(&bytes, lookups), None, "{what}");
        }
    }
}
