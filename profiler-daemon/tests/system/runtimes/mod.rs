//! Go programs, and JIT compilers that write a perf map.

mod go;
mod go_builds;
mod go_stacks;
mod node;
mod perf_map;
mod rounds;

use self::rounds::tour;

/// A script that runs `command` as pid 1, in a `/tmp` of its own that has a copy of `file`.
fn contained(file: &str, command: &str) -> String {
    format!(
        "exec unshare -pfm --mount-proc sh -ec 'mount -t tmpfs none /tmp; cp {file} /tmp; cd /tmp; exec {command}'"
    )
}
