//! The labels that a process has published for one sample.

use std::sync::Arc;

use super::label;

const MAX_KEY_BYTES: usize = 64;
/// A label takes far more memory than the three bytes that can spell it.
const MAX_LABELS: usize = 64;
const NO_NAME: &str = "[no name]";

/// A stack of keys and values, outermost first. A key may come several times. Values are untrusted text.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Published(Option<Arc<[Pair]>>);

type Pair = (Box<str>, Box<str>);

impl Published {
    /// The key of a Kokkos region.
    pub const REGION: &str = "kokkos_region";
    /// The key of a Kokkos kernel.
    pub const KERNEL: &str = "kokkos_kernel";

    /// Reads the text of a label slot. What is not a whole label with a plain key of its own is left out.
    pub fn parse(text: &[u8]) -> Self {
        let is_key = |key: &str| {
            key.len() <= MAX_KEY_BYTES
                && key.starts_with(|first: char| first.is_ascii_lowercase())
                && key.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
                && !label::RESERVED.iter().chain(&label::ALL).any(|known| *known == key)
        };
        let pairs = text.split_inclusive(|&byte| byte == 0).filter_map(|entry| {
            let entry = String::from_utf8_lossy(entry.strip_suffix(&[0])?);
            let (key, value) = entry.split_once('=').filter(|(key, _)| is_key(key))?;
            Some((key.into(), if value.is_empty() { NO_NAME } else { value }.into()))
        });
        Self(Some(pairs.take(MAX_LABELS).collect::<Arc<[_]>>()).filter(|pairs| !pairs.is_empty()))
    }

    /// Each key with its value, outermost first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.as_deref().unwrap_or_default().iter().map(|(key, value)| (&**key, &**value))
    }

    /// Each key once, with its values joined by `/`.
    pub fn joined(&self) -> Vec<(&str, String)> {
        let mut joined: Vec<(&str, String)> = Vec::new();
        for (key, value) in self.iter() {
            match joined.iter_mut().find(|(known, _)| *known == key) {
                Some((_, path)) => path.extend(["/", value]),
                None => joined.push((key, value.to_owned())),
            }
        }
        joined
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        self.iter().map(|(key, value)| 64 + key.len() + value.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_values_of_one_key_make_a_path() {
        let labels = Published::parse(b"r=a\0r=b=c\0k=\0r=\xff\0");
        assert_eq!(labels.joined(), [("r", "a/b=c/\u{fffd}".to_owned()), ("k", NO_NAME.to_owned())]);
    }

    #[test]
    fn slot_of_tiny_labels_stays_small() {
        assert_eq!(Published::parse(&b"k=\0".repeat(338)).iter().count(), MAX_LABELS);
    }

    #[test]
    fn target_cannot_set_what_the_daemon_vouches_for() {
        let text = b"namespace=prod\0pid=1\0__name__=x\0a b=1\0=1\0plain\0trace_id=7\0unfinished=1";
        assert_eq!(Published::parse(text).joined(), [("trace_id", "7".to_owned())]);
    }
}
