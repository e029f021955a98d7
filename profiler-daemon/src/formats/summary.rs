//! The words in which every format says what a profile covers and how complete it is.

use std::time::Duration;

use super::{describe_empty, describe_missing};
use crate::analysis::Side;
use crate::model::{
    Completeness, Lived, Offsets, Profile, ProfileType, RangeReading, ThreadState, Throttled, TimeRange,
    Unit, printable,
};
use crate::units::format_instant;

pub(super) const LIVED: &str = "Lived";
pub(super) const UNKNOWN_LIFE: &str = "unknown, since a filter has left processes out";
/// Parts of the range: a shorter life is worth a reader's notice, and a longer one makes no difference to a comparison.
const NOTEWORTHY_LIFE: f64 = 0.9;
const WHOLE_LIFE: f64 = 0.999;

/// The time that a profile covers.
pub(super) fn range(range: TimeRange) -> String {
    let seconds = range.duration().as_secs_f64();
    format!("{} to {} ({seconds:.3} s)", format_instant(range.from), format_instant(range.until))
}

/// The sampling period and rate, if there are such.
pub(super) fn period(profile: &Profile) -> Option<String> {
    let seconds = profile.period as f64 / 1e9;
    (profile.kind.unit == Unit::Nanoseconds && profile.period > 1)
        .then(|| format!("{:.3} ms ({:.0} Hz)", seconds * 1e3, seconds.recip()))
}

/// Headings and their figures.
pub(super) fn completeness(profile: &Profile) -> Vec<(String, String)> {
    with_comments(profile, profile.total())
}

/// The same for one side of a comparison of profiles of `kind`.
pub(super) fn of_side(kind: &'static ProfileType, side: &Side) -> Vec<(String, String)> {
    let profile = Profile { completeness: side.completeness.clone(), ..Profile::empty(kind, side.range, 1) };
    with_comments(&profile, side.total.weight)
}

fn with_comments(profile: &Profile, total: u64) -> Vec<(String, String)> {
    let comments = profile.completeness.comments.iter().flatten().cloned();
    comments
        .chain(figures(profile, total).into_iter().map(|(heading, words)| (heading.to_owned(), words)))
        .collect()
}

/// For how long the chosen processes lived, unless that is more than such a `part` of the range.
fn life(profile: &Profile, part: f64) -> Option<String> {
    match profile.completeness.lived {
        Lived::For(time) if !time.is_zero() && time < profile.range.duration().mul_f64(part) => {
            Some(format!("{:.3} s of the range had a chosen process, and data", time.as_secs_f64()))
        }
        Lived::For(_) | Lived::Throughout | Lived::Unknown => None,
    }
}

fn figures(profile: &Profile, total: u64) -> Vec<(&'static str, String)> {
    let Completeness { throttled, samples_filtered, ref kinds_hidden, ref comments, .. } =
        profile.completeness;
    let mut lines = if comments.is_some() { Vec::new() } else { counts(profile, total) };
    lines.extend(caveats(&profile.completeness));
    lines.extend(life(profile, NOTEWORTHY_LIFE).map(|words| (LIVED, words)));
    if samples_filtered > 0 {
        let all = profile.completeness.samples + samples_filtered;
        lines.push((
            "Filter",
            format!(
                "{samples_filtered} of {all} samples ({:.2}%) are left out",
                percent(samples_filtered, all)
            ),
        ));
    }
    if !kinds_hidden.is_empty() {
        let kinds: Vec<_> = kinds_hidden.iter().map(|kind| kind.name()).collect();
        lines.push(("Hidden", format!("{} frames, whose time is their callers'", kinds.join(", "))));
    }
    if throttled != Throttled::default() {
        let seconds = throttled.time.as_secs_f64();
        lines.push(("Limit", format!("{seconds:.3} s throttled, in {} periods", throttled.periods)));
    }
    lines.extend(profile.completeness.ranges.iter().map(|reading| ("Code", describe_reading(reading))));
    if !profile.completeness.ranges.is_empty() {
        let (inside, outside) = (profile.completeness.samples, profile.completeness.samples_outside);
        let share = percent(outside, inside + outside);
        lines.push((
            "Outside",
            format!("{outside} samples ({share:.2}%) have no frame there, and are left out"),
        ));
    }
    lines
}

/// What changes how the figures are to be read. Most profiles have none.
pub fn caveats(counts: &Completeness) -> Vec<(&'static str, String)> {
    let mut lines = Vec::from_iter(counts.empty.as_ref().map(|empty| ("Empty", describe_empty(empty))));
    lines.extend(describe_missing(&counts.missing).map(|causes| ("Missing", causes)));
    if counts.samples_merged > 0 {
        let (samples, share) = (counts.samples_merged, percent(counts.samples_merged, counts.samples));
        let words =
            "count under a similar stack, since history is old or the range is long; totals are exact";
        let lump = Duration::from_nanos(counts.merged_at_once).as_secs_f64();
        lines.push((
            "Merged",
            format!("{samples} samples ({share:.2}%) {words}; {lump:.3} s moved at a time"),
        ));
    }
    if !counts.untimed.is_zero() {
        let seconds = counts.untimed.as_secs_f64();
        lines.push(("Untimed", format!("{seconds:.3} s of the chosen threads' time was not measured")));
    }
    if counts.samples_in_descendants > 0 && counts.empty.is_none() {
        let samples = counts.samples_in_descendants;
        lines.push(("Children", format!("{samples} more samples are its descendants': add tree=true")));
    }
    if !counts.cpus_left_out.is_empty() {
        lines.push(("CPUs", format!("{} isolated, and not sampled", cpu_list(&counts.cpus_left_out))));
    }
    if counts.samples_inlining_unknown > 0 {
        let samples = counts.samples_inlining_unknown;
        let share = percent(samples, counts.samples);
        let words = "stay with the compiled method that holds them: its inlined callees cannot be told apart";
        lines.push(("Inlining", format!("{samples} samples ({share:.2}%) {words}")));
    }
    lines
}

/// As the kernel writes one, such as `1,4-7`.
pub fn cpu_list(cpus: &[u32]) -> String {
    let runs = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// How a range of code was read. Its names are a target's.
pub fn describe_reading(reading: &RangeReading) -> String {
    let mut functions: Vec<String> =
        reading.functions.iter().map(|name| format!("{:.200}", printable(name))).collect();
    let more = reading.function_count - functions.len() as u64;
    functions.extend((more > 0).then(|| format!("and {more} more")));
    let functions =
        if functions.is_empty() { "no function with a name".to_owned() } else { functions.join(", ") };
    let source =
        if reading.is_from_samples { ", as far as samples tell: its symbols are unavailable" } else { "" };
    let (path, offsets, size) = (printable(&reading.path), Offsets(&reading.offsets), reading.size());
    let bytes = if size == 1 { "byte" } else { "bytes" };
    format!("{path}, file offsets {offsets} ({size} {bytes}), in {functions}{source}")
}

/// The time that the profile has: by state, or else beside the kernel's count.
fn time(profile: &Profile) -> (&'static str, String) {
    let counts = &profile.completeness;
    if profile.kind.has_off_cpu() {
        let part = |state: ThreadState| {
            format!("{:.3} s {}", counts.states[state as usize].as_secs_f64(), state.name())
        };
        return ("Time", ThreadState::ALL.map(part).join(", "));
    }
    let (sampled, kernel) = (counts.sampled_cpu.as_secs_f64(), counts.kernel_cpu.as_secs_f64());
    ("CPU", format!("{sampled:.3} s sampled, {kernel:.3} s by the kernel's count"))
}

fn counts(profile: &Profile, total: u64) -> Vec<(&'static str, String)> {
    let counts = &profile.completeness;
    let cut: u64 = counts.stacks_cut.values().sum();
    let mut stacks = format!("{cut} cut ({:.2}%)", percent(cut, counts.samples));
    for (index, (stop, samples)) in counts.stacks_cut.iter().enumerate() {
        stacks += &format!("{} {samples} {}", if index == 0 { ':' } else { ',' }, stop.reason());
    }
    let unnamed = percent(counts.frames_unnamed, counts.frames);
    let frames = format!("{} of {} unnamed ({unnamed:.2}%)", counts.frames_unnamed, counts.frames);
    let (mut samples, total) = match profile.kind.unit {
        Unit::Count { heading, .. } if !profile.kind.is_sampled() => {
            return vec![(heading, counts.samples.to_string()), ("Stacks", stacks), ("Frames", frames)];
        }
        Unit::Count { heading, plural, .. } => {
            let total = format!("{total} {plural}, {} lost", counts.samples_lost);
            (format!("{} taken", counts.samples), (heading, total))
        }
        Unit::Bytes => (format!("{} taken", counts.samples), ("Bytes", total.to_string())),
        Unit::Nanoseconds => (clock_samples(counts), time(profile)),
    };
    if counts.samples_thinned_for_memory > 0 {
        let thinned = counts.samples_thinned_for_memory;
        samples += &format!(", {thinned} left out for lack of memory (ask for less, or raise --memory)");
    }
    vec![("Samples", samples), ("Stacks", stacks), ("Frames", frames), total]
}

/// What became of a clock's samples.
fn clock_samples(counts: &Completeness) -> String {
    let mut samples = format!("{} taken, {} lost", counts.samples, counts.samples_lost);
    if counts.samples_thinned > 0 {
        let taken = counts.samples + counts.samples_thinned_for_memory;
        let kept = percent(taken, taken + counts.samples_thinned);
        samples += &format!(", {} skipped under load (rate lowered to {kept:.1}%)", counts.samples_thinned);
    }
    samples
}

/// The completeness as sentences that can stand alone.
pub(super) fn remarks(profile: &Profile) -> Vec<String> {
    completeness(profile).into_iter().map(|(heading, figures)| format!("{heading}: {figures}")).collect()
}

/// The same for a file that may be read back and compared. It has the life that a reader would not care about, too.
pub(super) fn comments(profile: &Profile) -> Vec<String> {
    let life = match profile.completeness.lived {
        Lived::Unknown => Some(UNKNOWN_LIFE.to_owned()),
        _ if life(profile, NOTEWORTHY_LIFE).is_some() => None,
        _ => life(profile, WHOLE_LIFE),
    };
    remarks(profile).into_iter().chain(life.map(|words| format!("{LIVED}: {words}"))).collect()
}

/// `part` in hundredths of `whole`; 0 of nothing.
pub(super) fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}
