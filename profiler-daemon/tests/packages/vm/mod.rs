//! What may not be done to the host: sampling all of it, unplugging its CPUs, and setting its clock.
//!
//! A boot is dear under emulation, so each kernel boots once, and the first failure ends its checks.

mod client;
mod daemon_set;
mod guest;
mod kernel;
mod refusals;
mod sampling;
mod unit;

use std::time::Instant;

use self::client::Client;
use self::guest::Guest;
use crate::scratch;
use crate::support::Scratch;

/// The pids of two programs of an ordinary user, which live as long as the guest.
pub struct Targets {
    java: String,
    split: String,
}

/// A folder whose `test` has the binary and the workloads.
fn workloads() -> Scratch {
    let scratch = scratch();
    scratch.sh("mkdir test; cp dist/profiler-daemon test; cd test
                javac --release 8 -d . $W/Hirer.java 2>&1
                for name in chain split; do gcc -O2 -g -fomit-frame-pointer $W/$name.c -o $name; done
                gcc -O2 $W/sampling/datagrams.c -o datagrams
                mkdir private; mv split private; cd private
                objcopy --only-keep-debug split split.debug; objcopy --strip-all --add-gnu-debuglink split.debug split
                chmod -R a+rX ..");
    scratch
}

fn boot(series: &str, scratch: Scratch) -> (Guest, Targets) {
    step("boot", || {
        let mut guest = Guest::boot(series, scratch);
        guest.sh("chown -R 1000:1000 private; chmod -R go= private");
        let java = "/usr/lib/jvm/default-java/bin/java -Xmx32m -XX:+UseSerialGC -XX:TieredStopAtLevel=1";
        let java = guest.sh(&format!("start java {java} -cp . Hirer"));
        let split = guest.sh("start split private/split");
        assert_eq!([guest.sh("ask java go"), guest.sh("ask split 0")], ["done", &split]);
        (guest, Targets { java, split })
    })
}

/// Says that a check has passed, and how long it took.
fn step<T>(name: &str, check: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let value = check();
    let test = std::thread::current();
    eprintln!("{}: {name}: {} s", test.name().unwrap_or_default(), began.elapsed().as_secs());
    value
}

#[test]
fn linux_6_1_and_the_debian_package_under_systemd() {
    let scratch = workloads();
    scratch.sh("cp dist/*_amd64.deb test");
    let (mut guest, targets) = boot("6.1", scratch);
    kernel::check(&mut guest, &targets);
    unit::check(&mut guest, &targets);
    refusals::check(&mut guest);
}

#[test]
fn linux_6_12_and_the_daemon_set_under_containerd() {
    let scratch = workloads();
    step("image", || daemon_set::build_image(&scratch));
    let (mut guest, targets) = boot("6.12", scratch);
    kernel::check(&mut guest, &targets);
    daemon_set::check(&mut guest, &targets);
}
