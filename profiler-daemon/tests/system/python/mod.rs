//! Stacks of real CPython interpreters, started with no flag for the profiler's sake.

mod control_flow;
mod counting;
mod threads;
mod tour;
mod unsupported;

use crate::support::Scratch;

/// A folder with the library that `tour.py` loads.
fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -shared -fPIC $W/python/native.c -o native.so");
    scratch
}
