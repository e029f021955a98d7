//! The rpm, installed by rpm into a copy-on-write view of the guests' root. That has systemd's tools, and no systemd
//! that runs.

use crate::support::Scratch;
use crate::{package, prepared, scratch};

const CONFIG: &str = "root/etc/profiler-daemon/config.toml";
const LINK: &str = "root/etc/systemd/system/multi-user.target.wants/profiler-daemon.service";

/// Runs `script` with that view at `root`, where `$RPM` installs. Its changes last from call to call.
fn in_root(scratch: &Scratch, script: &str) -> String {
    let lower = prepared("PROFILER_TEST_GUEST").join("root");
    // The root's shell is not in rpm's database.
    let script = format!(
        r#"mkdir -p root changes/upper/dev changes/work; touch changes/upper/dev/null
           mount -t overlay -o 'lowerdir={},upperdir=changes/upper,workdir=changes/work' none root
           mount --bind /dev/null root/dev/null
           RPM="rpm --root $PWD/root --dbpath /var/lib/rpm --nodeps"
           {script}"#,
        lower.display()
    );
    std::fs::write(scratch.path("script"), script).expect("a script");
    scratch.sh("unshare --mount sh -e script")
}

#[test]
fn rpm_needs_only_a_shell_and_its_files_are_roots() {
    let (scratch, file) = (scratch(), package("rpm"));
    let query = |format: &str| scratch.sh(&format!("rpm --dbpath $PWD/db -qp --qf '{format}' {file}"));
    let expected = format!("profiler-daemon {} {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    assert_eq!(query("%{NAME} %{VERSION} %{ARCH}"), expected);
    let needs = query(r"[%{REQUIRENAME}\n]");
    assert!(needs.lines().all(|it| it == "/bin/sh" || it.starts_with("rpmlib(")), "{needs}");
    let files = query(r"[%{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME}\n]");
    let is_roots = |line: &str| ["rwxr-xr-x root/root", "rw-r--r-- root/root"].contains(&&line[1..]);
    assert!(files.lines().count() > 10 && files.lines().all(is_roots), "{files}");
}

#[test]
fn rpm_installs_with_its_user_and_enables_nothing() {
    let scratch = scratch();
    let output = in_root(
        &scratch,
        &format!(
            "$RPM --install {}; $RPM --verify profiler-daemon
             grep -q '^profiler-daemon:.*nologin' root/etc/passwd; test ! -L {LINK}
             cmp root/usr/bin/profiler-daemon dist/profiler-daemon
             cmp root/usr/lib/profiler-daemon/libprofiler_kokkos.so dist/libprofiler_kokkos.so
             cmp {CONFIG} deploy/systemd/config.toml
             chroot root profiler-daemon --version",
            package("rpm")
        ),
    );
    assert_eq!(output, format!("profiler-daemon {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn upgrade_keeps_the_config_and_the_unit_and_removal_keeps_history() {
    let (scratch, file) = (scratch(), package("rpm"));
    // An earlier release, with another binary and another default config.
    scratch.sh(&format!(
        r#"mkdir old; cat {file} | rpm2archive - | tar -xzC old
           echo old | tee old/usr/bin/profiler-daemon >old/etc/profiler-daemon/config.toml
           rpmbuild -bb --quiet -D "_topdir $PWD/build" -D "_dbpath $PWD/db" -D 'daemon_version 0.0.1' \
               -D "daemon_root $PWD/old" deploy/rpm/profiler-daemon.spec"#
    ));
    let upgraded = in_root(
        &scratch,
        &format!(
            "$RPM --install build/RPMS/*/*.rpm
             chroot root systemctl enable profiler-daemon; echo 'frequency = 19' >{CONFIG}
             $RPM --upgrade {file}; test -L {LINK}
             cmp root/usr/bin/profiler-daemon dist/profiler-daemon; cmp {CONFIG}.rpmnew deploy/systemd/config.toml
             cat {CONFIG}"
        ),
    );
    assert_eq!(upgraded, "frequency = 19\n");
    let left = in_root(
        &scratch,
        &format!(
            "mkdir root/var/lib/profiler-daemon; echo history >root/var/lib/profiler-daemon/a.seg
             $RPM --erase profiler-daemon; test ! -L {LINK}
             find changes/upper/usr -name '*profiler*'; cat {CONFIG}.rpmsave root/var/lib/profiler-daemon/a.seg"
        ),
    );
    assert_eq!(left, "frequency = 19\nhistory\n");
}
