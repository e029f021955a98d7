//! Lists as tables for a terminal.

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::HashMap;

use super::sparkline::{Axis, IDLE, MISSING};
use super::table::{Kind, render};
use crate::formats::{cpu_list, describe_empty, describe_missing};
use crate::model::{
    Grouping, Labels, Listing, Pid, ProcessSummary, Series, ThreadSummary, Tid, label, printable,
};
use crate::units::format_instant;

/// Stands for what is unknown.
const NOTHING: &str = "-";
/// The time of a process under an earlier name gets a line if it is one part in this many, or more.
const EARLIER_PART: u32 = 10;

/// The first `most` processes.
pub fn processes(listing: &Listing<ProcessSummary>, most: usize) -> String {
    let service = |labels: &Labels| labels.get(label::SERVICE).map_or(NOTHING.into(), name);
    let mut rows = Vec::new();
    for process in listing.rows.iter().take(most) {
        rows.push([
            process.pid.to_string(),
            process.ppid.map_or(NOTHING.into(), |ppid| ppid.to_string()),
            seconds(process.cpu),
            state(process.ended_at.is_none()),
            process.runtime.to_owned(),
            service(&process.labels),
            // As in `ps`.
            process.program.as_deref().map_or_else(|| format!("[{}]", printable(&process.comm)), name),
        ]);
        for part in process.earlier.iter().filter(|it| it.cpu >= process.cpu / EARLIER_PART) {
            let (mut row, comm) = (<[String; 7]>::default(), printable(&part.comm));
            (row[5], row[6]) = (service(&part.labels), format!("{} of that, as {comm}", seconds(part.cpu)));
            rows.push(row);
        }
    }
    let columns = [
        ("PID", Kind::Number),
        ("PPID", Kind::Number),
        ("CPU", Kind::Number),
        ("STATE", Kind::Word),
        ("RUNTIME", Kind::Word),
        ("SERVICE", Kind::Name),
        ("PROGRAM", Kind::Path),
    ];
    let mut text = report(listing, render(columns, rows));
    text.extend(rest(listing.rows.iter().map(|it| it.cpu), most));
    text.extend(listing.unlisted.map(|cpu| {
        format!("Exited processes with {} of CPU are too many to list: ask for less time.\n", seconds(cpu))
    }));
    text
}

/// The `most` threads that were busiest in the range.
pub fn threads(listing: &Listing<ThreadSummary>, most: usize) -> String {
    let mut by_id: HashMap<(Pid, Tid), Vec<&ThreadSummary>> = HashMap::new();
    listing.rows.iter().for_each(|it| by_id.entry((it.pid, it.tid)).or_default().push(it));
    let creator = |thread: &ThreadSummary| {
        let tid = thread.creator.as_ref()?.tid;
        let lived_then = |it: &&&ThreadSummary| {
            it.started_at <= thread.started_at && it.ended_at.is_none_or(|end| end >= thread.started_at)
        };
        let listed = by_id.get(&(thread.pid, tid)).and_then(|same_id| same_id.iter().find(lived_then));
        Some(listed.map_or(tid.to_string(), |it| format!("{tid} {}", printable(&it.name))))
    };
    let mut busiest: Vec<&ThreadSummary> = listing.rows.iter().collect();
    busiest.sort_by_key(|it| Reverse((it.sampled, it.cpu)));
    let row = |thread: &&ThreadSummary| {
        [
            thread.pid.to_string(),
            thread.tid.to_string(),
            seconds(thread.sampled),
            seconds(thread.cpu),
            state(thread.ended_at.is_none()),
            thread.role.name().to_owned(),
            name(&thread.name) + if thread.name_is_cut { "…" } else { "" },
            creator(thread).unwrap_or(NOTHING.into()),
        ]
    };
    let columns = [
        ("PID", Kind::Number),
        ("TID", Kind::Number),
        ("CPU", Kind::Number),
        ("LIFETIME CPU", Kind::Number),
        ("STATE", Kind::Word),
        ("ROLE", Kind::Word),
        ("NAME", Kind::Name),
        ("CREATED BY", Kind::Name),
    ];
    let mut text = report(listing, render(columns, busiest.iter().take(most).map(row).collect()));
    text.extend(rest(busiest.iter().map(|it| it.sampled), most));
    text
}

/// The first `most` series.
pub fn series(listing: &Listing<Series>, grouping: &Grouping, most: usize) -> String {
    let axis = Axis::new(listing.range, &listing.missing, grouping.step);
    let total = |series: &Series| series.points.iter().map(|point| point.cpu).sum::<Duration>();
    let row = |series: &Series| {
        let values: Vec<_> =
            grouping.by.iter().map(|it| series.labels.get(it).map_or(NOTHING.into(), name)).collect();
        [
            if values.is_empty() { "all".to_owned() } else { values.join(", ") },
            seconds(total(series)),
            format!("{:.2}", axis.peak(&series.points)),
            axis.draw(&series.points),
        ]
    };
    let heading = if grouping.by.is_empty() { "SERIES".to_owned() } else { name(&grouping.by.join(", ")) };
    let columns = [
        (&*heading.to_ascii_uppercase(), Kind::Name),
        ("CPU", Kind::Number),
        ("PEAK CORES", Kind::Number),
        ("OVER TIME", Kind::Word),
    ];
    let mut text = report(listing, render(columns, listing.rows.iter().take(most).map(row).collect()));
    text.extend(rest(listing.rows.iter().map(total), most));
    if !listing.rows.is_empty() {
        let unit = axis.unit.as_secs_f64();
        text += &format!(
            "\nA character is {unit} s, and each line has its own scale. {IDLE} is idle, {MISSING} is missing.\n"
        );
    }
    text
}

/// What `listing` covers and lacks, and then its `table` unless it is empty.
fn report<T>(listing: &Listing<T>, table: String) -> String {
    let (from, until) = (format_instant(listing.range.from), format_instant(listing.range.until));
    let mut lines =
        vec![("Range", format!("{from} to {until} ({:.3} s)", listing.range.duration().as_secs_f64()))];
    lines.extend(describe_missing(&listing.missing).map(|causes| ("Missing", causes)));
    if !listing.cpus_left_out.is_empty() {
        lines.push(("CPUs", format!("{} isolated, and not sampled", cpu_list(&listing.cpus_left_out))));
    }
    lines.extend(listing.empty.as_ref().map(|empty| ("Empty", describe_empty(empty))));
    let heading: String = lines.iter().map(|(heading, words)| format!("{heading:9}{words}\n")).collect();
    if listing.rows.is_empty() { heading } else { heading + "\n" + &table }
}

/// The line for the rows beyond the first `most`, given the time of each row.
fn rest(times: impl ExactSizeIterator<Item = Duration>, most: usize) -> Option<String> {
    let all = times.len();
    let cpu = seconds(times.skip(most).reduce(Duration::saturating_add)?);
    Some(format!("{} more, with {cpu} of CPU: add rows={all} for all.\n", all - most))
}

fn name(text: &str) -> String {
    printable(text).into_owned()
}

fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}

fn state(is_alive: bool) -> String {
    if is_alive { "alive" } else { "exited" }.to_owned()
}
