//! `record -- COMMAND`: starts the command, and sees it end.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Signal, pidfd_send_signal};
use signal_hook::consts::SIGINT;

use super::account::Account;
use super::arguments::Record;
use super::record::{End, Signals, TICK, handle, has_exited, wait, write};
use super::record_outputs::Outputs;
use super::say;
use crate::engine::Engine;
use crate::formats::describe_empty;
use crate::model::{Empty, Profile, Recording};
use crate::target::proc;
use crate::time::Monotonic;

/// So many of the processes that outlive a command are named.
const MOST_SURVIVORS: usize = 5;
/// How long a command may take to end, once its time is up.
const GRACE: Duration = Duration::from_secs(10);
/// The starts that an event and `/proc` give for one process are at most this far apart.
const SAME_START: Duration = Duration::from_millis(50);

pub fn run(
    arguments: &Record,
    account: Option<&Account>,
    engine: &Engine,
    recording: &mut dyn Recording,
    signals: &mut Signals,
    outputs: &Outputs,
) -> Result<ExitCode> {
    // A Ctrl-C during start-up came too early to reach the command, which would then run unrecorded.
    if let Some(info) = signals.pending().next() {
        return Ok(ExitCode::from(128 + info.si_signo as u8));
    }
    let command = &arguments.command;
    let mut launcher = Command::new(&command[0]);
    account.inspect(|account| account.apply(&mut launcher));
    if Outputs::has_dash(&arguments.output) {
        launcher.stdout(io::stderr());
    }
    let mut child = match launcher.args(&command[1..]).spawn() {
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
    let end = wait(&target, arguments.seconds, recording, signals);
    let mut profile = recording.take()?;
    match end {
        End::Signal(info) => {
            // A terminal's Ctrl-C has reached the command too. Its hang-up goes to the session's leader alone.
            let is_ctrl_c = info.si_signo == SIGINT && info.si_code == libc::SI_KERNEL;
            if let Some(signal) = Signal::from_named_raw(info.si_signo).filter(|_| !is_ctrl_c) {
                let _ = pidfd_send_signal(&target, signal);
            }
        }
        End::TimeIsUp => terminate(engine, child.id(), &target),
        End::TargetExited => {
            // The final counts of the last threads may still be on their way. This one is exact, but
            // lacks the descendants that nobody waited for.
            let waited_for = final_cpu_time(&child);
            child.wait()?;
            profile.completeness.kernel_cpu = profile.completeness.kernel_cpu.max(waited_for);
            note_survivors(engine, child.id(), &mut profile);
        }
    }
    let is_as_asked = write(arguments, outputs, profile)?;
    let is_stopped = matches!(end, End::TimeIsUp);
    let status = exit_status(&mut child, &target, signals, is_stopped.then(|| Instant::now() + GRACE))?;
    Ok(match () {
        () if !is_as_asked => ExitCode::FAILURE,
        // How it takes our own signal is no verdict on it.
        () if is_stopped => ExitCode::SUCCESS,
        () => status,
    })
}

/// Asks the command and all its descendants to end. A shell passes no signal on to what it is running.
fn terminate(engine: &Engine, command: u32, target: &OwnedFd) {
    let descendants =
        engine.living_processes().into_iter().flatten().filter(|process| process.pid.0 != command);
    let _ = pidfd_send_signal(target, Signal::TERM);
    for process in descendants {
        // Checked while the handle is held, so that the signal cannot reach a later process with that pid.
        let is_same = |_: &OwnedFd| {
            let started = proc::stat(process.pid, process.pid.main_thread())
                .map(|stat| Monotonic::after_boot(stat.started));
            started.is_some_and(|started| started < process.started + SAME_START)
        };
        let _ = handle(process.pid.0).ok().filter(is_same).map(|it| pidfd_send_signal(it, Signal::TERM));
    }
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

/// Waits for the command, unless another signal says not to, or the `deadline` passes.
fn exit_status(
    child: &mut Child,
    target: &OwnedFd,
    signals: &mut Signals,
    deadline: Option<Instant>,
) -> Result<ExitCode> {
    while !has_exited(target, TICK) {
        let signal = signals.pending().next().map(|info| info.si_signo);
        if signal.is_some() || deadline.is_some_and(|deadline| Instant::now() > deadline) {
            say(format_args!("The command, process {}, is still running.", child.id()));
            return Ok(ExitCode::from(signal.map_or(0, |signal| 128 + signal as u8)));
        }
    }
    let status = child.wait()?;
    Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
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
