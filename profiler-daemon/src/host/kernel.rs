//! The running kernel's version.

use std::{fmt, fs};

use anyhow::{Context, Result};

/// The upstream release that a kernel is based on.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// The running kernel's version.
    pub fn running() -> Result<Self> {
        let name = rustix::system::uname();
        let release = name.release().to_string_lossy();
        let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
        Self::identify(&release, &name.version().to_string_lossy(), &signature).with_context(|| {
            format!("cannot tell the kernel's version from {release:?}: use Linux 5.15 or later")
        })
    }

    /// Debian and Ubuntu keep the patch level of `uname -r` at 0. Debian has the true one in `uname -v`,
    /// and Ubuntu at the end of `/proc/version_signature`.
    fn identify(release: &str, build: &str, signature: &str) -> Option<Self> {
        let stated = Self::parse(release)?;
        let hints = [build.split_once("Debian ").map(|(_, rest)| rest), signature.split_whitespace().last()];
        let same_series = |hint: &Self| (hint.0, hint.1) == (stated.0, stated.1);
        Some(hints.into_iter().flatten().filter_map(Self::parse).find(same_series).unwrap_or(stated))
    }

    fn parse(text: &str) -> Option<Self> {
        let numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        let mut parts = numbers.split('.').map(|part| part.parse().ok());
        Some(Self(parts.next()??, parts.next()??, parts.next().flatten().unwrap_or(0)))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distributions_that_hide_the_patch_level_are_seen_through() {
        let debian = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)";
        assert_eq!(Version::identify("6.1.0-37-amd64", debian, ""), Some(Version(6, 1, 140)));
        let ubuntu = "Ubuntu 6.2.0-39.40-generic 6.2.16\n";
        assert_eq!(Version::identify("6.2.0-39-generic", "#40-Ubuntu SMP", ubuntu), Some(Version(6, 2, 16)));
        assert_eq!(Version::identify("6.12.8+", "#1 SMP", ""), Some(Version(6, 12, 8)));
        assert_eq!(Version::identify("6.4-rc1", "#1 SMP", ""), Some(Version(6, 4, 0)));
        assert_eq!(Version::identify("linux", "", ""), None);
    }
}
