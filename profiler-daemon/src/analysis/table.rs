//! Sums samples by function, by caller or callee, by line, or by binary.

use std::borrow::Cow;
use std::cmp::Reverse;

use hashbrown::HashMap;

use super::functions::{Call, Functions};
use super::name_pattern::NamePattern;
use crate::model::{FrameKind, Function, QueryError, Sample, printable};

/// What the rows of a table are.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Tabulation {
    /// Functions.
    Functions,
    /// The user's own functions. The self time of each includes all other code that it calls.
    OwnCode,
    /// The functions that call the focus. Self is the focus's own time under each.
    Callers,
    /// The functions that the focus calls.
    Callees,
    /// Lines of source: of the focus, if there is one.
    Lines,
    /// Executables and libraries, and a row for the code of each language that has none.
    Binaries,
}

impl Tabulation {
    /// Whether a focus chooses what the rows are of, and not only the stacks.
    pub fn is_about_focus(self) -> bool {
        matches!(self, Self::Callers | Self::Callees | Self::Lines)
    }
}

/// A weight, and how much it would differ if it were sampled again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    /// In the unit of the profile.
    pub weight: u64,
    /// In the square of that.
    pub variance: f64,
}

impl Amount {
    /// Adds `sample`, of a profile with that `period`.
    pub fn add(&mut self, sample: &Sample, period: u64) {
        let each = if sample.count == 0 { period as f64 } else { sample.weight as f64 / sample.count as f64 };
        self.weight += sample.weight;
        self.variance += sample.weight as f64 * each;
    }
}

/// The figures of a row.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    /// Its self time.
    pub own: Amount,
    /// With all that it calls. A sample counts once, however often its stack has the row.
    pub total: Amount,
    /// In a table of functions: the weight in which it is the innermost of the user's own.
    pub as_own_code: u64,
}

/// What a row is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Key<'a> {
    /// Printable.
    pub name: Cow<'a, str>,
    /// What sort of code it is.
    pub kind: FrameKind,
    /// Whether it is in the user's own code.
    pub is_own: bool,
    /// For a line: its function, its file or nothing, and its number or 0.
    pub line: Option<(&'a str, &'a str, u32)>,
}

/// A key and its figures.
pub type Row<'t, 'a> = (&'t Key<'a>, Sums);

/// One way to sum up the samples of a profile.
pub struct Table<'a> {
    functions: &'a Functions<'a>,
    tabulation: Tabulation,
    /// Every row that there may be.
    pub keys: Vec<Key<'a>>,
    /// For each function of each frame, its row if it has one.
    rows_of_frame: Vec<Vec<Option<u32>>>,
    /// By the id of a function: whether it is the focus.
    is_subject: Vec<bool>,
}

impl<'a> Table<'a> {
    /// The table of `functions`. Callers and callees need a `focus`.
    pub fn new(
        functions: &'a Functions<'a>,
        tabulation: Tabulation,
        focus: Option<&NamePattern>,
    ) -> Result<Self, QueryError> {
        let is_subject = match focus.filter(|_| tabulation.is_about_focus()) {
            Some(focus) => subjects(functions, focus)?,
            None => vec![true; functions.symbols.len()],
        };
        let (mut keys, mut numbers) = (Vec::new(), HashMap::new());
        let mut rows_of_frame = Vec::with_capacity(functions.of_frame.len());
        for (frame, ids) in functions.profile.frames.iter().zip(&functions.of_frame) {
            let row = |(function, &id): (&'a Function, &u32)| {
                let (name, kind) = (&*functions.get(id).name, frame.kind);
                let (file, binary) = (function.file.as_deref().unwrap_or_default(), frame.binary.as_ref());
                let identity = match tabulation {
                    Tabulation::OwnCode if !functions.is_own(id) => return None,
                    Tabulation::Lines if !is_subject[id as usize] => return None,
                    Tabulation::Lines => (id, file, function.line),
                    Tabulation::Binaries if kind == FrameKind::Marker => return None,
                    Tabulation::Binaries => (0, binary.map_or(kind.name(), |it| &it.path), 0),
                    _ => (id, "", 0),
                };
                Some(*numbers.entry(identity).or_insert_with(|| {
                    let line = (tabulation == Tabulation::Lines).then_some((name, file, function.line));
                    let name = match (tabulation, identity) {
                        (Tabulation::Binaries, (_, kind, _)) if binary.is_none() => {
                            format!("[{kind}]").into()
                        }
                        (Tabulation::Binaries, (_, path, _)) => printable(path),
                        (_, (_, "", 0)) => name.into(),
                        (_, (_, file, 0)) => format!("{name} {}", printable(file)).into(),
                        (_, (_, "", line)) => format!("{name} :{line}").into(),
                        (_, (_, file, line)) => format!("{name} {}:{line}", printable(file)).into(),
                    };
                    keys.push(Key { name, kind, is_own: functions.is_own(id), line });
                    keys.len() as u32 - 1
                }))
            };
            rows_of_frame.push(frame.functions.iter().zip(ids).map(row).collect());
        }
        Ok(Self { functions, tabulation, keys, rows_of_frame, is_subject })
    }

    /// The figures of each key in `samples`, which are some of the profile's.
    pub fn sums(&self, samples: &[Sample]) -> Vec<Sums> {
        let (functions, period) = (self.functions, self.functions.profile.period);
        let (mut sums, mut counted_in) =
            (vec![Sums::default(); self.keys.len()], vec![usize::MAX; self.keys.len()]);
        for (index, sample) in samples.iter().enumerate() {
            let row_of = |(depth, level): Call| self.rows_of_frame[sample.stack[depth] as usize][level];
            let mut count = |row: u32| {
                if std::mem::replace(&mut counted_in[row as usize], index) != index {
                    sums[row as usize].total.add(sample, period);
                }
            };
            let own_row = if matches!(self.tabulation, Tabulation::Callers | Tabulation::Callees) {
                let (charged, mut own_row) = (functions.charged(sample).map(|(call, _)| call), None);
                for (end, callee) in self.crossings(sample) {
                    row_of(end).into_iter().for_each(&mut count);
                    // Under a caller, it is the focus's own time if any of its functions is charged.
                    let is_own = match (self.tabulation, charged) {
                        (Tabulation::Callers, Some(call)) => {
                            call >= callee && self.is_subject_at(sample, call)
                        }
                        _ => charged == Some(callee),
                    };
                    own_row = if is_own { row_of(end) } else { own_row };
                }
                own_row
            } else {
                let rows = || {
                    sample
                        .stack
                        .iter()
                        .flat_map(|&frame| &self.rows_of_frame[frame as usize])
                        .flatten()
                        .copied()
                };
                rows().for_each(&mut count);
                if self.tabulation == Tabulation::Functions
                    && let Some(row) = functions
                        .calls(sample)
                        .rfind(|&(_, id)| functions.is_own(id))
                        .and_then(|it| row_of(it.0))
                {
                    sums[row as usize].as_own_code += sample.weight;
                }
                match self.tabulation {
                    Tabulation::OwnCode => rows().next_back(),
                    _ => functions.charged(sample).and_then(|(call, _)| row_of(call)),
                }
            };
            own_row.into_iter().for_each(|row| sums[row as usize].own.add(sample, period));
        }
        sums
    }

    fn is_subject_at(&self, sample: &Sample, (depth, level): Call) -> bool {
        self.is_subject[self.functions.of_frame[sample.stack[depth] as usize][level] as usize]
    }

    /// Each call in `sample` into the focus, or out of it: the end that is not the focus, and the callee.
    fn crossings<'s>(&'s self, sample: &'s Sample) -> impl Iterator<Item = (Call, Call)> + use<'s, 'a> {
        let calls = || self.functions.calls(sample).map(|(call, id)| (call, self.is_subject[id as usize]));
        calls().zip(calls().skip(1)).filter_map(|(caller, callee)| {
            match (self.tabulation, caller.1, callee.1) {
                (Tabulation::Callers, false, true) => Some((caller.0, callee.0)),
                (Tabulation::Callees, true, false) => Some((callee.0, callee.0)),
                _ => None,
            }
        })
    }

    /// The rows that have any samples, heaviest first: callers and callees by their total, and others by self time.
    pub fn rows(&self) -> Vec<Row<'_, 'a>> {
        let sums = self.sums(&self.functions.profile.samples);
        let mut rows: Vec<_> = self.keys.iter().zip(sums).filter(|(_, sums)| sums.total.weight > 0).collect();
        let is_by_total = matches!(self.tabulation, Tabulation::Callers | Tabulation::Callees);
        rows.sort_unstable_by_key(|&(key, Sums { own, total, .. })| {
            let weights = if is_by_total { [total.weight, own.weight] } else { [own.weight, total.weight] };
            (Reverse(weights), &key.name, key.kind.name())
        });
        rows
    }

    /// The names of the functions that the focus matches, and their figures together.
    pub fn subject(&self) -> (Vec<&'a str>, Sums) {
        let (functions, mut sums) = (self.functions, Sums::default());
        for sample in &functions.profile.samples {
            if functions.ids(sample).any(|id| self.is_subject[id as usize]) {
                sums.total.add(sample, functions.profile.period);
            }
            if functions.charged(sample).is_some_and(|(_, id)| self.is_subject[id as usize]) {
                sums.own.add(sample, functions.profile.period);
            }
        }
        let names = functions.symbols.iter().zip(&self.is_subject).filter(|(_, is_subject)| **is_subject);
        (names.map(|(symbol, _)| &*symbol.name).collect(), sums)
    }
}

/// By id, whether `focus` is about the function.
fn subjects(functions: &Functions<'_>, focus: &NamePattern) -> Result<Vec<bool>, QueryError> {
    let matches = focus.subjects_in(functions.profile)?;
    let mut is_subject = vec![false; functions.symbols.len()];
    for (&id, &found) in functions.of_frame.iter().flatten().zip(matches.iter().flatten()) {
        is_subject[id as usize] |= found;
    }
    Ok(is_subject)
}
