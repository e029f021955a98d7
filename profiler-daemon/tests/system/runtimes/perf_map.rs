//! A map is followed through all that can happen to it. The tests write it, for a program in a container.

use super::contained;
use crate::growth::meter::Metered;
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Target, eventually};

struct Jit {
    target: Target,
    pid: u32,
    scratch: Scratch,
    /// Of its code, in hexadecimal.
    address: String,
}

impl Jit {
    fn start() -> Self {
        let scratch = Scratch::new();
        scratch.sh("gcc -O2 $W/jit/jit.c -o jit");
        let mut target = Target::start(&scratch, &contained("jit", "./jit"));
        let address = target.hear();
        Self { pid: target.only_child(), target, scratch, address }
    }

    /// Runs `script` in the container's `/tmp`, with `$M` for the map and `$A` for the address.
    fn edit(&self, script: &str) {
        self.scratch
            .sh(&format!("cd -P /proc/{}; M=root/tmp/perf-1.map A={}; {script}", self.pid, self.address));
    }

    /// Has the code run until more of its samples are called `name`.
    fn run_as(&mut self, daemon: &Daemon, name: &str) {
        let count = || daemon.folded("since=10m").count(&["jit", "_start", "main", name]);
        let before = count();
        eventually(name, || {
            self.target.ask("");
            (count() > before + 20).then_some(())
        });
    }

    fn doctor(&self) -> String {
        self.scratch.sh(&format!("$PROFILER doctor --pid {}", self.pid))
    }
}

#[test]
fn names_follow_the_map_and_outlive_the_process() {
    let mut jit = Jit::start();
    let daemon =
        Metered::watch(Daemon::for_pid(jit.pid, &[&AT_TEST_RATE[..], &["--memory", "64MiB"]].concat()));
    let steps = [
        ("true", "[generated code]"),
        ("echo $A 8 first >$M", "first"),
        ("printf \"$A 8 sec\" >>$M", "first"),
        ("echo ond >>$M", "second"),
        ("echo 0x$A 8 rewritten, and longer than all that was there before it >$M", "rewritten*"),
        (": >$M", "[generated code]"),
        ("echo $A 8 replaced >$M.new; mv $M.new $M", "replaced"),
        (
            "(head -c 300000 /dev/urandom; echo; seq -f '%.0f0 8 one of very many' 300000; echo $A 8 last) >>$M",
            "last",
        ),
    ];
    for (script, name) in steps {
        jit.edit(script);
        jit.run_as(&daemon, name);
    }
    assert!(daemon.shed("symbols") > 0.0);
    daemon.assert_peak_below(64);
    assert!(jit.doctor().contains("named from /tmp/perf-1.map"));

    jit.target.run_to_end();
    let stacks = daemon.folded("since=10m");
    assert!(stacks.count(&["main", "first"]) > 40 && stacks.count(&["sec"]) == 0, "{stacks}");
}

#[test]
fn map_that_may_not_be_the_processes_own_is_refused() {
    let mut jit = Jit::start();
    for (script, reason) in [
        ("true", "is missing"),
        ("mkfifo $M", "no regular file"),
        ("echo $A 8 wrong >$M.real; ln -s perf-1.map.real $M", "no regular file"),
        ("ln $M.real $M", "second name"),
        ("echo $A 8 wrong >$M; chown 65534 $M", "another user"),
        ("echo $A 8 wrong >$M; touch -d '1 hour ago' $M", "older than the process"),
    ] {
        jit.edit(&format!("rm -f $M; {script}"));
        let report = jit.doctor();
        assert!(report.contains(reason) && report.contains("--perf-basic-prof"), "{script}:\n{report}");
    }
    let daemon = Daemon::for_pid(jit.pid, &AT_TEST_RATE);
    jit.run_as(&daemon, "[generated code]");
    assert_eq!(daemon.folded("").count(&["wrong"]), 0);
}
