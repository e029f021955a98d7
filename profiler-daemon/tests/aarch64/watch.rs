//! Samples targets with one daemon, since to start one takes an emulated CPU a quarter of a minute.

use std::process::Command;
use std::sync::LazyLock;

use crate::native::expect::{chosen, has, is_whole, with};
use crate::support::{Cgroup, Daemon, PROGRAM, Scratch, Stacks, Target, eventually};

/// A part of a stack has been seen often enough once this many have it.
const ENOUGH: u64 = 20;
const MAX_ROUNDS: u32 = 20;

/// The daemon ends with the guest.
static SHARED: LazyLock<(Daemon, Cgroup)> = LazyLock::new(|| {
    let cgroup = Cgroup::new("watched");
    (serve(&["--cgroup", &cgroup.name]), cgroup)
});

/// Starts a daemon with `flags`. It has one slow CPU in common with its targets, so they give way to it.
pub fn serve(flags: &[&str]) -> Daemon {
    Daemon::start(
        Command::new("nice").args(["-n", "-15", PROGRAM, "serve", "--frequency", "499"]).args(flags),
    )
}

/// Waits for `daemon` to finish with the samples so far. Emulated, it may take longer than a request waits.
pub fn catch_up(daemon: &Daemon) {
    eventually("the daemon", || (daemon.get("/processes").0 != 503).then_some(()));
}

/// A script that is being sampled.
pub struct Watched {
    pub target: Target,
    pub daemon: &'static Daemon,
    _folder: Scratch,
}

impl Watched {
    /// Starts `script` in an empty folder.
    pub fn start(script: &str) -> Self {
        let ((daemon, cgroup), folder) = (&*SHARED, Scratch::new());
        let mut target = Target::start(&folder, &format!("read go; {script}"));
        cgroup.admit_to(&target.pid().to_string(), target.pid());
        target.tell("go");
        Self { target, daemon, _folder: folder }
    }

    /// Runs `script` for each line of input.
    pub fn repeating(script: &str) -> Self {
        Self::start(&format!("while read line; do {{ {script}; }} </dev/null >&2; echo; done"))
    }

    /// Its profile, with these further `parameters`.
    pub fn folded(&self, parameters: &str) -> Stacks {
        catch_up(self.daemon);
        self.daemon.folded(&format!("pid={}&tree=true&{parameters}", self.target.pid()))
    }

    /// All its stacks so far.
    pub fn stacks(&self) -> Stacks {
        self.folded("since=2h")
    }

    /// Sends `line` until, for each pair, enough stacks have the part. All of those without a marker must have the
    /// pattern, and at most the share `marked` may have a marker.
    #[track_caller]
    pub fn assert_true(
        &mut self,
        line: &str,
        marked: f64,
        expected: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Stacks {
        for round in 1.. {
            self.target.ask(line);
            let (stacks, mut is_enough) = (self.stacks(), true);
            for (part, pattern) in expected.iter().map(|(part, pattern)| (part.as_ref(), pattern.as_ref())) {
                let found = with(&stacks, part);
                let is_marked =
                    |stack: &[String]| !is_whole(stack) || stack.iter().any(|it| it.ends_with("left out]"));
                let wrong = chosen(&found, |stack| !is_marked(stack) && !has(stack, pattern));
                assert!(wrong.0.is_empty(), "these have {part}, but not {pattern}:\n{wrong}");
                let cut = chosen(&found, is_marked);
                let (all, lost) = (found.count(&[]), cut.count(&[]));
                let is_settled = all >= ENOUGH && lost as f64 <= marked * all as f64;
                is_enough &= is_settled;
                let may_go_on = round < MAX_ROUNDS && (marked > 0.0 || lost == 0);
                assert!(
                    is_settled || may_go_on,
                    "{lost} of {all} stacks with {part} are cut:\n{cut}\n{stacks}"
                );
            }
            if is_enough {
                return stacks;
            }
        }
        unreachable!()
    }
}

/// The stacks of one run of `script`.
pub fn record(script: &str) -> Stacks {
    let mut watched = Watched::repeating(script);
    watched.target.ask("");
    watched.stacks()
}
