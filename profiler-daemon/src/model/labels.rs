//! What a process belongs to: its node, pod, container, unit, service and version.

use std::sync::Arc;

/// The names of the labels that the daemon finds by itself.
pub mod label {
    /// The host, or the Kubernetes node.
    pub const NODE: &str = "node";
    /// The container's full id.
    pub const CONTAINER_ID: &str = "container_id";
    /// The container's name.
    pub const CONTAINER: &str = "container";
    /// The Kubernetes pod.
    pub const POD: &str = "pod";
    /// The pod's namespace.
    pub const NAMESPACE: &str = "namespace";
    /// The systemd unit.
    pub const UNIT: &str = "unit";
    /// What users call the program. Every process has one.
    pub const SERVICE: &str = "service";
    /// What tells two releases of a service apart.
    pub const VERSION: &str = "version";
    /// All of them.
    pub const ALL: [&str; 8] = [NODE, CONTAINER_ID, CONTAINER, POD, NAMESPACE, UNIT, SERVICE, VERSION];
    /// The keys under which samples have what is not a label of their process. Nobody else may set them.
    pub const RESERVED: [&str; 6] = ["pid", "tid", "comm", "thread", "state", "service_name"];

    /// How much of a build id or an image's digest stands for a version. `docker images` shows as much.
    pub const DIGEST_DIGITS: usize = 12;

    /// Whether `version` is such a stand-in, rather than the name of a release.
    pub fn is_digest(version: &str) -> bool {
        version.len() == DIGEST_DIGITS && version.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Reads `KEY=VALUE`, or says what is expected. A key is one that every back end takes.
    pub fn parse_pair(text: &str) -> Result<(String, String), String> {
        let is_key = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        match text.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some((name, value)) if is_key(name) && !value.is_empty() => {
                Ok((name.to_owned(), value.to_owned()))
            }
            _ => Err("expected KEY=VALUE, with a key of letters, digits and _, such as zone=east".to_owned()),
        }
    }
}

/// Values by name, in the order of their names. A value is never empty, and is a target's untrusted text.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Labels(Arc<[(Arc<str>, Arc<str>)]>);

impl Labels {
    /// The value of the label `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// Of two values for one name the first counts. An empty value is no value.
impl<Name: Into<Arc<str>>, Value: Into<Arc<str>>> FromIterator<(Name, Value)> for Labels {
    fn from_iter<Pairs: IntoIterator<Item = (Name, Value)>>(pairs: Pairs) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        let mut pairs: Vec<(Arc<str>, Arc<str>)> = pairs.filter(|(_, value)| !value.is_empty()).collect();
        pairs.sort_by(|one, other| one.0.cmp(&other.0));
        pairs.dedup_by(|later, first| later.0 == first.0);
        Self(pairs.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_value_that_is_not_empty_counts() {
        let labels = Labels::from_iter([("b", ""), ("b", "1"), ("a", "2"), ("b", "3"), ("c", "")]);
        assert_eq!(labels.iter().collect::<Vec<_>>(), [("a", "2"), ("b", "1")]);
        assert_eq!((labels.get("b"), labels.get("c")), (Some("1"), None));
    }
}
