//! `top`: a live view in the terminal, from services down to the callers of a function.

mod draw;
mod fetch;
mod state;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::fetch::{Question, fetch};
use self::state::State;
use super::arguments::span;
use super::client::{Client, DaemonFlags, for_daemon};
use super::parameter_flags::{FILTERS, ParameterFlags};
use crate::units::parse_instant;

/// How often the present is asked for again.
const REFRESH: Duration = Duration::from_secs(2);
/// How soon an answer or a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    daemon: DaemonFlags,
    /// How much time the tables cover
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = span)]
    since: Duration,
    /// Begin in the past, with the time that ends then: such as 23:49 or -10m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    #[command(flatten)]
    filters: ParameterFlags<FILTERS>,
}

pub fn run(Top { daemon, since, until, filters }: Top) -> Result<ExitCode> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal: use `ssh -t`, or `profiler-daemon query` for a report"
    );
    let (client, params) = (Client::new(&daemon)?, for_daemon(filters.0.with("until", until))?);
    let until = params.get("until").and_then(|text| parse_instant(text, SystemTime::now()).ok());
    let filters = params.retaining(|name, _| name != "until");
    // A wrong address or filter is better said on the user's own screen.
    client.get("series", &filters.clone().with("since", ["1000w"]).with("step", ["1w"]))?;

    let is_ending = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_ending))?;
    }
    let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
    let outcome = show(&mut terminal, State::new(filters, since, until), client, &is_ending);
    // The terminal may be gone, and dropping it would then panic on a message that it cannot write.
    let _ = terminal.show_cursor().and_then(|()| ratatui::try_restore());
    std::mem::forget(terminal);
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Keys never wait for the daemon: another thread asks it, one question at a time.
fn show(
    terminal: &mut DefaultTerminal,
    mut state: State,
    client: Client,
    is_ending: &AtomicBool,
) -> Result<()> {
    let ((ask, questions), (reply, answers)) = (mpsc::channel::<Question>(), mpsc::channel());
    std::thread::spawn(move || questions.into_iter().try_for_each(|it| reply.send(fetch(&client, &it)).ok()));
    // Once the terminal has hung up, crossterm never returns from reading it, whatever the timeout.
    let (typed, events) = mpsc::channel();
    std::thread::spawn(move || while typed.send(event::read()).is_ok() {});
    let (mut asked, mut waiting_since, mut answered_at): (Option<Question>, Option<Instant>, _) =
        (None, None, Instant::now());
    let (mut is_drawn, mut is_late) = (false, false);
    while !is_ending.load(Ordering::Relaxed) && io::stdin().is_terminal() {
        let question = state.question(terminal.size()?.width);
        if let Ok(answer) = answers.try_recv() {
            if asked.as_ref() == Some(&question) {
                state.take_answer(answer);
            } else {
                asked = None;
            }
            (waiting_since, answered_at, is_drawn) = (None, Instant::now(), false);
        }
        let is_stale =
            answered_at.elapsed() >= REFRESH && (question.until.is_none() || state.error.is_some());
        if waiting_since.is_none() && (is_stale || asked.as_ref() != Some(&question)) {
            ask.send(asked.insert(question).clone()).ok().context("cannot ask the daemon")?;
            waiting_since = Some(Instant::now());
        }
        let was_late =
            std::mem::replace(&mut is_late, waiting_since.is_some_and(|since| since.elapsed() > 2 * REFRESH));
        if !std::mem::replace(&mut is_drawn, true) || is_late != was_late {
            terminal.draw(|frame| draw::draw(frame, &mut state, is_late))?;
        }
        if let Ok(event) = events.recv_timeout(TICK) {
            is_drawn = false;
            if let Event::Key(key) = event?
                && key.kind != KeyEventKind::Release
                && state.press(key).is_break()
            {
                break;
            }
        }
    }
    Ok(())
}
