//! Draws the screen. It fits 80 columns, and uses no colour: only bold and reverse, and neither carries a meaning alone.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Sparkline, Wrap};

use super::fetch::{Answer, Row, Screen, Table};
use super::state::State;

const KEYS: &str = "Enter open  Esc back  / search  ←→ time  +- span  n now  ? help  q quit";
const HELP: &str = "\
Enter            Open: a service, a process, a function's callers and callees
Esc, Backspace   Go back up
Up, Down, j, k   Move; PgUp, PgDn, Home and End move further
/                Search for a part of a name; Enter keeps that, Esc drops it
s                Sort functions by self time, or by total time
Left, [          Go back in time
Right, ]         Go forward in time
n                Follow the present again
+, -             Cover more or less time
q, Ctrl-C        Quit

In the chart, ^ marks the time of the table, and ? a time without data.";

/// `is_late` if the daemon has kept a question waiting.
pub fn draw(frame: &mut Frame<'_>, state: &mut State, is_late: bool) {
    let chart_height = if frame.area().height >= 16 { 3 } else { 1 };
    let heights = [1, 1, chart_height, 1]
        .map(Constraint::Length)
        .into_iter()
        .chain([Constraint::Fill(1), Constraint::Length(1)]);
    let [title, status, chart, marks, table, footer] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Line::from(title_of(state, title.width.into())).bold(), title);
    frame.render_widget(Line::from(status_of(state, is_late)), status);
    state.answer.iter().for_each(|answer| draw_chart(frame, answer, [chart, marks]));

    let sentence = |text: String| Paragraph::new(text).wrap(Wrap { trim: false });
    match (state.answer.as_ref().map(|answer| &answer.table), &state.error) {
        _ if state.shows_help => frame.render_widget(Paragraph::new(HELP), table),
        (_, Some(error)) => frame.render_widget(sentence(format!("{error}. Trying again.")), table),
        (Some(Err(reason)), _) => frame.render_widget(sentence(reason.clone()), table),
        (None, _) => frame.render_widget(Line::from("Asking the daemon..."), table),
        (Some(Ok(_)), _) => draw_table(frame, state, table),
    }
    let keys = match &*state.level.search {
        search if state.is_typing => format!("Search: {search}_"),
        "" => KEYS.to_owned(),
        search => format!("Search: {search}  (Enter opens, Esc drops the search)"),
    };
    frame.render_widget(Line::from(keys).style(Style::new().reversed()), footer);
}

/// The way to the present level. If it is too long, its start is left out.
fn title_of(state: &State, width: usize) -> String {
    let levels = state.above.iter().chain([&state.level]).skip(1).map(|level| &*level.title);
    let path = Vec::from_iter(["Services"].into_iter().chain(levels)).join(" > ");
    match path.chars().count().checked_sub(width) {
        Some(excess @ 1..) => ['…'].into_iter().chain(path.chars().skip(excess + 1)).collect(),
        _ => path,
    }
}

/// In local time, and with the day unless that is today.
fn clock(time: SystemTime) -> String {
    let [local, now] = [Timestamp::try_from(time).unwrap_or_default(), Timestamp::now()]
        .map(|it| it.to_zoned_datetime(TimeZone::system()));
    local.strftime(if local.date() == now.date() { "%H:%M:%S" } else { "%b %d %H:%M:%S" }).to_string()
}

fn length(span: Duration) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| span.as_secs() >= *size && span.as_secs().is_multiple_of(*size))
        .unwrap_or((1, "s"));
    format!("{}{unit}", span.as_secs() / size)
}

fn status_of(state: &State, is_late: bool) -> String {
    let mode = if state.until.is_some() { "PAST" } else { "LIVE" };
    let mut parts = vec![format!("{mode} {}", length(state.span))];
    parts.extend(is_late.then(|| "THE DAEMON IS NOT ANSWERING".to_owned()));
    if let Some(answer) = &state.answer {
        parts.push(format!("{} to {}", clock(answer.from), clock(answer.until)));
        if let Ok(table) = &answer.table {
            parts.push(format!("{:.2} cores", cores(table.whole, table)));
            parts.extend(table.missing.iter().map(|causes| format!("missing {causes}")));
        }
    }
    parts.join("  ")
}

fn cores(cpu: f64, table: &Table) -> f64 {
    cpu / table.seconds.max(1e-3)
}

fn draw_chart(frame: &mut Frame<'_>, Answer { from, until, chart, .. }: &Answer, [area, marks]: [Rect; 2]) {
    let (peak, eighths) =
        (chart.cores.iter().flatten().copied().fold(0.0, f64::max), u64::from(area.height) * 8);
    // Any use at all shows.
    let bars =
        chart.cores.iter().map(|cores| cores.map(|it| (it / peak.max(1e-9) * eighths as f64).ceil() as u64));
    frame.render_widget(Sparkline::default().data(bars).max(eighths), area);

    let column =
        |time: SystemTime| time.duration_since(chart.from).unwrap_or_default().div_duration_f64(chart.step);
    let chosen = column(*from) as usize..column(*until).ceil() as usize;
    let mark = |(at, cores): (usize, &Option<f64>)| match cores {
        _ if chosen.contains(&at) => '^',
        None => '?',
        Some(_) => '─',
    };
    let mut line: Vec<char> = chart.cores.iter().enumerate().map(mark).collect();
    let legend: Vec<char> = format!("{}, CPU peak {peak:.2} cores ", clock(chart.from)).chars().collect();
    if legend.len() <= chosen.start.min(line.len()) {
        line[..legend.len()].copy_from_slice(&legend);
    }
    frame.render_widget(Line::from(String::from_iter(line)), marks);
}

fn draw_table(frame: &mut Frame<'_>, state: &mut State, area: Rect) {
    let (rows, page) = (state.rows(), usize::from(area.height).saturating_sub(1).max(1));
    let Some(Ok(table)) = state.answer.as_ref().map(|answer| &answer.table) else { return };
    let (cursor, screen) = (state.cursor(&rows), &state.level.screen);
    // The callees of a function show beside its callers, however many those are.
    let ahead = if matches!(screen, Screen::Calls(_)) { page / 2 } else { 0 };
    let scroll = state
        .scroll
        .max((cursor + ahead + 1).saturating_sub(page))
        .min(cursor)
        .min(rows.len().saturating_sub(page));
    let heading = match screen {
        Screen::Services => "   CPU%  Cores  Service",
        Screen::Processes => "   CPU%  Cores  PID     PPID    Name            Program",
        Screen::Functions if state.is_by_total => "  Self% Total%*  Cores  Function",
        Screen::Functions => " Self%* Total%   Cores  Function",
        Screen::Calls(_) => "  Self% Total%   Cores  Callers, the function, and its callees",
    };
    let line = |(at, row): (usize, &&Row)| {
        let [own, total] = [row.own, row.total].map(|seconds| 100.0 * seconds / table.whole.max(1e-9));
        let figures = match screen {
            Screen::Services | Screen::Processes => format!("{total:6.1} {:6.2}  ", cores(row.total, table)),
            Screen::Functions => format!("{own:6.1} {total:6.1} {:7.2}  ", cores(row.total, table)),
            Screen::Calls(_) => {
                format!("{own:6.1} {total:6.1} {:7.2}  {:8}", cores(row.total, table), row.relation)
            }
        };
        let name = fitted(&row.name, usize::from(area.width).saturating_sub(figures.len() + 1), screen);
        let line = Line::from(format!("{}{figures}{name}", if at == cursor { '>' } else { ' ' }));
        if at == cursor { line.reversed() } else { line }
    };
    let mut lines = vec![Line::from(heading).bold()];
    lines.extend(rows.iter().enumerate().skip(scroll).take(page).map(line));
    lines.extend(rows.is_empty().then(|| Line::from("No name has that in it.")));
    frame.render_widget(Paragraph::new(lines), area);
    (state.page, state.scroll) = (page, scroll);
}

/// A long name loses a part of its middle, since its end has the method or the script.
fn fitted(name: &str, width: usize, screen: &Screen) -> String {
    let (length, start) = (name.chars().count(), if *screen == Screen::Processes { 32 } else { width / 4 });
    if length <= width || width <= start {
        return name.to_owned();
    }
    name.chars().take(start).chain(['…']).chain(name.chars().skip(length + start + 1 - width)).collect()
}
