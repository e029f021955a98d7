//! What `doctor --pid` says about Go's code, and about generated code.

use std::fmt::Display;
use std::time::SystemTime;

use super::report::Report;
use crate::elf::Image;
use crate::model::{Pid, Tid};
use crate::runtime::go::Binary;
use crate::runtime::jit::{MapFile, Table};
use crate::target::proc;
use crate::time::{Monotonic, since_boot};

/// Reports on `image` if Go built it, and says whether it did.
pub fn examine_go(report: &mut Report, path: &impl Display, image: &Image) -> bool {
    let Some(Binary { program, .. }) = Binary::find(image) else {
        if Binary::is_go(image) {
            report.warn(format_args!(
                "{path} has Go's tables in an unknown form, so it counts as native code: build it with Go \
                 1.18 or later, or use a newer profiler-daemon"
            ));
        }
        return false;
    };
    if program.has_inlining {
        report.ok(format_args!(
            "{path} is built by Go {}; rules, names, lines and inlined frames come from its own tables",
            program.releases
        ));
    } else {
        report.warn(format_args!(
            "{path} has Go's inline trees in an unknown place or form, so the time of inlined functions stays \
             with the function that holds them: use a newer profiler-daemon"
        ));
    }
    if program.layout.is_none() {
        report.warn(format_args!(
            "{path} is a library, or has an unknown runtime, so its stacks end where they change between a \
             goroutine and the system stack"
        ));
    }
    true
}

/// Reports on the perf map of a process that has generated code.
pub fn examine_perf_map(report: &mut Report, pid: Pid, thread: Tid) {
    let age = proc::stat(pid, pid.main_thread()).map(|stat| since_boot().saturating_sub(stat.started));
    let path = MapFile::path(thread).unwrap_or_default();
    let path = path.display();
    let mut file = match MapFile::open(thread, 0, SystemTime::now() - age.unwrap_or_default()) {
        Ok(file) => file,
        Err(absence) => {
            return report.warn(format_args!(
                "it has generated code, whose frames read `[generated code]`, since its {path} {absence}: \
                 start Node.js with --perf-basic-prof --interpreted-frames-native-stack, or .NET with \
                 DOTNET_PerfMapEnabled=1"
            ));
        }
    };
    let mut table = Table::new(usize::MAX);
    table.feed(&file.read().map(|slice| slice.bytes).unwrap_or_default(), Monotonic(0));
    if table.bytes() == 0 {
        report.warn(format_args!("its {path} lists no code: each line must read START SIZE NAME"));
    } else {
        report.ok(format_args!("its generated code is named from {path}"));
    }
    if table.lacks_v8_builtins() {
        report.warn("that map lacks V8's built-in functions, so stacks are cut: use --perf-basic-prof");
    }
}
