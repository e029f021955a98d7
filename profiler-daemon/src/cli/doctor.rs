//! `doctor`: what works on this host or for one process, and how to mend what does not.

use std::collections::HashSet;
use std::fs;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use goblin::elf::program_header::PT_GNU_EH_FRAME;

use super::arguments::Doctor;
use super::output::print;
use super::report::Report;
use super::{doctor_history, doctor_hooks, doctor_names};
use crate::budget::Budget;
use crate::capture::{Capture, Scope, ring_bytes};
use crate::elf::{DebugSources, Image};
use crate::engine::period_of;
use crate::host::hardware::{EVENT_SOURCES, Hardware};
use crate::host::{self, btf, features, freeze, kernel, privileges};
use crate::model::{Pid, comm_text};
use crate::modules::Locator;
use crate::runtime::doctor::{self as runtimes, Findings, Subject};
use crate::symbols::kernel_addresses_are_visible;
use crate::target::{Mapping, proc};

pub fn run(arguments: &Doctor) -> Result<ExitCode> {
    if let Some(pid) = arguments.pid {
        Scope::new(&[pid], &[])?;
    }
    let (mut report, folder) = (Report::default(), arguments.folder.path(false));
    let sources = arguments.debug.for_reader(folder.as_deref(), false, &Budget::unbounded())?;
    examine_host(&mut report, arguments.host.allow_unsafe_kernel);
    if let Some(folder) = folder {
        doctor_history::examine(&mut report, &folder);
    }
    if let Some(pid) = arguments.pid {
        examine_process(&mut report, pid, &sources);
    }
    print(report.text().as_bytes())?;
    Ok(if report.has_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn examine_host(report: &mut Report, allow_unsafe_kernel: bool) {
    report.heading("Host");
    let version = kernel::Version::running().and_then(|it| features::check(it).map(|()| it));
    let version = version.map_err(|error| report.fail(format_args!("{error:#}"))).ok();
    if let Some(version) = version {
        report.ok(format_args!("Linux {version} is supported"));
        report.check(btf::kernel_offsets().map(|_| "the kernel describes its structures in BTF"));
    }
    report.check(host::check_proc().map(|()| "/proc shows this pid namespace"));
    examine_privileges(report);
    if let Some(version) = version.filter(|_| !report.has_failed()) {
        examine_safety(report, version, allow_unsafe_kernel);
    }
    if !report.has_failed() {
        // This process starts no child, so the trial samples nobody.
        let period = period_of(97);
        let trial = Capture::start(&Scope::own_children(), period, ring_bytes(period, None), false);
        let unwatched =
            trial.as_ref().ok().and_then(|it| Some(format!("{:#}", it.unwatched_mappings.as_ref()?)));
        report.check(trial.map(|_| "the BPF programs load, and the clocks run"));
        if let Some(reason) = unwatched {
            report.warn(format_args!(
                "short processes cost more, since {reason}: use Linux 6.14 or later, or allow fexit programs"
            ));
        }
    }
    if kernel_addresses_are_visible() {
        report.ok("kernel frames get names");
    } else {
        report.warn("kernel frames get no names: grant CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1");
    }
    let limit = fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap_or_default();
    if let Some(limit) = limit.trim().parse::<u32>().ok().filter(|&limit| limit < 10_000) {
        report.warn(format_args!(
            "the kernel throttles rates above {limit} Hz: raise kernel.perf_event_max_sample_rate"
        ));
    }
    examine_hardware(report, &Hardware::read(EVENT_SOURCES.as_ref()));
}

fn examine_privileges(report: &mut Report) {
    if let Err(error) = privileges::check_user_namespace() {
        return report.fail(error);
    }
    for privilege in &privileges::ALL {
        let (name, purpose) = (privilege.name, privilege.purpose);
        let missing = format!("{name} is missing, so the daemon cannot {purpose}: run as root, or grant it");
        match (privilege.is_held(), privilege.required) {
            (true, _) => report.ok(format_args!("{name}, to {purpose}")),
            (false, true) => report.fail(missing),
            (false, false) => report.warn(missing),
        }
    }
}

/// What can be told only with the privileges.
fn examine_safety(report: &mut Report, version: kernel::Version, allow_unsafe_kernel: bool) {
    if let Err(error) = features::check_access(version) {
        return report.fail(error);
    }
    if allow_unsafe_kernel {
        return report.note("--allow-unsafe-kernel skips the check that sampling cannot freeze the kernel");
    }
    report.check(freeze::check(version).map(|proof| format!("sampling cannot freeze the kernel: {proof}")));
}

fn examine_hardware(report: &mut Report, hardware: &Hardware) {
    let counters = if hardware.has_counters { "has" } else { "has no" };
    report.note(format_args!("the host {counters} hardware counters; the profiler's clocks need none"));
    match hardware.trace_ranges {
        Some(ranges) => report.note(format_args!(
            "the host has Intel PT, with {ranges} address ranges; the profiler does not use it"
        )),
        None => {
            report.note("the host has no Intel PT, and so no address ranges for it; `range` needs neither")
        }
    }
}

fn examine_process(report: &mut Report, pid: Pid, sources: &DebugSources) {
    let stat = proc::stat(pid, pid.main_thread());
    report.heading(format_args!(
        "Process {pid} ({})",
        stat.as_ref().map_or("?".into(), |it| comm_text(&it.comm))
    ));
    if stat.is_some_and(|stat| stat.kernel_thread) {
        return report.ok("it is a kernel thread, so it has kernel frames only");
    }
    let mut views = proc::threads(pid).into_iter().map(|tid| (tid, proc::executable_mappings(tid)));
    let Some((thread, mappings)) = views.find(|(_, mappings)| !mappings.is_empty()) else {
        return report.fail("its mappings cannot be read: it has ended, or the daemon needs CAP_SYS_PTRACE");
    };
    let locator = Locator::new(Some(thread), None);
    let budget = &Budget::unbounded();
    let (subject, mut seen) = (Subject { pid, thread, mappings: &mappings, budget }, HashSet::new());
    for mapping in mappings.iter().filter(|mapping| mapping.is_file() && seen.insert(mapping.inode)) {
        let path = mapping.path.display();
        match locator.open(mapping, None).map(|file| Image::new(file, budget)) {
            None => report.warn(format_args!(
                "{path} cannot be opened, so it gets no names: check the capabilities above"
            )),
            Some(None) => report.warn(format_args!("{path} is not a valid ELF file, so it gets no names")),
            Some(Some(mut image)) => {
                image.find_debug_files(mapping.original_path(), sources, move || locator.roots());
                examine_file(report, &subject, mapping, &Arc::new(image));
            }
        }
    }
    let mut findings = Findings::default();
    runtimes::examine_process(&subject, &mut findings);
    report.extend(findings);
    doctor_hooks::examine(report, thread, &mappings, budget);
}

fn examine_file(report: &mut Report, subject: &Subject<'_>, mapping: &Mapping, image: &Arc<Image>) {
    let (path, mut findings) = (mapping.path.display(), Findings::default());
    if let Some(code) = image.layout.foreign_code() {
        return report.warn(format_args!("{path} is {code}, whose stacks are not unwound"));
    }
    let has_own_tables = runtimes::examine_file(subject, image, mapping, &mut findings);
    report.extend(findings);
    if has_own_tables {
        return;
    }
    let has = |name: &str| {
        std::iter::once(&**image).chain(image.debug.as_deref()).any(|file| file.section(name).is_some())
    };
    let unwinding =
        if image.layout.segment(PT_GNU_EH_FRAME).is_some() || has(".eh_frame") || has(".debug_frame") {
            "CFI"
        } else {
            "its instructions"
        };
    match doctor_names::examine(image) {
        Ok(names) => report.ok(format_args!("{path} unwinds by {unwinding}; {names}")),
        Err(lack) => report.warn(format_args!("{path} unwinds by {unwinding}; {lack}")),
    }
}
