//! What the parameters of each route mean, and which of them go together.

use std::time::{Duration, SystemTime};

use super::error::ApiError;
use super::params::Params;
use super::presentation::take_presentation;
use super::recordings::RecordingId;
use crate::formats::{Format, Presentation};
use crate::model::{
    DataSource, Detail, Filter, Matcher, Pid, ProfileType, Query, ThreadState, Tid, When, label,
};
use crate::units;

const LONGEST_LIVE: Duration = Duration::from_secs(3_600);
/// What Go's `/debug/pprof/profile` takes without `seconds`.
const GO_DEFAULT: Duration = Duration::from_secs(30);
const STREAM_DEFAULT: Duration = Duration::from_secs(10);
/// Any shorter, and one stream would keep a worker busy.
const STREAM_SHORTEST: Duration = Duration::from_millis(100);
/// Each is looked for in history by itself.
const MOST_PIDS: usize = 256;

/// A request for one profile.
#[derive(Debug, PartialEq)]
pub(super) struct ProfileRequest {
    pub samples: Samples,
    pub presentation: Presentation,
}

/// Where a request's samples come from.
#[derive(Debug, PartialEq)]
pub(super) enum Samples {
    /// From history.
    Past { query: Query, when: When },
    /// From the time to come.
    Live(LiveRequest),
    /// From a live profile that has finished. Its type must be `kind`, if that is given.
    Kept { id: RecordingId, kind: Option<&'static ProfileType>, state: Option<ThreadState>, filter: Filter },
}

/// A request for a profile of the time to come, or for one after another.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LiveRequest {
    pub query: Query,
    pub length: Duration,
    pub frequency: Option<u32>,
    /// Whether it can be asked for again. That of a scraper, or of a stream, would push out those of people.
    pub is_kept: bool,
}

/// A request for the list of processes or of threads.
#[derive(Debug, PartialEq)]
pub(super) struct ListRequest {
    pub filter: Filter,
    pub span: Span,
}

/// The time that a request is about.
#[derive(Debug, PartialEq)]
pub(super) enum Span {
    Past(When),
    Next(Duration),
}

impl ProfileRequest {
    pub fn parse(params: Params, now: SystemTime) -> Result<Self, ApiError> {
        Self::parse_with(params, now, Format::Pprof)
    }

    /// The same with another default format.
    pub fn parse_with(mut params: Params, now: SystemTime, format: Format) -> Result<Self, ApiError> {
        let id = params.take("id", str::parse)?;
        let has_type = params.get("type").is_some();
        let (query, presentation) = take_subject(&mut params, format, id.is_none() || has_type)?;
        let span = take_span(&mut params, now)?;
        let frequency = take_frequency(&mut params, &query)?;
        params.finish()?;
        let samples = match (id, span) {
            (Some(id), None) if frequency.is_none() && query.range.is_none() => Samples::Kept {
                id,
                kind: has_type.then_some(query.kind),
                state: query.state,
                filter: query.filter,
            },
            (Some(_), _) => {
                return Err(ApiError::invalid(
                    "`id` is of a finished recording, so it takes no times, `frequency` or `range`: leave those out",
                ));
            }
            (None, Some(Span::Next(length))) => {
                let query = Query { detail: Detail::ALL, ..query };
                Samples::Live(LiveRequest { query, length, frequency, is_kept: true })
            }
            (None, past) => {
                query.kind.check_history().map_err(ApiError::invalid)?;
                if frequency.is_some() {
                    return Err(ApiError::invalid(
                        "`frequency` needs `seconds`: history keeps the rate at which it was sampled",
                    ));
                }
                Samples::Past {
                    query,
                    when: if let Some(Span::Past(when)) = past { when } else { When::Recent },
                }
            }
        };
        Ok(Self { samples, presentation })
    }

    /// A request as Go's own profile route takes it.
    pub fn parse_as_go(params: Params) -> Result<Self, ApiError> {
        LiveRequest::parse(params, GO_DEFAULT)
            .map(|(live, presentation)| Self { samples: Samples::Live(live), presentation })
    }

    /// Whose samples it asks for.
    pub fn filter(&self) -> &Filter {
        match &self.samples {
            Samples::Past { query, .. } | Samples::Live(LiveRequest { query, .. }) => &query.filter,
            Samples::Kept { filter, .. } => filter,
        }
    }
}

impl LiveRequest {
    /// A request for a stream, where `seconds` is the length of each profile.
    pub fn parse_stream(params: Params) -> Result<(Self, Presentation), ApiError> {
        let (request, presentation) = Self::parse(params, STREAM_DEFAULT)?;
        if request.length < STREAM_SHORTEST {
            let shortest = STREAM_SHORTEST.as_secs_f64();
            return Err(ApiError::invalid(format!(
                "`seconds` is too short for a stream: expected at least {shortest}"
            )));
        }
        Ok((request, presentation))
    }

    fn parse(mut params: Params, default_length: Duration) -> Result<(Self, Presentation), ApiError> {
        let (query, presentation) = take_subject(&mut params, Format::Pprof, true)?;
        let length = params.take("seconds", parse_seconds)?.unwrap_or(default_length);
        let frequency = take_frequency(&mut params, &query)?;
        params.finish()?;
        Ok((Self { query, length, frequency, is_kept: false }, presentation))
    }
}

impl ListRequest {
    pub fn parse(mut params: Params, now: SystemTime) -> Result<Self, ApiError> {
        let filter = take_filter(&mut params)?;
        let span = take_span(&mut params, now)?.unwrap_or(Span::Past(When::ALL));
        params.finish()?;
        Ok(Self { filter, span })
    }

    /// All threads of a host, each with its creation stack, would be too many for one reply.
    pub fn parse_for_threads(params: Params, now: SystemTime) -> Result<Self, ApiError> {
        let request = Self::parse(params, now)?;
        if request.filter.is_broad() {
            return Err(ApiError::invalid(
                "`pid` is missing: give a process id from /processes, or else `tid`, `comm`, `thread` or a label",
            ));
        }
        Ok(request)
    }
}

/// What every request for a profile has, whatever time it is about. A recording's type may not be known yet.
fn take_subject(
    params: &mut Params,
    format: Format,
    knows_type: bool,
) -> Result<(Query, Presentation), ApiError> {
    let filter = take_filter(params)?;
    let mut kind = params.take("type", ProfileType::parse)?.unwrap_or_default();
    if let Some(is_alive) = params.take("alive", parse_truth)? {
        let snapshot = kind.alive.ok_or_else(|| needs_type("`alive`", |it| it.alive.is_some()))?;
        kind = if is_alive { snapshot } else { kind };
    }
    let state: Option<ThreadState> = params.take("state", str::parse)?;
    let (range, presentation) = (params.take("range", str::parse)?, take_presentation(params, format)?);
    if knows_type {
        check_type(kind, state, &filter, &presentation)?;
    }
    Ok((Query { kind, state, filter, detail: presentation.detail(), range }, presentation))
}

/// Refuses what a profile of `kind` cannot tell.
pub(super) fn check_type(
    kind: &ProfileType,
    state: Option<ThreadState>,
    filter: &Filter,
    presentation: &Presentation,
) -> Result<(), ApiError> {
    if let Some(state) = state.filter(|state| !kind.states().contains(state)) {
        return Err(needs_type("`state`", |it| it.states().contains(&state)));
    }
    if kind.source == DataSource::Probe && (filter.role.is_some() || presentation.detail().roles) {
        return Err(ApiError::invalid(format!(
            "`type={}` does not tell roles: leave `role` out, or ask /threads, which has each role and creator",
            kind.name
        )));
    }
    Ok(())
}

fn take_frequency(params: &mut Params, query: &Query) -> Result<Option<u32>, ApiError> {
    let frequency = params.take("frequency", parse_frequency)?;
    if frequency.is_some() && !query.kind.is_sampled() {
        return Err(needs_type("`frequency`", ProfileType::is_sampled));
    }
    Ok(frequency)
}

/// The error for a `parameter` that has a meaning only with the types that pass `test`.
fn needs_type(parameter: &str, test: impl Fn(&ProfileType) -> bool) -> ApiError {
    let types = ProfileType::list(test, |name| format!("`type={name}`"));
    ApiError::invalid(format!("{parameter} needs {types}: add that, or leave it out"))
}

pub(super) fn take_filter(params: &mut Params) -> Result<Filter, ApiError> {
    let mut pids = params.take("pid", parse_pids)?.unwrap_or_default();
    let is_tree = params.take("tree", parse_truth)?.unwrap_or(false);
    if is_tree && pids.is_empty() {
        return Err(ApiError::invalid("`tree` needs `pid`: give the process whose descendants are wanted"));
    }
    let trees = if is_tree { std::mem::take(&mut pids) } else { Vec::new() };
    Ok(Filter {
        pid: if pids.len() == 1 { pids.pop() } else { None },
        among: pids,
        trees,
        tid: params.take("tid", |text| parse_positive(text, "a thread id"))?.map(Tid),
        comm: params.take("comm", parse_comm)?,
        thread: params.take("thread", str::parse)?,
        role: params.take("role", str::parse)?,
        labels: take_labels(params)?,
        user: None,
    })
}

fn take_labels(params: &mut Params) -> Result<Vec<Matcher>, ApiError> {
    let parse = |text: &str| match text {
        "" => Err("expected a value that /processes lists under `labels`".to_owned()),
        _ => Ok(text.to_owned()),
    };
    let mut matchers = Vec::from_iter(params.take(label::CONTAINER, parse)?.map(Matcher::Container));
    for name in [label::POD, label::NAMESPACE, label::SERVICE, label::VERSION, label::UNIT, label::NODE] {
        matchers.extend(params.take(name, parse)?.map(|value| Matcher::Is(name.to_owned(), value)));
    }
    let others = params.take_all("label", label::parse_pair)?;
    matchers.extend(others.into_iter().map(|(name, value)| Matcher::Is(name, value)));
    Ok(matchers)
}

fn take_span(params: &mut Params, now: SystemTime) -> Result<Option<Span>, ApiError> {
    let since = params.take("since", parse_since)?;
    let from = params.take("from", |text| units::parse_instant(text, now))?;
    let until = params.take("until", |text| units::parse_instant(text, now))?;
    let seconds = params.take("seconds", parse_seconds)?;

    let ways =
        [seconds.map(|_| "seconds"), since.map(|_| "since"), from.map(|_| "from").or(until.map(|_| "until"))];
    if let [one, other, ..] = ways.into_iter().flatten().collect::<Vec<_>>()[..] {
        return Err(ApiError::invalid(format!(
            "`{one}` cannot be combined with `{other}`: give `seconds`, or `since`, or `from` and `until`"
        )));
    }
    if let Some(from) = from.filter(|&from| from > until.unwrap_or(now)) {
        let (from, until) = (units::format_instant(from), units::format_instant(until.unwrap_or(now)));
        return Err(ApiError::invalid(format!(
            "`from` ({from}) is after `until` ({until}): give an earlier start"
        )));
    }
    let from = from.or(since.map(|since| units::before(now, since)));
    let past = (from.is_some() || until.is_some()).then_some(Span::Past(When::Between { from, until }));
    Ok(past.or(seconds.map(Span::Next)))
}

/// With commas between, or with white space as `pgrep` and `pidof` write them.
fn parse_pids(text: &str) -> Result<Vec<Pid>, String> {
    let words = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|word| !word.is_empty());
    let pids: Result<Vec<_>, _> = words.map(|word| parse_positive(word, "").map(Pid)).collect();
    let mut pids = pids.ok().filter(|pids| (1..=MOST_PIDS).contains(&pids.len())).ok_or_else(|| {
        format!("expected a process id, a whole number from 1, or up to {MOST_PIDS} with commas between")
    })?;
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

pub(super) fn parse_positive(text: &str, meaning: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|&number| number > 0)
        .ok_or_else(|| format!("expected {meaning}, a whole number from 1"))
}

/// The source knows the highest rate.
fn parse_frequency(text: &str) -> Result<u32, String> {
    let text = text.to_ascii_lowercase();
    parse_positive(text.strip_suffix("hz").unwrap_or(&text).trim_end(), "samples per second")
}

fn parse_comm(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("expected a process name".to_owned()) } else { Ok(text.to_owned()) }
}

pub(super) fn parse_truth(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

fn parse_since(text: &str) -> Result<Duration, String> {
    match units::parse_duration(text)? {
        Duration::ZERO => Err("expected a duration above 0, such as 5m".to_owned()),
        since => Ok(since),
    }
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    units::parse_duration(text).ok().filter(|length| !length.is_zero() && *length <= LONGEST_LIVE).ok_or_else(
        || {
            format!(
                "expected a duration above 0 and at most {} seconds, such as 30 or 5m",
                LONGEST_LIVE.as_secs()
            )
        },
    )
}
