//! The tarball and the Debian package. A guest installs the latter for real.

use std::fs;

use crate::support::{HERTZ, Scratch, Stacks};
use crate::{package, scratch};

/// A folder with the tarball unpacked into `prefix`.
fn unpacked() -> Scratch {
    let scratch = scratch();
    scratch.sh(&format!("mkdir prefix; tar -xf {} -C prefix --strip-components=1", package("tar.gz")));
    scratch
}

#[test]
fn unpacked_tarball_records_a_profile() {
    let scratch = unpacked();
    scratch.sh(&format!(
        "gcc -O2 $W/chain.c -o chain; prefix/bin/profiler-daemon record -F {HERTZ} -o out.folded -- ./chain 0.4"
    ));
    Stacks::parse(&scratch.sh("cat out.folded"))
        .assert_time(&["_start", "main", "outer", "inner", "spin"], 0.4);
}

#[test]
fn each_package_holds_the_architecture_that_it_declares() {
    for (name, debian, machine) in [("x86_64", "amd64", "X86-64"), ("aarch64", "arm64", "AArch64")] {
        let scratch = scratch();
        let declared = scratch.sh(&format!(
            r"mkdir deb rpm tar; dpkg-deb -x dist/*_{debian}.deb deb; tar -xf dist/*-{name}-linux.tar.gz -C tar
              rpm2cpio dist/*.{name}.rpm | cpio --quiet -idD rpm
              dpkg-deb -f dist/*_{debian}.deb Architecture; rpm --dbpath $PWD/db -qp --qf '%{{ARCH}}' dist/*.{name}.rpm"
        ));
        assert_eq!(Vec::from_iter(declared.lines()), [debian, name]);
        let machines = scratch.sh(
            r"find deb rpm tar -type f \( -path '*/bin/*' -o -name '*.so' \) -exec readelf -h {} + | grep Machine:",
        );
        assert!(machines.lines().filter(|it| it.ends_with(machine)).count() == 6, "{machines}");
    }
}

#[test]
fn kokkos_library_needs_no_particular_c_library() {
    let scratch = unpacked();
    scratch.sh("cmp prefix/lib/profiler-daemon/libprofiler_kokkos.so dist/libprofiler_kokkos.so");
    let headers = scratch.sh("objdump -pT dist/libprofiler_kokkos.so");
    assert!(headers.contains("kokkosp_begin_parallel_for"), "{headers}");
    assert!(!["NEEDED", "GLIBC", "kokkosp_provide"].iter().any(|it| headers.contains(it)), "{headers}");
}

#[test]
fn bash_completes_and_man_explains() {
    let scratch = unpacked();
    let script = ". prefix/share/bash-completion/completions/profiler-daemon
        read -a rule < <(complete -p profiler-daemon | grep -o -- '-F [^ ]*')
        COMP_WORDS=(profiler-daemon record --fre) COMP_CWORD=2
        ${rule[1]} profiler-daemon --fre record; echo ${COMPREPLY[@]}";
    fs::write(scratch.path("complete"), script).unwrap();
    assert_eq!(scratch.sh("bash complete"), "--frequency\n");
    for (page, words) in [("profiler-daemon", "doctor"), ("profiler-daemon-serve", "PROFILER_TOKEN_FILE")] {
        let text = scratch.sh(&format!("MANWIDTH=200 man -M prefix/share/man {page}"));
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn debian_package_depends_on_nothing_and_its_files_are_roots() {
    let scratch = scratch();
    scratch.sh(&format!("ln -s {} host.deb", package("deb")));
    let fields = scratch.sh("dpkg-deb --field host.deb Package Version Depends");
    assert_eq!(fields, format!("Package: profiler-daemon\nVersion: {}\n", env!("CARGO_PKG_VERSION")));
    let contents = scratch.sh("dpkg-deb --contents host.deb");
    let is_roots = |line: &str| {
        ["rwxr-xr-x root/root", "rw-r--r-- root/root"].iter().any(|it| line[1..].starts_with(it))
    };
    assert!(contents.lines().all(is_roots), "{contents}");
    scratch.sh("dpkg-deb --extract host.deb root; cmp root/usr/bin/profiler-daemon dist/profiler-daemon
                test -s root/usr/share/zsh/vendor-completions/_profiler-daemon
                test -s root/usr/share/fish/vendor_completions.d/profiler-daemon.fish");
}

#[test]
fn each_setting_in_the_default_config_is_a_key() {
    let scratch = unpacked();
    // The daemon reads the whole file before it finds that this process cannot exist.
    let refusal = scratch.sh(r"sed 's/^#\([a-z]\)/\1/' prefix/share/profiler-daemon/config.toml >all.toml
        grep -q ^listen all.toml
        ! prefix/bin/profiler-daemon --config all.toml --pid 99999999 2>&1");
    assert!(refusal.contains("99999999") && !refusal.contains("all.toml"), "{refusal}");
}
