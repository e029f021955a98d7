//! `record`: one profile of a command or a process, with no daemon.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, pidfd_open};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::account::Account;
use super::arguments::Record;
use super::progress::Progress;
use super::record_command;
use super::record_outputs::Outputs;
use super::record_range::{self, Narrowed};
use crate::api::files::parse_presentation;
use crate::budget::Budget;
use crate::capture::{Scope, ring_bytes};
use crate::engine::{Engine, Settings, period_of};
use crate::host;
use crate::model::{DataSource, Filter, Profile, ProfileType, Query, Recording};

pub const TICK: Duration = Duration::from_millis(100);

pub type Signals = SignalsInfo<WithRawSiginfo>;

/// Why a recording ends.
pub enum End {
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
    let presentation = parse_presentation(arguments.parameters.0.clone())?;
    let detail = presentation.detail();
    if kind.source == DataSource::Probe && (arguments.role.is_some() || detail.roles) {
        bail!("--type {} does not tell roles: leave --role or --group out", kind.name);
    }
    let (account, budget) = (arguments.user.as_deref().map(Account::find).transpose()?, Budget::unbounded());
    let debug_sources = arguments.debug.for_recording(&budget)?;
    let range = match (arguments.range.clone(), arguments.pid) {
        (Some(range), None) => Some(record_range::prepare(range, &debug_sources, &budget)?),
        (range, _) => range,
    };
    let outputs = Outputs::prepare(&arguments.output, arguments.format, presentation, account.as_ref())?;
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
        debug_sources,
        budget,
        patience: Duration::from_mins(10),
    })?;
    let filter = Filter { thread: arguments.thread.clone(), role: arguments.role, ..Filter::default() };
    let query = Query { kind, state, filter, detail, range };
    let mut recording = Narrowed::start(&engine, &query, arguments.frequency)?;

    let Some(pid) = arguments.pid else {
        return record_command::run(
            arguments,
            account.as_ref(),
            &engine,
            &mut *recording,
            &mut signals,
            &outputs,
        );
    };
    // Without a handle, the process has ended already.
    if let Ok(target) = handle(pid.0) {
        wait(&target, arguments.seconds, &*recording, &mut signals);
    }
    let is_as_asked = write(arguments, &outputs, recording.take()?)?;
    Ok(if is_as_asked { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Writes `profile`. False if the range came to nothing, so that it is not the profile that was asked for.
pub fn write(arguments: &Record, outputs: &Outputs, profile: Profile) -> Result<bool> {
    let is_as_asked = arguments.range.is_none() || !profile.completeness.ranges.is_empty();
    outputs.write(profile).map(|()| is_as_asked)
}

pub fn wait(
    target: &OwnedFd,
    length: Option<Duration>,
    recording: &dyn Recording,
    signals: &mut Signals,
) -> End {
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

pub fn handle(pid: u32) -> std::io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).ok_or(ErrorKind::NotFound)?;
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

pub fn has_exited(target: &OwnedFd, timeout: Duration) -> bool {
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
