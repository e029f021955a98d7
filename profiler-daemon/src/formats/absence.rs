//! The words for what an answer lacks: time without data, and why it is empty.

use crate::model::{Empty, Missing, printable};
use crate::units::format_instant;

/// The missing time by cause, such as `12.000 s lost`. None if there is none.
pub fn describe_missing(missing: &Missing) -> Option<String> {
    let causes = missing.by_cause().into_iter();
    let parts: Vec<_> =
        causes.map(|(cause, time)| format!("{:.3} s {}", time.as_secs_f64(), cause.reason())).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Why an answer is empty. The words before the colon are for programs too.
pub fn describe_empty(empty: &Empty) -> String {
    match empty {
        Empty::Idle(charged) if charged.is_zero() => "idle: no chosen thread ran in the time that has data".to_owned(),
        Empty::Idle(charged) => format!(
            "idle: the chosen threads ran for {:.3} s by the kernel's count, and no sample fell in that; \
             take longer, or raise the frequency",
            charged.as_secs_f64()
        ),
        Empty::CpusLeftOut(charged) => format!(
            "not sampled: the chosen threads ran for {:.3} s by the kernel's count, perhaps on isolated CPUs; \
             start the profiler with --isolated-cpus to sample those too",
            charged.as_secs_f64()
        ),
        Empty::Lost => "lost: samples were lost in that time, and may have been the chosen threads'".to_owned(),
        Empty::NoMatch { name, value, near } => {
            let near: Vec<_> = near.iter().map(|name| printable(name)).collect();
            let remedy = match &near[..] {
                [] if name == "thread" || name == "role" => "/threads lists what there is".to_owned(),
                [] => "/processes lists what there is".to_owned(),
                _ => format!("near names are {}", near.join(", ")),
            };
            format!("no match: nothing had {}={} in that time; {remedy}", printable(name), printable(value))
        }
        Empty::NoneMeetsAll => "no match: nothing met all the conditions in that time".to_owned(),
        Empty::NoProcess => "no match: no process that you may see lived in that time".to_owned(),
        Empty::NotAlive { started_at, ended_at } => format!(
            "no match: the process did not live in that time, but from {} to {}",
            format_instant(*started_at),
            ended_at.map_or("now".to_owned(), format_instant)
        ),
        Empty::Descendants(samples) => {
            format!("descendants: the process has no samples, but its descendants have {samples}; add tree=true")
        }
        Empty::Daemonized(survivors) => {
            let survivors: Vec<_> = survivors.iter().map(|(pid, comm)| format!("{} ({pid})", printable(comm))).collect();
            format!(
                "descendants: the command has ended, but left {} running; record that with --pid, or keep it in the \
                 foreground",
                survivors.join(", ")
            )
        }
        Empty::OutsideCode => "no match: no sample has a frame in that range of code".to_owned(),
        Empty::NoFrame(near) if near.is_empty() => "no match: no frame matches `focus`".to_owned(),
        Empty::NoFrame(near) => {
            let near: Vec<_> = near.iter().map(|name| format!("{:.80}", printable(name))).collect();
            format!("no match: no frame matches `focus`; near names are {}", near.join(", "))
        }
        Empty::AllIgnored => "no match: `ignore` drops every stack".to_owned(),
        Empty::InFile => "idle: the file has no samples".to_owned(),
        Empty::NotInState => "no match: no chosen thread was in such a state".to_owned(),
        Empty::NoEvents(events) => format!("idle: no {events} of the chosen threads were sampled in that time"),
        Empty::NoThreads => {
            "no match: no chosen process created such a thread; only a JVM's creations are seen, and /threads \
             lists all"
                .to_owned()
        }
    }
}
