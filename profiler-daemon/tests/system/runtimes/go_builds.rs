//! Go in libraries, and what Go's own tools make of our profiles.

use super::tour;
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Target};

const CALLERS: &str = "runtime.Callers;runtime.callers;runtime.systemstack*;runtime.callers.func1";

/// Builds `library.so` and `host` with `script`, and checks that the stacks on the system stack begin with `start`.
fn check(script: &str, start: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "cp -r $W/go_library source; cd source; unset GOROOT GOFLAGS; export CC=gcc CGO_ENABLED=1; {script}"
    ));
    let mut target = Target::start(&scratch, "exec ./host");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    tour(&mut target, &daemon, &[("runtime.callers.func1", &format!("{start};{CALLERS}"))]);
}

#[test]
fn plugin_of_a_position_independent_program_is_whole_on_both_stacks() {
    check(
        "go build -buildmode=plugin -o ../library.so; go build -buildmode=pie -o ../host ./host",
        "runtime.goexit;runtime.main;main.main;library.Work;library.callers",
    );
}

#[test]
fn c_library_is_whole_from_the_main_of_its_host() {
    check(
        "go build -buildmode=c-shared -o ../library.so; gcc -O2 $W/native/go_host.c -o ../host",
        "_start;...;main;Work;crosscall2;...;main.Work;main.callers",
    );
}

#[test]
fn compiler_takes_our_profile_for_its_optimizations_and_pprof_disassembles_it() {
    let scratch = Scratch::new();
    let go = "unset GOROOT GOFLAGS; GOTOOLCHAIN=go1.27.1 CGO_ENABLED=0 go";
    scratch.sh(&format!(
        "cp $W/go/tour.go .; {go} build -o tour tour.go; gcc -O2 -g $W/chain.c -o chain
        echo | $PROFILER record -o go.pb.gz -- ./tour; $PROFILER record -o c.pb.gz -- ./chain 0.2"
    ));
    // That is what `go build -pgo` runs first. The build itself would compile the whole runtime again.
    let edges = scratch.sh(&format!("{go} tool preprofile -i go.pb.gz"));
    assert!(edges.contains("\nmain.inner\nmain.spin\n1 "), "{edges}");

    for (program, profile, function) in [("tour", "go", r"main\.spin"), ("chain", "c", "spin")] {
        let listing = scratch.sh(&format!("go tool pprof -disasm '{function}' {program} {profile}.pb.gz"));
        let is_hot = |line: &&str| {
            line.trim_start().starts_with(|it: char| it.is_ascii_digit()) && line.contains(": ")
        };
        assert!(listing.contains("ROUTINE") && listing.lines().filter(is_hot).count() > 1, "{listing}");
    }
}
