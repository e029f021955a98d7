//! Asks the daemon for what one screen shows. All text in an [`Answer`] is printable.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::Params;
use crate::cli::client::{Client, Reply};
use crate::model::{label, printable};
use crate::units::{before, parse_instant};

/// The chart covers about this many times the time of the tables.
const CHART_SPANS: u32 = 8;

/// What a screen lists.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Screen {
    Services,
    Processes,
    Functions,
    /// The callers and callees of the function of this name.
    Calls(String),
}

/// All that decides what is asked.
#[derive(Clone, PartialEq)]
pub struct Question {
    pub screen: Screen,
    pub filters: Params,
    pub span: Duration,
    /// None for the present.
    pub until: Option<SystemTime>,
    /// The columns of the chart.
    pub width: u16,
}

/// What choosing a row leads to.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Target {
    Service(String),
    /// None for all that are listed.
    Process(Option<u32>),
    Function(String),
}

/// One line of a table.
pub struct Row {
    pub target: Target,
    /// In a table of calls, whether it is a caller, the function itself or a callee.
    pub relation: &'static str,
    pub name: String,
    /// Seconds of self time, and in all.
    pub own: f64,
    pub total: f64,
}

pub struct Answer {
    pub from: SystemTime,
    pub until: SystemTime,
    pub chart: Chart,
    /// The rows, or why there are none.
    pub table: Result<Table, String>,
}

pub struct Table {
    pub rows: Vec<Row>,
    /// The seconds of CPU time that shares are of, and the seconds of the range that have data.
    pub whole: f64,
    pub seconds: f64,
    /// The time without data, by cause.
    pub missing: Option<String>,
}

/// Cores over time.
pub struct Chart {
    pub from: SystemTime,
    pub step: Duration,
    /// None where there is no data.
    pub cores: Vec<Option<f64>>,
}

#[derive(Deserialize)]
struct Series {
    labels: BTreeMap<String, String>,
    points: Vec<Span>,
}

/// A point, a gap, or all of history.
#[derive(Deserialize)]
struct Span {
    from: String,
    until: String,
    #[serde(default, alias = "seconds")]
    cpu_seconds: f64,
    #[serde(default)]
    gaps: Vec<Span>,
}

#[derive(Deserialize)]
struct Process {
    pid: u32,
    ppid: Option<u32>,
    comm: String,
    program: Option<String>,
    cpu_seconds: f64,
    alive: bool,
}

#[derive(Deserialize)]
struct Functions {
    unfiltered: u64,
    focus: Option<Function>,
    rows: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
}

fn get<T: DeserializeOwned>(client: &Client, route: &str, params: &Params) -> Result<(T, Reply)> {
    let reply = client.get(route, params)?;
    Ok((
        serde_json::from_slice(&reply.body)
            .context("the daemon's reply is not understood: check its version")?,
        reply,
    ))
}

fn unix(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn instant(text: &str) -> SystemTime {
    parse_instant(text, UNIX_EPOCH).unwrap_or(UNIX_EPOCH)
}

fn with_times(filters: &Params, from: SystemTime, until: SystemTime) -> Params {
    filters
        .clone()
        .with("from", [format!("{:.3}", unix(from))])
        .with("until", [format!("{:.3}", unix(until))])
}

/// It is an error only if the daemon does not answer at all.
pub fn fetch(client: &Client, question: &Question) -> Result<Answer> {
    // The present is the daemon's: its clock may differ from ours, and a copy of history ends long ago.
    let (history, _): (Span, _) = get(client, "history", &Params::default())?;
    let now = UNIX_EPOCH + Duration::from_secs(unix(instant(&history.until)).ceil() as u64);
    let until = question.until.map_or(now, |until| until.min(now));
    let from = before(until, question.span);
    let table = table(client, question, &with_times(&question.filters, from, until));
    let chart = chart(client, question, &history, now.min(until + question.span * (CHART_SPANS / 2)))?;
    Ok(Answer {
        from,
        until,
        chart,
        table: table.map_err(|error| printable(&format!("{error:#}")).into_owned()),
    })
}

fn chart(client: &Client, question: &Question, history: &Span, end: SystemTime) -> Result<Chart> {
    let columns = u64::from(question.width.max(1));
    let step = (question.span * CHART_SPANS).as_secs().div_ceil(columns).max(1);
    let first = (unix(end) as u64).div_ceil(step).saturating_sub(columns);
    let start_of = |column: u64| ((first + column) * step) as f64;
    let from = UNIX_EPOCH + Duration::from_secs(first * step);
    let params = with_times(&question.filters, from, end).with("step", [step]);
    // A time that is all missing is refused.
    let series = get::<Vec<Series>>(client, "series", &params).ok().map(|(series, _)| series);
    let points = series.iter().flatten().flat_map(|series| &series.points);
    let cpu: BTreeMap<u64, f64> =
        points.map(|it| (unix(instant(&it.from)).round() as u64 / step, it.cpu_seconds)).collect();
    let bounds = |span: &Span| [&span.from, &span.until].map(|it| unix(instant(it)));
    let (kept, gaps): (_, Vec<_>) = (bounds(history), history.gaps.iter().map(bounds).collect());
    let cores = |column: u64| {
        let overlap =
            |[from, until]: [f64; 2]| (until.min(start_of(column + 1)) - from.max(start_of(column))).max(0.0);
        let with_data = overlap(kept) - gaps.iter().copied().map(overlap).sum::<f64>();
        // A sliver of a step would make a spike of one sample.
        (series.is_some() && with_data > 0.0)
            .then(|| cpu.get(&(first + column)).unwrap_or(&0.0) / with_data.max(0.5))
    };
    Ok(Chart { from, step: Duration::from_secs(step), cores: (0..columns).map(cores).collect() })
}

fn table(client: &Client, question: &Question, params: &Params) -> Result<Table> {
    let sum = |rows: &[Row]| rows.iter().map(|row| row.total).sum::<f64>();
    let row = |target, name: &str, total| Row {
        target,
        relation: "",
        name: printable(name).into(),
        own: total,
        total,
    };
    let view = |view: &str, focus: Option<String>| {
        get::<Functions>(
            client,
            "profile",
            &params.clone().with("format", ["json"]).with("view", [view]).with("focus", focus),
        )
    };
    let function = |relation, Function { name, own, total }| Row {
        relation,
        own: own as f64 / 1e9,
        ..row(Target::Function(name.clone()), &name, total as f64 / 1e9)
    };
    let (rows, whole, reply) = match &question.screen {
        Screen::Services => {
            let (all, reply): (Vec<Series>, _) =
                get(client, "series", &params.clone().with("by", [label::SERVICE]).with("step", ["1w"]))?;
            let service = |series: &Series| {
                let name = series.labels.get(label::SERVICE).map_or("", String::as_str);
                row(
                    Target::Service(name.to_owned()),
                    name,
                    series.points.iter().map(|it| it.cpu_seconds).sum(),
                )
            };
            let rows: Vec<_> = all.iter().map(service).collect();
            let whole = sum(&rows);
            (rows, whole, reply)
        }
        Screen::Processes => {
            let (all, reply): (Vec<Process>, _) = get(client, "processes", params)?;
            let process = |Process { pid, ppid, comm, program, cpu_seconds, alive }: Process| {
                let (ppid, state) =
                    (ppid.map_or("-".to_owned(), |it| it.to_string()), if alive { "" } else { "(ended) " });
                let name = format!("{pid:<8}{ppid:<8}{comm:<16}{state}{}", program.unwrap_or_default());
                row(Target::Process(Some(pid)), &name, cpu_seconds)
            };
            let mut rows: Vec<_> = all.into_iter().map(process).collect();
            let unlisted =
                reply.header("x-profile-unlisted-ns").and_then(|it| it.parse().ok()).unwrap_or(0.0) / 1e9;
            let whole = sum(&rows) + unlisted;
            if rows.len() > 1 {
                rows.insert(0, row(Target::Process(None), &format!("all {} processes", rows.len()), whole));
            }
            (rows, whole, reply)
        }
        Screen::Functions => {
            let (table, reply) = view("functions", None)?;
            (
                table.rows.into_iter().map(|it| function("", it)).collect(),
                table.unfiltered as f64 / 1e9,
                reply,
            )
        }
        Screen::Calls(name) => {
            let focus = || Some(format!("^{}$", regex::escape(name)));
            let ((callers, reply), (callees, _)) = (view("callers", focus())?, view("callees", focus())?);
            let itself = callers.focus.map(|it| function("", Function { name: name.clone(), ..it }));
            let rows = callers.rows.into_iter().rev().map(|it| function("caller", it)).chain(itself);
            (
                rows.chain(callees.rows.into_iter().map(|it| function("callee", it))).collect(),
                callers.unfiltered as f64 / 1e9,
                reply,
            )
        }
    };
    if let Some(reason) = reply.header("x-profile-empty") {
        anyhow::bail!("nothing to show ({reason})");
    }
    let [from, until] =
        ["x-profile-from", "x-profile-until"].map(|it| unix(instant(reply.header(it).unwrap_or_default())));
    let missing = reply.header("x-profile-missing").map(|words| printable(words).into_owned());
    // What is before history lies outside the time that the reply covers.
    let gaps =
        missing.iter().flat_map(|words| words.split(", ")).filter(|part| !part.contains("before history"));
    let lacking: f64 = gaps.filter_map(|part| part.split(' ').next()?.parse::<f64>().ok()).sum();
    Ok(Table { rows, whole, seconds: until - from - lacking, missing })
}
