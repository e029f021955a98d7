//! `record`: one profile of a command or a process, with no daemon.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::arguments::Record;
use super::output::Output;
use super::progress::Progress;
use super::record_range::{self, Narrowed};
use super::say;
use crate::budget::Budget;
use crate::capture::{Scope, ring_bytes};
use crate::engine::{Engine, Settings, period_of};
use crate::formats::describe_empty;
use crate::host;
use crate::model::{DataSource, Empty, Filter, Profile, ProfileType, Query, Recording};

const TICK: Duration = Duration::from_millis(100);
/// So many of the processes that outlive a command are named.
const MOST_SURVIVORS: usize = 5;

type Signals = SignalsInfo<WithRawSiginfo>;

/// Why a recording ends.
enum End {
    TargetExited,
    TimeIsUp,
    Signal(libc::siginfo_t),
}

pub fn run(arguments: &Record) -> Result<ExitCode> {
    if arguments.pid.is_none() && arguments.command.is_empty() {
        bail!("there is nothing to record: give `-- COMMAND` or `--pid PID`");
    }
    let (kind, state) = (arguments.kind, arguments.state);
    if arguments.hooks.no_hooks && kind.source == DataSource::Probe {
        bail!("--type {} needs the thread hooks: leave --no-hooks out", kind.name);
    }
    if let Some(state) = state.filter(|state| !kind.states().contains(state)) {
        let types = ProfileType::list(|it| it.states().contains(&state), |name| format!("--type {name}"));
        bail!("--state needs {types}: add that, or leave it out");
    }
    let budget = Budget::unbounded();
    let range = match (arguments.range.clone(), arguments.pid) {
        (Some(range), None) => Some(record_range::prepare(range, &budget)?),
        (range, _) => range,
    };
    let output = Output::prepare(arguments.output.as_deref(), arguments.format)?;
    let scope = match arguments.pid {
        Some(pid) => Scope::new(&[pid], &[])?,
        None => Scope::own_children(),
    };
    host::check(arguments.host.allow_unsafe_kernel)?;
    let mut signals =
        Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)))?;
    // Beside a counter, the clock would only slow the target down.
    let frequency = if matches!(kind.source, DataSource::Counter(_)) { 1 } else { arguments.frequency };
    let engine = Engine::start(Settings {
        scope: scope.with_isolated_cpus(arguments.cpus.isolated_cpus),
        frequency,
        ring_bytes: ring_bytes(period_of(frequency), None),
        max_frequency: arguments.frequency,
        hooks: !arguments.hooks.no_hooks,
        labels: Default::default(),
        // The recording holds the samples, so history needs to hold none.
        archive: None,
        budget,
        patience: Duration::from_mins(10),
    })?;
    let filter = Filter { thread: arguments.thread.clone(), ..Filter::default() };
    let query = Query { kind, state, filter, group: arguments.group, range };
    let mut recording = Narrowed::start(&engine, &query, arguments.frequency)?;

    let Some(pid) = arguments.pid else {
        return record_command(arguments, &engine, &mut *recording, &mut signals, &output);
    };
    // Without a handle, the process has ended already.
    if let Ok(target) = handle(pid.0) {
        wait(&target, arguments.seconds, &*recording, &mut signals);
    }
    let profile = recording.take()?;
    output.write(&profile)?;
    Ok(exit_code(arguments, &profile, ExitCode::SUCCESS))
}

/// `status`, unless the range came to nothing, so that the profile is not the one that was asked for.
fn exit_code(arguments: &Record, profile: &Profile, status: ExitCode) -> ExitCode {
    if arguments.range.is_some() && profile.completeness.ranges.is_empty() {
        ExitCode::FAILURE
    } else {
        status
    }
}

fn record_command(
    arguments: &Record,
    engine: &Engine,
    recording: &mut dyn Recording,
    signals: &mut Signals,
    output: &Output,
) -> Result<ExitCode> {
    // A Ctrl-C during start-up came too early to reach the command, which would then run unrecorded.
    if let Some(info) = signals.pending().next() {
        return Ok(ExitCode::from(128 + info.si_signo as u8));
    }
    let command = &arguments.command;
    let mut child = match Command::new(&command[0]).args(&command[1..]).spawn() {
        Ok(child) => child,
        Err(error) => {
            say(format_args!(
                "error: cannot run {:?} ({error}): check its name, PATH and permissions",
                command[0]
            ));
            // As a shell does.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let target = handle(child.id()).context("cannot watch the command")?;
    let end = wait(&target, None, recording, signals);
    let mut profile = recording.take()?;
    match end {
        End::Signal(info) => {
            // A terminal's Ctrl-C has reached the command too. Its hang-up goes to the session's leader alone.
            let is_ctrl_c = info.si_signo == SIGINT && info.si_code == libc::SI_KERNEL;
            if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !is_ctrl_c) {
                let _ = pidfd_send_signal(&target, signal);
            }
        }
        End::TargetExited | End::TimeIsUp => {
            // The final counts of the last threads may still be on their way. This one is exact, but
            // lacks the descendants that nobody waited for.
            let waited_for = final_cpu_time(&child);
            child.wait()?;
            profile.completeness.kernel_cpu = profile.completeness.kernel_cpu.max(waited_for);
            note_survivors(engine, child.id(), &mut profile);
        }
    }
    output.write(&profile)?;
    Ok(exit_code(arguments, &profile, exit_status(&mut child, &target, signals)?))
}

/// A command that daemonizes ends at once, and its profile would pass for that of the daemon.
fn note_survivors(engine: &Engine, command: u32, profile: &mut Profile) {
    let living = engine.living_processes().into_iter().flatten().filter(|process| process.pid.0 != command);
    let survivors: Vec<_> = living.take(MOST_SURVIVORS).map(|process| (process.pid, process.comm)).collect();
    if survivors.is_empty() {
        return;
    }
    let reason = Empty::Daemonized(survivors);
    match &mut profile.completeness.empty {
        Some(empty) => *empty = reason,
        None => say(format_args!("Left out are its {}", describe_empty(&reason))),
    }
}

/// Waits for the command, unless another signal says not to.
fn exit_status(child: &mut Child, target: &OwnedFd, signals: &mut Signals) -> Result<ExitCode> {
    while !has_exited(target, TICK) {
        if let Some(info) = signals.pending().next() {
            say(format_args!("The command, process {}, is still running.", child.id()));
            return Ok(ExitCode::from(128 + info.si_signo as u8));
        }
    }
    let status = child.wait()?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
}

fn wait(target: &OwnedFd, length: Option<Duration>, recording: &dyn Recording, signals: &mut Signals) -> End {
    let (progress, began) = (Progress::new(length), Instant::now());
    loop {
        let left = length.map_or(TICK, |length| length.saturating_sub(began.elapsed()));
        if left.is_zero() {
            return End::TimeIsUp;
        }
        if has_exited(target, left.min(TICK)) {
            return End::TargetExited;
        }
        if let Some(info) = signals.pending().next() {
            return End::Signal(info);
        }
        progress.update(|| recording.samples());
    }
}

fn handle(pid: u32) -> std::io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).ok_or(ErrorKind::NotFound)?;
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

fn has_exited(target: &OwnedFd, timeout: Duration) -> bool {
    poll(&mut [PollFd::new(target, PollFlags::IN)], timeout.try_into().ok().as_ref())
        .is_ok_and(|ready| ready > 0)
}

/// Under `nohup`, the command has to inherit the ignoring, which a handler of ours would undo.
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and a null new action only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        signal == SIGHUP
            && libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The CPU time of `child`, which has ended, and of the descendants that it waited for. The total of all this
/// process's children would include DWARF workers.
fn final_cpu_time(child: &Child) -> Duration {
    // SAFETY: zeroed `siginfo_t` and `rusage` are valid, and are valid for writes.
    let usage = unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        // The C library's wrapper lacks the last argument.
        let options = libc::WEXITED | libc::WNOWAIT;
        libc::syscall(libc::SYS_waitid, libc::P_PID, child.id(), &raw mut info, options, &raw mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
        .sum()
}
