//! What `doctor --pid` says about a JVM's stacks.

use super::report::Report;
use crate::elf::Image;
use crate::model::Tid;
use crate::modules::Locator;
use crate::runtime::hotspot::{Attach, Jvm, is_libjvm};
use crate::target::{LiveMemory, Mapping, proc};
use crate::trace::{FrameGuards, SpareIds, UpdateBuffer};

/// Reports on the JVM among `mappings`, if there is one. True if its generated code gets names.
pub fn examine(report: &mut Report, thread: Tid, mappings: &[Mapping], locator: &Locator) -> bool {
    let Some(mapping) = mappings.iter().find(|mapping| is_libjvm(mapping.original_path())) else {
        return false;
    };
    let Some(image) = locator.open(mapping, None).and_then(Image::new) else { return false };
    let Some(memory) = LiveMemory::open(thread) else { return false };
    let jvm = match Jvm::attach(
        &image,
        mapping,
        (proc::process_of(thread).unwrap_or(crate::model::Pid(0)), std::rc::Rc::new(memory)),
        &FrameGuards::default(),
        &mut UpdateBuffer::new(SpareIds::default()),
    ) {
        Attach::Ready(jvm) => jvm,
        Attach::Starting => {
            report.warn("libjvm.so is loaded, but runs no Java code yet: try again once it does");
            return false;
        }
        Attach::Blank => {
            report.warn("libjvm.so gives native stacks only: its tables are empty, or in an unknown form");
            return false;
        }
        Attach::Lacking(reason) | Attach::Unsupported(reason) => {
            report.warn(format_args!("libjvm.so gives native stacks only: {reason}"));
            return false;
        }
    };
    report.ok(format_args!("it runs the HotSpot of JDK {}, whose Java frames can be read", jvm.release()));
    if !jvm.can_name_threads() {
        report.warn(
            "its threads' layout is unknown, so they get the kernel's names: use a newer profiler-daemon",
        );
    }
    if jvm.has_exact_inlining() {
        report.ok("inlined methods are exact, since it runs with -XX:+DebugNonSafepoints");
    } else {
        report.warn(
            "the time of inlined methods stays with the compiled method that holds them: to tell them apart, \
             start it with \
             -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
        );
    }
    true
}
