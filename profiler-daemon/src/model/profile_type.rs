//! The table of what a profile can measure. Formats, exporters, the API and the page all read it.

use perf_event_open_sys::bindings::{PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_PAGE_FAULTS};

use super::ThreadState;

/// What the weights of a profile are in.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
    /// A number of things.
    Count {
        /// What one is called.
        singular: &'static str,
        /// What several are called.
        plural: &'static str,
        /// What reports write before their total.
        heading: &'static str,
    },
}

impl Unit {
    /// Its name in pprof, OTLP and Pyroscope.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
            Self::Count { .. } => "count",
        }
    }

    /// What several of it are called in a sentence.
    pub fn plural(self) -> &'static str {
        if let Self::Count { plural, .. } = self { plural } else { self.name() }
    }
}

/// One of perf's software events, by its number.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Counter(pub u32);

/// Where the samples of a profile come from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum DataSource {
    /// A CPU clock.
    Clock,
    /// A perf event that is open only during a request. A sample's weight is the events that it stands for.
    Counter(Counter),
    /// The scheduler's tracepoints, which time these states. A clock gives the stacks of running threads.
    Scheduler(&'static [ThreadState]),
    /// The uprobe on `pthread_create`. It reports every call, so a sample's weight is its count.
    Probe,
}

/// One row of the table.
#[derive(Debug, Eq, PartialEq)]
pub struct ProfileType {
    /// The value of `type=` and `--type`.
    pub name: &'static str,
    /// What it measures, for help texts.
    pub summary: &'static str,
    /// The heading of a report.
    pub title: &'static str,
    /// Its entry in the page's menu.
    pub menu_title: &'static str,
    /// What its weights are in.
    pub unit: Unit,
    /// What pprof and OTLP call its weights.
    pub sample_type: &'static str,
    /// Pyroscope's `__name__` for it.
    pub pyroscope_name: &'static str,
    /// Where its samples come from.
    pub source: DataSource,
    /// Whether history keeps it. Otherwise it is measured only during a request.
    pub in_history: bool,
    /// Whether the profiles of two times add up to that of both. Otherwise it is a snapshot of what is alive.
    pub adds_up: bool,
    /// The snapshot that `alive=true` asks for in its place.
    pub alive: Option<&'static Self>,
}

const THREADS: Unit = Unit::Count { singular: "thread", plural: "threads", heading: "Threads" };

impl ProfileType {
    /// Every type that can be asked for by name.
    pub const ALL: &[&Self] = &[
        Self::CPU,
        Self::WALL,
        Self::OFF_CPU,
        Self::THREAD_CREATE,
        Self::PAGE_FAULTS,
        Self::CONTEXT_SWITCHES,
    ];

    /// Time on a CPU.
    pub const CPU: &Self = &Self {
        name: "cpu",
        summary: "time on a CPU",
        title: "CPU profile",
        menu_title: "CPU",
        unit: Unit::Nanoseconds,
        sample_type: "cpu",
        pyroscope_name: "process_cpu",
        source: DataSource::Clock,
        in_history: true,
        adds_up: true,
        alive: None,
    };

    /// All the time of every thread.
    pub const WALL: &Self = &Self {
        name: "wall",
        summary: "all time: running, runnable or blocked",
        title: "Wall-clock profile",
        menu_title: "Wall clock",
        unit: Unit::Nanoseconds,
        sample_type: "wall",
        pyroscope_name: "wall",
        source: DataSource::Scheduler(&ThreadState::ALL),
        in_history: false,
        adds_up: true,
        alive: None,
    };

    /// Time off the CPU.
    pub const OFF_CPU: &Self = &Self {
        name: "offcpu",
        summary: "time off the CPU: runnable or blocked",
        title: "Off-CPU profile",
        menu_title: "Off CPU",
        unit: Unit::Nanoseconds,
        sample_type: "offcpu",
        pyroscope_name: "offcpu",
        source: DataSource::Scheduler(&[ThreadState::Runnable, ThreadState::Blocked]),
        in_history: false,
        adds_up: true,
        alive: None,
    };

    /// Calls of `pthread_create` by a JVM. Each new thread is one sample of its creator, if a hook saw that.
    pub const THREAD_CREATE: &Self = &Self {
        name: "threadcreate",
        summary: "the stacks that create threads",
        title: "Threads created",
        menu_title: "Threads created",
        unit: THREADS,
        // As Go names it.
        sample_type: "threadcreate",
        pyroscope_name: "threadcreate",
        source: DataSource::Probe,
        in_history: true,
        adds_up: true,
        alive: Some(Self::LIVING_THREADS),
    };

    /// The same for only the threads that still live.
    pub const LIVING_THREADS: &Self = &Self {
        name: "threadcreate",
        summary: "the stacks that created the threads that still live",
        title: "Threads created that still live",
        menu_title: "Threads that still live",
        unit: THREADS,
        sample_type: "threadcreate",
        pyroscope_name: "threadcreate",
        source: DataSource::Probe,
        in_history: true,
        adds_up: false,
        alive: None,
    };

    /// Minor and major page faults, at the instruction that faults.
    pub const PAGE_FAULTS: &Self = &Self {
        name: "page-faults",
        summary: "minor and major page faults",
        title: "Page faults",
        menu_title: "Page faults",
        unit: Unit::Count { singular: "page fault", plural: "page faults", heading: "Events" },
        sample_type: "page-faults",
        pyroscope_name: "page_faults",
        source: DataSource::Counter(Counter(PERF_COUNT_SW_PAGE_FAULTS)),
        in_history: false,
        adds_up: true,
        alive: None,
    };

    /// Voluntary and involuntary context switches, at the stack of the thread that leaves its CPU.
    pub const CONTEXT_SWITCHES: &Self = &Self {
        name: "context-switches",
        summary: "where threads leave the CPU",
        title: "Context switches",
        menu_title: "Context switches",
        unit: Unit::Count { singular: "context switch", plural: "context switches", heading: "Events" },
        sample_type: "context-switches",
        pyroscope_name: "context_switches",
        source: DataSource::Counter(Counter(PERF_COUNT_SW_CONTEXT_SWITCHES)),
        in_history: false,
        adds_up: true,
        alive: None,
    };

    /// The type of that name. The error lists the names.
    pub fn parse(text: &str) -> Result<&'static Self, String> {
        let found = Self::ALL.iter().find(|kind| text.trim().eq_ignore_ascii_case(kind.name));
        found.copied().ok_or_else(|| format!("expected {}", Self::list(|_| true, str::to_owned)))
    }

    /// The names of the types that pass `test`, each spelt by `spell`, as in `a, b or c`.
    pub fn list(test: impl Fn(&Self) -> bool, spell: impl Fn(&str) -> String) -> String {
        let names: Vec<_> = Self::ALL.iter().filter(|kind| test(kind)).map(|kind| spell(kind.name)).collect();
        match &names[..] {
            [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
            _ => names.concat(),
        }
    }

    /// Whether it has only a sample of what happened, at a rate that a request can choose.
    pub fn is_sampled(&self) -> bool {
        self.source != DataSource::Probe
    }

    /// The states of threads that it tells apart.
    pub fn states(&self) -> &'static [ThreadState] {
        if let DataSource::Scheduler(states) = self.source { states } else { &[] }
    }

    /// Whether it needs off-CPU time measured.
    pub fn has_off_cpu(&self) -> bool {
        matches!(self.source, DataSource::Scheduler(_))
    }

    /// The sentence for a request of the past, if history does not keep this type.
    pub fn check_history(&self) -> Result<(), String> {
        if self.in_history {
            return Ok(());
        }
        Err(format!(
            "`type={}` needs `seconds`: it is measured only during a request, so history has none; ask for the \
             time to come, as in seconds=10",
            self.name
        ))
    }
}

impl Default for &ProfileType {
    fn default() -> Self {
        ProfileType::CPU
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_finds_its_own_row_and_a_wrong_one_lists_them() {
        let error = ProfileType::parse("heat").unwrap_err();
        for &kind in ProfileType::ALL {
            assert_eq!(ProfileType::parse(&format!(" {} ", kind.name.to_uppercase())), Ok(kind));
            assert!(error.contains(kind.name), "{error}");
        }
    }
}
