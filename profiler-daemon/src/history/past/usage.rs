//! The sampled CPU time of the members of a list, counted as a profile or a series counts it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::question::{Opened, Question};
use super::reader::Reader;
use crate::model::{Binary, EarlierCpu, Labels};
use crate::time::Monotonic;
use crate::trace::{Owner, ProcessRecord};

/// Some chosen samples.
#[derive(Clone, Copy, Default)]
pub struct Sampled {
    /// What they stand for.
    pub nanos: u64,
    /// The end of their last bucket, and their owner's number. Within a bucket, a later owner has a greater one.
    last: (Monotonic, u32),
}

impl Sampled {
    fn add(&mut self, other: Self) {
        *self = Self { nanos: self.nanos.saturating_add(other.nanos), last: self.last.max(other.last) };
    }
}

/// Each owner that has chosen samples in the block.
pub fn by_owner<'a>(
    reader: &Reader<'_>,
    question: &Question<'_>,
    opened: &'a Opened<'_>,
) -> impl Iterator<Item = (&'a Arc<Owner>, Sampled)> + use<'a> {
    let mut sums = vec![Sampled::default(); opened.summary.owners.len()];
    for cell in &opened.summary.cells {
        let nanos = (cell.weight as f64 * question.share_of(reader, opened, cell)).round() as u64;
        if nanos > 0 {
            sums[cell.owner as usize]
                .add(Sampled { nanos, last: (opened.bucket(cell.second).end, cell.owner) });
        }
    }
    opened.summary.owners.iter().zip(sums).filter(|(_, sampled)| sampled.nanos > 0)
}

/// The samples of a process under one name and one set of labels.
struct Part {
    comm: Arc<str>,
    labels: Labels,
    executable: Option<Arc<Binary>>,
    sampled: Sampled,
}

/// The samples of one process.
#[derive(Default)]
pub struct Usage {
    /// In the order of their names and labels.
    parts: Vec<Part>,
}

impl Usage {
    pub fn add(&mut self, Owner { task, .. }: &Owner, sampled: Sampled) {
        match self.parts.binary_search_by(|it| (&it.comm, &it.labels).cmp(&(&task.comm, &task.labels))) {
            Ok(place) => self.parts[place].sampled.add(sampled),
            Err(place) => {
                let (comm, labels) = (Arc::clone(&task.comm), task.labels.clone());
                // Most processes have one.
                self.parts.reserve_exact(usize::from(self.parts.is_empty()));
                self.parts.insert(place, Part { comm, labels, executable: task.program.clone(), sampled });
            }
        }
    }

    pub fn nanos(&self) -> u64 {
        self.parts.iter().fold(0, |sum, it| sum.saturating_add(it.sampled.nanos))
    }

    /// Gives `record` the name and labels of the last of these samples.
    pub fn rewind(&self, record: &mut ProcessRecord) {
        let last = self.parts.iter().max_by_key(|it| it.sampled.last);
        let Some(last) = last.filter(|it| !it.is_as(record)) else { return };
        (record.comm, record.labels) = (Arc::clone(&last.comm), last.labels.clone());
        // Samples know their executable, but not its script.
        let path = last.executable.as_ref().map(|binary| &binary.path);
        let has_that_executable = |program: &Arc<str>| {
            let rest = path.and_then(|path| program.strip_prefix(&**path));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
        };
        record.program = record.program.take().filter(has_that_executable).or_else(|| path.cloned());
    }

    /// The parts whose name or labels are not those of `record`, largest first.
    pub fn apart_from(self, record: &ProcessRecord) -> Vec<EarlierCpu> {
        let earlier = |Part { comm, labels, sampled, .. }| EarlierCpu {
            comm,
            labels,
            cpu: Duration::from_nanos(sampled.nanos),
        };
        let mut parts: Vec<_> = self.parts.into_iter().filter(|it| !it.is_as(record)).map(earlier).collect();
        parts.sort_by_key(|it| Reverse(it.cpu));
        parts
    }
}

impl Part {
    fn is_as(&self, record: &ProcessRecord) -> bool {
        self.comm == record.comm && self.labels == record.labels
    }
}
