//! Stacks of real CRuby interpreters, started with no flag for the profiler's sake.

mod tour;
mod unsupported;

use crate::support::Scratch;

/// Copies the library of the interpreter `ruby` without its symbols. Gives the copy's name, and a command that uses it.
fn with_stripped_library(scratch: &Scratch, ruby: &str) -> (String, String) {
    let name = scratch.sh(&format!(
        "library=$(ldd $(readlink -f $(command -v {ruby})) | awk '/libruby/ {{ print $3 }}')
         objcopy --strip-all $library $(basename $library); basename $library"
    ));
    // Ruby looks for its own files beside the library.
    let files = scratch.sh(&format!("{ruby} -e 'print $LOAD_PATH.join(\":\")'"));
    let name = name.trim().to_owned();
    let command = format!("env LD_PRELOAD=$PWD/{name} RUBYLIB={files} {ruby} --disable-gems");
    (name, command)
}
