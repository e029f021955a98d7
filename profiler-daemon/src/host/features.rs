//! What the BPF programs need of a kernel. Its version does not tell: RHEL 9 says 5.14, and has a later BPF.

use std::{fs, io};

use anyhow::{Result, bail};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};

use super::btf::{self, Btf};
use super::kernel::Version;
use super::privileges;
use super::verifier::{os_error, uninterrupted};

/// The newest helper of each kind that the programs call, and what a kernel without it lacks.
const HELPERS: [(&str, &str); 3] = [
    ("bpf_ringbuf_reserve", "BPF ring buffers"),
    ("bpf_probe_read_user", "tracing by BPF (CONFIG_BPF_EVENTS)"),
    ("bpf_task_pt_regs", "the BPF helper bpf_task_pt_regs"),
];

/// A pod has no securityfs of its own, but sees the node's.
const LOCKDOWN: [&str; 2] = ["/sys/kernel/security/lockdown", "/proc/1/root/sys/kernel/security/lockdown"];

/// Fails, and names it, if the running kernel lacks something. It needs no privileges.
pub fn check(version: Version) -> Result<()> {
    btf::with_kernels(|btf| check_helpers(version, btf))
}

fn check_helpers(version: Version, btf: &Btf<'_>) -> Result<()> {
    // The macro that defines a helper also defines this type. `enum bpf_func_id` would not do, since a backport
    // fills it with placeholders.
    if let Some((_, feature)) = HELPERS.iter().find(|(name, _)| !btf.has_typedef(&format!("btf_{name}"))) {
        bail!("Linux {version} lacks {feature}: use a distribution's Linux 5.15 or later, or RHEL 9's");
    }
    Ok(())
}

/// Fails if the kernel keeps its memory from the BPF programs of this process, which has the capabilities.
pub fn check_access(version: Version) -> Result<()> {
    let helper = BpfHelper::BPF_FUNC_probe_read_kernel;
    match uninterrupted(|| is_helper_supported(ProgramType::RawTracePoint, helper)) {
        Ok(true) => Ok(()),
        Ok(false) => {
            check(version)?;
            let level = LOCKDOWN.iter().find_map(|path| fs::read_to_string(path).ok());
            let cause = if level.is_some_and(|it| it.contains("[confidentiality]")) {
                "kernel lockdown is at `confidentiality`, which"
            } else {
                "kernel lockdown or a security module"
            };
            bail!("{cause} forbids BPF programs to read the kernel's memory: boot with lockdown=integrity")
        }
        Err(error) => {
            match os_error(&error) {
                Some(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    bail!("cannot load BPF programs ({cause}): {}", privileges::CONFINED)
                }
                Some(cause) if cause.raw_os_error() == Some(libc::ENOSYS) => bail!(
                    "there is no bpf system call: allow it in this process's seccomp filter, or use a kernel \
                     built with CONFIG_BPF_SYSCALL"
                ),
                // Loading the real programs will meet this too, and knows the remedies.
                _ => Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_decide_and_the_missing_one_is_named() {
        let real = fs::read("/sys/kernel/btf/vmlinux").unwrap();
        check_helpers(Version(5, 14, 0), &Btf::parse(&real).unwrap()).unwrap();
        for (name, feature) in HELPERS {
            let mut bytes = real.clone();
            let at = memchr::memmem::find(&bytes, format!("\0btf_{name}\0").as_bytes()).unwrap();
            bytes[at + 1] = b'x';
            let error = check_helpers(Version(6, 12, 1), &Btf::parse(&bytes).unwrap()).unwrap_err();
            assert!(error.to_string().starts_with(&format!("Linux 6.12.1 lacks {feature}: use")), "{error}");
        }
    }
}
