//! Whether sampling can freeze the kernel.
//!
//! From Linux 5.19, `copy_from_user_nofault` checked a destination in vmalloc memory, such as a BPF ring buffer, by
//! looking it up under a spin lock. A sample that interrupts the holder of that lock then waits for ever.
//! Distributions backport both the check and its fix, so an older version tells nothing, and a trial decides.

mod trial;

use std::io;

use anyhow::{Result, bail};

use super::kernel::Version;
use super::privileges;

const UPGRADE: &str = "install your distribution's latest kernel, or Linux 6.1.36, 6.3.10 or later";

/// Refuses the running kernel unless it is known to be safe, and says how that is known.
pub fn check(version: Version) -> Result<&'static str> {
    decide(version, trial::takes_lock)
}

fn decide(version: Version, takes_lock: impl FnOnce() -> Result<bool>) -> Result<&'static str> {
    if (Version(6, 1, 36)..Version(6, 2, 0)).contains(&version) || version >= Version(6, 3, 10) {
        return Ok("its version has the fix");
    }
    match takes_lock() {
        Ok(false) => Ok("a trial read took no lock"),
        Ok(true) => bail!(
            "Linux {version} can freeze when a sample reads a stack, since its copy_from_user_nofault takes a \
             lock: {UPGRADE}; --allow-unsafe-kernel takes the risk"
        ),
        Err(error) => {
            // The clocks would be refused too, whatever the flag.
            if let Some(remedy) = error.downcast_ref::<io::Error>().and_then(privileges::perf_remedy) {
                bail!("cannot open perf events: {remedy}");
            }
            bail!(
                "cannot tell whether Linux {version} can freeze when a sample reads a stack ({error:#}): \
                 {UPGRADE}, or pass --allow-unsafe-kernel if it has the fix to copy_from_user_nofault"
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn versions_without_the_fix_are_admitted_only_by_the_trial() {
        for (major, minor, patch) in
            [(5, 14, 0), (5, 15, 0), (5, 19, 0), (6, 0, 19), (6, 1, 35), (6, 2, 16), (6, 3, 9)]
        {
            let version = Version(major, minor, patch);
            assert!(decide(version, || Ok(false)).is_ok(), "{version}");
            let unfixed = decide(version, || Ok(true)).unwrap_err().to_string();
            assert!(unfixed.starts_with(&format!("Linux {version} can freeze")), "{unfixed}");
            let unknown = decide(version, || Err(anyhow!("no kprobes"))).unwrap_err().to_string();
            assert!(unknown.starts_with("cannot tell") && unknown.contains("(no kprobes)"), "{unknown}");
            assert!([unfixed, unknown].iter().all(|it| it.contains("--allow-unsafe-kernel")));
        }
    }

    #[test]
    fn versions_with_the_fix_are_not_probed() {
        for version in [Version(6, 1, 36), Version(6, 3, 10), Version(6, 4, 0), Version(7, 0, 0)] {
            assert!(decide(version, || panic!("{version} was probed")).is_ok());
        }
    }
}
