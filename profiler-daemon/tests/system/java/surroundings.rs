//! What makes no difference: containers, deleted files, flags that lock other profilers out, and exit.

use std::io::Read;

use super::{assert_whole, built, tour_command};
use crate::support::{Daemon, Target, eventually};

const CHAIN: [&str; 4] = ["call_stub", "Tour.main", "Tour.plain", "Tour.batch"];

#[test]
fn locked_down_jvm_in_a_container_gives_the_same_stacks() {
    let scratch = built();
    let java = tour_command(
        "java-21 -XX:+DisableAttachMechanism -XX:-UsePerfData -XX:-UseCompressedOops",
        0.4,
        "plain",
    );
    let stacks =
        scratch.record(&format!(r#"unshare -pfm --mount-proc sh -c "mount -o bind,ro /tmp /tmp && {java}""#));
    assert_whole(&stacks, 0.01);
    stacks.assert_time(&CHAIN, 0.4);
}

#[test]
fn older_jvm_whose_library_was_upgraded_keeps_its_names_after_it_ends() {
    let scratch = built();
    // A copy of the JDK made of links, but for the two files by which the launcher finds its library.
    scratch.sh(
        r#"home=$(dirname "$(dirname "$(readlink -f "$(command -v java-17)")")")
        cp -rs "$home" jdk
        for file in bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination "$home/$file" "jdk/$file"; done
        echo "$home/.." > libraries"#,
    );
    let java = tour_command(
        "env LD_LIBRARY_PATH=$PWD/jdk/lib/server:$(cat libraries) jdk/bin/java -XX:+UseSerialGC",
        600.0,
        "plain",
    );
    let mut target = Target::start(&scratch, &format!("exec {java}"));
    let pid = target.pid();
    let maps = || std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    eventually("the workload", || maps().contains("/tour.so").then_some(()));
    scratch.sh("rm jdk/lib/server/libjvm.so && echo upgraded > jdk/lib/server/libjvm.so");
    assert!(maps().contains("libjvm.so (deleted)"));

    let daemon = Daemon::for_pid(pid, &["--frequency", "499"]);
    eventually("Java frames", || (daemon.folded(&format!("pid={pid}")).count(&CHAIN) > 300).then_some(()));
    assert!(daemon.text(&format!("/processes?pid={pid}")).contains(r#""hotspot""#));
    let doctor = scratch.sh(&format!("$PROFILER doctor --pid {pid}"));
    assert!(doctor.contains("HotSpot of JDK 17") && doctor.contains("-XX:+DebugNonSafepoints"), "{doctor}");

    target.0.kill().unwrap();
    target.0.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    let stacks = daemon.folded(&format!("pid={pid}"));
    assert!(stacks.count(&CHAIN) > 300, "{stacks}");
    assert_whole(&stacks, 0.02);
}
