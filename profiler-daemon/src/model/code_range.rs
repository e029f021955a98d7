//! A part of a file's code, as a client writes it and as it was understood.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use super::Binary;

const FORMS: &str =
    "expected START/SIZE@PATH, as in 0x580/580@/bin/bash, or SYMBOL@PATH, as in main@/bin/bash";
const MAX_TEXT_BYTES: usize = 8192;

/// Only samples with a frame in this part of a file are wanted.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct CodeRange {
    /// The part.
    pub part: CodePart,
    /// The file, as its processes call it. It is a client's text: it is compared, and never opened.
    pub path: String,
    /// What the part comes to in the files that were found mapped. The engine fills this in. A file in which
    /// it is no code has no offsets.
    pub files: Vec<RangeReading>,
}

/// The ways to name a part of a file.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum CodePart {
    /// By file offsets. It is never empty.
    Offsets(Range<u64>),
    /// All parts of all functions of this name.
    Symbol(String),
}

/// How a range was read in one file.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct RangeReading {
    /// The file, as frames have it.
    pub binary: Arc<Binary>,
    /// The path under which it was found.
    pub path: Arc<str>,
    /// File offsets, in order and disjoint.
    pub offsets: Vec<Range<u64>>,
    /// The first few of the functions that these touch.
    pub functions: Vec<Arc<str>>,
    /// How many they touch in all.
    pub function_count: u64,
    /// Whether the file's own tables were unavailable, so that this tells only of what was sampled.
    pub is_from_samples: bool,
}

impl RangeReading {
    /// The most functions that a reading names.
    pub const MAX_FUNCTIONS: usize = 12;

    /// A reading of the file `binary` at `path` that has nothing yet.
    pub fn empty(binary: Arc<Binary>, path: Arc<str>) -> Self {
        let (offsets, functions) = Default::default();
        Self { binary, path, offsets, functions, function_count: 0, is_from_samples: false }
    }

    /// Counts one more function.
    pub fn add_function(&mut self, name: impl FnOnce() -> Arc<str>) {
        self.function_count += 1;
        if self.functions.len() < Self::MAX_FUNCTIONS {
            self.functions.push(name());
        }
    }

    /// Whether the byte at `offset` is part of it.
    pub fn contains(&self, offset: u64) -> bool {
        let first = self.offsets.partition_point(|it| it.end <= offset);
        self.offsets.get(first).is_some_and(|it| it.contains(&offset))
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.offsets.iter().map(|it| it.end - it.start).fold(0, u64::saturating_add)
    }
}

/// Shows offsets in hex, from the first to the last.
pub struct Offsets<'a>(pub &'a [Range<u64>]);

impl fmt::Display for Offsets<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST: usize = 4;
        for (index, part) in self.0.iter().take(MOST).enumerate() {
            write!(f, "{}{:#x} to {:#x}", if index == 0 { "" } else { ", " }, part.start, part.end - 1)?;
        }
        if self.0.len() > MOST { write!(f, " and {} more parts", self.0.len() - MOST) } else { Ok(()) }
    }
}

impl CodeRange {
    /// Whether it is about the file that is mapped as `path`. A name without a folder stands for any folder.
    pub fn is_about(&self, path: &str) -> bool {
        let wanted = self.path.as_str();
        // Where /bin and /lib are links into /usr, the kernel knows their files only by that way.
        let is_merged = ["/bin/", "/sbin/", "/lib"].iter().any(|start| wanted.starts_with(start));
        path == wanted
            || (is_merged && path.strip_prefix("/usr") == Some(wanted))
            || path.rsplit('/').next() == Some(wanted)
    }

    /// Whether the client may have meant the file at `path`, as with `libz.so.1` for `libz.so.1.3`.
    pub fn resembles(&self, path: &str) -> bool {
        fn stem(path: &str) -> Option<&str> {
            path.rsplit('/').next()?.split(['.', '-', '+', ' ']).next()
        }
        stem(path) == stem(&self.path)
    }
}

/// The syntax of perf's address filters.
impl FromStr for CodeRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("it is longer than {MAX_TEXT_BYTES} bytes: {FORMS}"));
        }
        let text = text.trim();
        let text = match text.split_once(char::is_whitespace) {
            Some((word, rest)) if word.eq_ignore_ascii_case("filter") => rest,
            Some(("start" | "stop" | "tracestop", _)) => {
                return Err("of perf's actions only `filter` is supported: use that, or none".to_owned());
            }
            _ => text,
        };
        // Both sides may have an @ of their own, as in `memcpy@plt` and `/node_modules/@scope`.
        let at =
            text.find("@/").or_else(|| text.find('@')).ok_or_else(|| format!("it has no @PATH: {FORMS}"))?;
        let (part, path) = (text[..at].trim(), text[at + 1..].trim());
        if part.is_empty() || path.is_empty() {
            return Err(format!(
                "it has nothing {} the @: {FORMS}",
                if part.is_empty() { "before" } else { "after" }
            ));
        }
        let is_number = part.starts_with(|first: char| first.is_ascii_digit() || "/-+".contains(first));
        let part =
            if is_number { CodePart::Offsets(offsets(part)?) } else { CodePart::Symbol(part.to_owned()) };
        Ok(Self { part, path: path.to_owned(), files: Vec::new() })
    }
}

fn offsets(text: &str) -> Result<Range<u64>, String> {
    let (start, size) = text.split_once('/').ok_or_else(|| format!("it has no /SIZE: {FORMS}"))?;
    let (start, size) = (number("START", start)?, number("SIZE", size)?);
    if size == 0 {
        return Err("it is empty: SIZE counts bytes from START, and must be at least 1".to_owned());
    }
    Ok(start..start.checked_add(size).ok_or("it ends beyond any file: give a smaller START or SIZE")?)
}

/// A number as C writes it.
fn number(name: &str, text: &str) -> Result<u64, String> {
    let (digits, radix) = match text.trim().as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text.trim()[2..], 16),
        [b'0', ..] => (text.trim(), 8),
        _ => (text.trim(), 10),
    };
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+')).ok_or_else(|| {
        format!(
            "{name} is not a number: each is hex after 0x, octal after a leading 0, and otherwise decimal"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> (CodePart, String) {
        text.parse().map(|range: CodeRange| (range.part, range.path)).expect(text)
    }

    #[test]
    fn each_number_has_its_own_radix() {
        for text in
            ["0x580/580@/bin/bash", "filter 0X580/0x244@/bin/bash", " FILTER  02600 / 01104 @ /bin/bash"]
        {
            assert_eq!(parsed(text), (CodePart::Offsets(0x580..0x7c4), "/bin/bash".into()));
        }
        assert_eq!(Offsets(&[0x580..0x7c4, 0x800..0x801]).to_string(), "0x580 to 0x7c3, 0x800 to 0x800");
    }

    #[test]
    fn symbols_and_paths_keep_their_odd_characters() {
        for (symbol, path) in [
            ("filter", "/a b"),
            ("memcpy@plt", "/x/@y/z"),
            ("net/http.Get", "app"),
            ("operator new", "[vdso]"),
        ] {
            assert_eq!(parsed(&format!("{symbol}@{path}")), (CodePart::Symbol(symbol.into()), path.into()));
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, words) in [
            ("", "no @PATH"),
            ("0x580/580", "no @PATH"),
            ("@/a", "nothing before"),
            ("main@", "nothing after"),
            ("0x580@/a", "no /SIZE"),
            ("58a/4@/a", "START is not"),
            ("-1/4@/a", "START is not"),
            ("0x/4@/a", "START is not"),
            ("4/08@/a", "SIZE is not"),
            ("4/+8@/a", "SIZE is not"),
            ("4/0@/a", "empty"),
            ("0xffffffffffffffff/1@/a", "beyond"),
            ("stop 4/4@/a", "only `filter`"),
        ] {
            let error = text.parse::<CodeRange>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }

    #[test]
    fn each_part_has_its_first_and_last_byte() {
        let binary = Binary::new("/a", "");
        let reading = RangeReading {
            offsets: vec![2..4, 4..5, 7..9],
            ..RangeReading::empty(binary.into(), "/a".into())
        };
        let inside: Vec<u64> = (0..12).filter(|&offset| reading.contains(offset)).collect();
        assert_eq!(inside, [2, 3, 4, 7, 8]);
    }

    #[test]
    fn path_is_compared_as_text() {
        let is_about =
            |wanted: &str, path| format!("f@{wanted}").parse::<CodeRange>().unwrap().is_about(path);
        assert!(["/usr/bin/bash", "/bin/bash", "bash"].iter().all(|it| is_about(it, "/usr/bin/bash")));
        assert!(!["/bash", "ash", "/usr/bin", "bin/bash"].iter().any(|it| is_about(it, "/usr/bin/bash")));
        assert!(!is_about("/local/bash", "/usr/local/bash"));
    }
}
