//! Checks on the bytes of the BPF object.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::arch::Arch;

/// The checked-in object for hosts of `arch`, from the root of the checkout.
pub fn path(arch: Arch) -> String {
    format!("profiler-daemon/bpf/{}.bpf.o", arch.name())
}

/// Fails if `object` holds any of `paths`.
pub fn reject_paths(object: &[u8], paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        let needle = path.as_os_str().as_bytes();
        if let Some(start) = object.windows(needle.len()).position(|window| window == needle) {
            let text = object[start..].iter().take_while(|byte| !byte.is_ascii_control());
            bail!(
                "the BPF object holds a path of this machine, {}: remove the `env!` that put it there, \
                 or remap it in xtask/src/bpf/rustc.sh",
                String::from_utf8_lossy(&text.copied().collect::<Vec<_>>())
            );
        }
    }
    Ok(())
}

/// Fails unless the checked-in object exists and is the one just built.
pub fn require_fresh(path: &str, checked_in: Option<&[u8]>, built: &[u8]) -> Result<()> {
    let fault = match checked_in {
        Some(bytes) if bytes == built => return Ok(()),
        Some(_) => "is not what the sources build",
        None => "is missing",
    };
    bail!("{path} {fault}: run `cargo xtask build-bpf` and commit the result")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(object: &[u8]) -> Result<()> {
        reject_paths(object, &["/src/profiler-ebpf".into(), "/home/ann/.cargo/registry".into()])
    }

    #[test]
    fn leaked_path_is_quoted_up_to_its_end() {
        let error = scan(b"\x7fELF\xffpanic/home/ann/.cargo/registry/aya/lib.rs\0more").unwrap_err();
        assert!(error.to_string().contains(", /home/ann/.cargo/registry/aya/lib.rs: "), "{error}");
    }

    #[test]
    fn path_in_the_last_bytes_is_found() {
        assert!(scan(b"\0/src/profiler-ebpf").is_err());
    }

    #[test]
    fn remapped_paths_pass() {
        scan(b"profiler-ebpf/src/main.rs\0aya-ebpf/src/lib.rs\0").unwrap();
        scan(b"").unwrap();
    }

    #[test]
    fn identical_object_is_fresh() {
        require_fresh("it", Some(b"abc"), b"abc").unwrap();
    }

    #[test]
    fn changed_or_missing_object_gets_the_remedy() {
        for (checked_in, fault) in [(Some(&b"abd"[..]), "is not what"), (None, "is missing")] {
            let message = require_fresh("it", checked_in, b"abc").unwrap_err().to_string();
            assert!(message.starts_with(&format!("it {fault}")), "{message}");
            assert!(message.contains("run `cargo xtask build-bpf`"), "{message}");
        }
    }
}
