//! A volume that no target uses can be unmounted at once, and what ran from it keeps its names.

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Target, eventually};

/// A program or a library with this is too large to be copied to memory.
const PADDING: &str = "echo 'const char padding[20 << 20] = {1};' >padding.c; gcc -c -fPIC padding.c";

/// Runs `script` under a daemon, with `chain` and `one.so` on a volume. They are linked with `objects`.
fn watch(objects: &str, script: &str) -> (Daemon, Target, Scratch) {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "{PADDING}; gcc -O2 $W/chain.c {objects} -o chain; gcc -O2 $W/native/loader.c -o loader
         gcc -O2 -shared -fPIC -DNAME=one $W/native/plugin.c {objects} -o one.so; mkdir volume"
    ));
    let script = format!("mount -t tmpfs none volume; cp chain one.so volume; echo ready; read go\n{script}");
    std::fs::write(scratch.path("script"), script).expect("a script");
    let mut target = Target::start(&scratch, "exec unshare --mount sh -e script");
    target.hear();
    (Daemon::for_pid(target.pid(), &AT_TEST_RATE), target, scratch)
}

const UNMOUNT: &str = "umount volume && echo free || echo busy";

#[test]
fn volume_is_free_the_moment_that_its_program_ends_or_its_library_is_closed() {
    let (daemon, mut target, _scratch) = watch("", &format!("volume/chain 0.3; {UNMOUNT}; read end"));
    assert_eq!(target.ask("go"), "free");
    daemon.folded("").assert_time(&["main", "outer", "inner", "spin"], 0.3);

    let script = format!("exec ./loader load:volume/one.so run close 'sh:{UNMOUNT}; read end'");
    let (daemon, mut target, _scratch) = watch("", &script);
    target.ask("go");
    assert_eq!(target.hear(), "free");
    daemon.folded("").assert_time(&["main", "run", "one", "spin"], 0.2);
}

#[test]
fn large_file_is_open_only_while_it_is_read() {
    let script = format!(
        "volume/chain 0.3; ./chain 60 & exec ./loader load:volume/one.so run close 'sh:echo ready; read go; {UNMOUNT}; read end'"
    );
    let (daemon, mut target, _scratch) = watch("padding.o", &script);
    target.ask("go");
    target.hear();
    // A copy of the program runs on elsewhere.
    eventually("the copy", || (daemon.folded("").count(&["outer", "inner", "spin"]) > 400).then_some(()));
    let stacks = daemon.folded("");
    assert_eq!(target.ask("go"), "free");
    stacks.assert_time(&["main", "run", "one", "spin"], 0.2);
}

#[test]
fn perf_map_keeps_no_volume_busy_and_is_followed_once_it_is_deleted() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $W/jit/jit.c -o jit");
    for (descriptor, ending, reply) in [
        ("/dev/null", UNMOUNT.replace("volume", "/tmp"), "free"),
        ("/tmp/perf-$$.map", "rm /tmp/perf-*; echo gone".into(), "gone"),
    ] {
        let script = format!("mount -t tmpfs none /tmp; exec ./jit 3>>{descriptor}");
        let mut target = Target::start(&scratch, &format!("exec unshare --mount sh -ec '{script}'"));
        let (address, pid) = (target.hear(), target.pid());
        let inside = |script: &str| scratch.sh(&format!("nsenter -m -t {pid} sh -c '{script}'"));
        let daemon = Daemon::for_pid(pid, &AT_TEST_RATE);
        let mut run_as = |name: &str| {
            eventually(name, || {
                target.ask("");
                (daemon.folded("").count(&["main", name]) > 20).then_some(())
            });
        };
        inside(&format!("echo {address} 8 first >>/tmp/perf-{pid}.map"));
        run_as("first");
        assert_eq!(inside(&ending).trim(), reply);
        if reply == "gone" {
            inside(&format!("echo {address} 8 second >>/proc/{pid}/fd/3"));
            run_as("second");
        }
    }
}
