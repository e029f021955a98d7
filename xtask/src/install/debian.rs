//! Debian's packages of any architecture, unpacked for a guest. The host's apt lends only its list of sources.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::command::Run;
use crate::scratch::Scratch;

/// Unpacks the packages in the working folder into `$1`, with /usr merged as Debian's installer leaves it.
const UNPACK: &str = r#"
    for name in bin lib lib64 sbin; do mkdir -p "$1/usr/$name"; ln -s "usr/$name" "$1/$name"; done
    for deb in *.deb; do
        dpkg-deb --fsys-tarfile "$deb" >files.tar
        tar -xf files.tar -C "$1" --keep-directory-symlink --exclude ./usr/share/doc --exclude ./usr/share/locale
    done"#;

/// An apt that has nothing installed, and so fetches every dependency too.
pub struct Debian {
    arch: Arch,
    /// Its lists and downloads, from its first use on.
    state: Option<Scratch>,
}

impl Debian {
    /// It fetches nothing until something is missing.
    pub fn new(arch: Arch) -> Self {
        Self { arch, state: None }
    }

    /// Puts the newest kernel of Linux `series` and of `flavour`, such as `cloud-amd64`, at `file`, unless that exists.
    pub fn ensure_kernel(&mut self, series: &str, flavour: &str, file: &Path) -> Result<()> {
        if file.exists() {
            return Ok(());
        }
        let pattern = format!(r"^linux-image-{}\..*-{flavour}-unsigned$", series.replace('.', r"\."));
        let found =
            self.apt("apt-cache")?.args(["search", "--names-only", &pattern]).probe().unwrap_or_default();
        let package =
            newest(&found).with_context(|| format!("apt has no {flavour} kernel of Linux {series}"))?;
        eprintln!("xtask: fetching {package}");
        let scratch = Scratch::new(&format!("kernel-{flavour}"))?;
        self.apt("apt-get")?.current_dir(&scratch.0).args(["-qq", "download", package]).run()?;
        let script = r#"dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$1.part"
            mv "$1.part" "$1""#;
        Command::new("sh").current_dir(&scratch.0).args(["-ec", script, "sh"]).arg(file).run()
    }

    /// Unpacks `packages` with their dependencies into `root`, unless it has just those.
    pub fn ensure_root(&mut self, packages: &[&str], root: &Path) -> Result<()> {
        let (stamp, wanted) = (root.with_extension("packages"), packages.join("\n"));
        if fs::read_to_string(&stamp).is_ok_and(|found| found == wanted) {
            return Ok(());
        }
        eprintln!("xtask: fetching the programs of the {} guests", self.arch.name());
        let scratch = Scratch::new(&format!("root-{}", self.arch.name()))?;
        fs::create_dir(scratch.0.join("partial"))?;
        self.apt("apt-get")?
            .args(["-qq", "install", "--yes", "--download-only", "--no-install-recommends", "-o"])
            .arg(format!("Dir::Cache::archives={}", scratch.0.display()))
            .args(packages)
            .run()
            .context("the guests need the packages of Debian 12")?;
        if root.exists() {
            fs::remove_dir_all(root).with_context(|| format!("cannot clear {}", root.display()))?;
        }
        Command::new("sh").current_dir(&scratch.0).args(["-ec", UNPACK, "sh"]).arg(root).run()?;
        Ok(fs::write(stamp, wanted)?)
    }

    fn apt(&mut self, program: &str) -> Result<Command> {
        let arch = self.arch.debian();
        let command = |program: &str, state: &Path| {
            let mut command = Command::new(program);
            let state = state.display();
            for option in [
                format!("APT::Architecture={arch}"),
                format!("APT::Architectures={arch}"),
                format!("Dir::State::Lists={state}/lists"),
                format!("Dir::Cache={state}/cache"),
                "Dir::State::status=/dev/null".into(),
                "Debug::NoLocking=1".into(),
            ] {
                command.arg("-o").arg(option);
            }
            command
        };
        if let Some(state) = &self.state {
            return Ok(command(program, &state.0));
        }
        let state = self.state.insert(Scratch::new(&format!("apt-{arch}"))?);
        for folder in ["lists/partial", "cache/archives/partial"] {
            fs::create_dir_all(state.0.join(folder))?;
        }
        // One dead source fails the update, although the others may well have the packages.
        if let Err(error) = command("apt-get", &state.0).args(["-qq", "update"]).run() {
            eprintln!("xtask: going on although {error:#}");
        }
        Ok(command(program, &state.0))
    }
}

/// The package with the highest numbers in its name, among the lines of `apt-cache search`.
fn newest(found: &str) -> Option<&str> {
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        let found =
            "linux-image-6.1.0-9-cloud-amd64 - Linux 6.1\nlinux-image-6.1.0-47-cloud-amd64 - Linux 6.1\n";
        assert_eq!((newest(found), newest("")), (Some("linux-image-6.1.0-47-cloud-amd64"), None));
    }
}
