//! Compares a profile with a baseline: what has changed, by what factor, and whether that is more than noise.

mod line_up;
mod significance;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

pub use self::significance::NoiseTest;
use self::significance::{Observation, deviation};
use super::table::{Amount, Key, Sums, Table};
use crate::model::{Cause, Completeness, FrameKind, Profile, QueryError, Sample, TimeRange, Unit};

/// A function with less of the whole cannot fail the gate.
const LEAST_GATED_SHARE: f64 = 0.01;
/// A side may have lost this share of its samples, and still be judged. One lost sample must not fail a build.
const TOLERATED_LOSS: f64 = 0.01;
/// A function's callers and sole callees change about as much as it does. Of such rows, the innermost of the user's own
/// comes first, and then the leaf: each gets up to so many standard deviations, by how much of its change is there.
const BONUSES: [f64; 2] = [0.4, 0.2];

/// What is compared.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum By {
    /// The time itself, or the number of events.
    Seconds,
    /// That, over the time in which the chosen processes lived.
    Cores,
    /// The share of the side's total.
    Share,
}

impl By {
    /// Its name in parameters.
    pub fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Cores => "cores",
            Self::Share => "share",
        }
    }
}

impl FromStr for By {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = [Self::Seconds, Self::Cores, Self::Share]
            .into_iter()
            .find(|it| text.eq_ignore_ascii_case(it.name()));
        found.ok_or_else(|| "expected seconds, cores or share".to_owned())
    }
}

/// How to compare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    /// What is compared.
    pub by: By,
    /// How many requests the baseline and the new side have served, if that is to be divided by.
    pub per: Option<[f64; 2]>,
    /// The growth in percent beyond which the comparison fails.
    pub fail_above: Option<f64>,
}

/// What is known of one of the two profiles.
pub struct Side {
    /// The time that it covers.
    pub range: TimeRange,
    /// What it lacks.
    pub completeness: Completeness,
    /// All its samples.
    pub total: Amount,
    /// The seconds in which its processes lived, if that is known.
    pub lived: Option<f64>,
    /// The weight of a second or of one event, times the number of requests.
    scale: f64,
}

/// A weight in each of the measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figures {
    /// Or the number of events.
    pub seconds: f64,
    /// Or events per second.
    pub cores: f64,
    /// From 0 to 1.
    pub share: f64,
}

impl Figures {
    /// One of them.
    pub fn get(&self, by: By) -> f64 {
        match by {
            By::Seconds => self.seconds,
            By::Cores => self.cores,
            By::Share => self.share,
        }
    }
}

impl Side {
    fn new(profile: &Profile, per: f64) -> Self {
        let (mut total, counts) = (Amount::default(), &profile.completeness);
        profile.samples.iter().for_each(|sample| total.add(sample, profile.period));
        let lived = counts.lived.within(profile.range).map(|time| time.as_secs_f64()).filter(|&it| it > 0.0);
        let scale = per * if profile.kind.unit == Unit::Nanoseconds { 1e9 } else { 1.0 };
        Self { range: profile.range, completeness: counts.clone(), total, lived, scale }
    }

    /// What a weight is divided by, to give that measure. It is NaN if that is unknown.
    pub fn extent(&self, by: By) -> f64 {
        match by {
            By::Seconds => self.scale,
            By::Cores => self.scale * self.lived.unwrap_or(f64::NAN),
            By::Share => (self.total.weight + self.completeness.weight_filtered) as f64,
        }
    }

    /// `weight` in each measure.
    pub fn figures(&self, weight: u64) -> Figures {
        let [seconds, cores, share] =
            [By::Seconds, By::Cores, By::Share].map(|by| weight as f64 / self.extent(by));
        Figures { seconds, cores, share }
    }

    /// The weight of an ordinary sample.
    pub fn unit(&self) -> f64 {
        self.total.variance / self.total.weight as f64
    }

    fn observe(&self, Amount { weight, variance }: Amount, by: By) -> Observation {
        let (weight, counts) = (weight as f64, &self.completeness);
        let sampled = if weight > 0.0 { variance / weight } else { self.unit() };
        // Merging has moved weight between functions in lumps. It keeps the whole exact.
        let is_whole = weight == self.total.weight as f64 && counts.weight_filtered == 0;
        let moved = if is_whole { 0.0 } else { counts.samples_merged as f64 * self.unit() };
        let unit = sampled + counts.merged_at_once as f64 * (moved / weight.max(1.0)).min(1.0);
        Observation { weight, unit, extent: self.extent(by) }
    }

    fn is_incomplete(&self) -> bool {
        let tolerated = self.range.duration().mul_f64(TOLERATED_LOSS);
        self.completeness
            .missing
            .by_cause()
            .into_iter()
            .any(|(cause, time)| cause != Cause::Lost || time > tolerated)
    }
}

/// One row of a comparison. Its pairs have the baseline first.
pub struct Change<'a> {
    /// None for the whole.
    pub key: Option<&'a Key<'a>>,
    /// With all that it calls.
    pub total: [Figures; 2],
    /// Its self time.
    pub own: [Figures; 2],
    /// The new total over the old one, in what is compared. It is infinite for what is new.
    pub factor: f64,
    /// Whether its total has changed by more than sampling noise.
    pub is_significant: bool,
    /// Whether it has enough samples to tell.
    pub is_tested: bool,
    score: f64,
}

/// What the gate says.
pub enum Verdict<'c, 'a> {
    /// Nothing has grown by that much.
    Pass,
    /// This has, and perhaps more.
    Fail(&'c Change<'a>),
    /// A side lacks some of its time, so nothing can be said.
    Incomplete,
    /// There are too few samples for any test.
    TooFew,
}

impl Verdict<'_, '_> {
    /// The word for it in replies.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail(_) => "fail",
            Self::Incomplete | Self::TooFew => "incomplete",
        }
    }
}

/// Two profiles that are lined up.
pub struct Comparison {
    /// The samples of the baseline, and then those of the new side. All else is the new side's.
    pub both: Profile,
    /// How many are the baseline's.
    split: usize,
    /// The baseline, and the new side.
    pub sides: [Side; 2],
    /// How they are compared.
    pub terms: Terms,
    /// For each process of the baseline that has been renamed: its own name, by the new side's.
    pub base_names: BTreeMap<Arc<str>, Arc<str>>,
}

impl Comparison {
    /// Lines `base` up with `new`. Both must have samples.
    pub fn new(mut base: Profile, mut new: Profile, terms: Terms) -> Result<Self, QueryError> {
        if (base.kind.sample_type, base.kind.unit.name()) != (new.kind.sample_type, new.kind.unit.name()) {
            return Err(QueryError::Invalid(format!(
                "the baseline measures {}, and the new side {}: compare two profiles of one type",
                base.kind.sample_type, new.kind.sample_type
            )));
        }
        let [base_per, per] = terms.per.unwrap_or([1.0; 2]);
        let sides = [Side::new(&base, base_per), Side::new(&new, per)];
        if terms.by == By::Cores && sides.iter().any(|side| side.lived.is_none()) {
            return Err(QueryError::Invalid(
                "a side does not say for how long its chosen processes lived: compare by seconds or by share"
                    .into(),
            ));
        }
        let base_names =
            line_up::line_up(&mut base, &mut new).into_iter().map(|(old, new)| (new, old)).collect();
        let (split, first_frame) = (base.samples.len(), new.frames.len() as u32);
        base.samples.iter_mut().flat_map(|sample| &mut sample.stack).for_each(|frame| *frame += first_frame);
        new.frames.extend(base.frames.iter().map(Arc::clone));
        new.samples.splice(..0, base.samples);
        Ok(Self { both: new, split, sides, terms, base_names })
    }

    /// The samples of the baseline, and those of the new side.
    pub fn samples(&self) -> [&[Sample]; 2] {
        self.both.samples.split_at(self.split).into()
    }

    /// What brings the baseline's weights to the scale of the new side's.
    pub fn base_factor(&self) -> f64 {
        self.sides[1].extent(self.terms.by) / self.sides[0].extent(self.terms.by)
    }

    /// By how many standard deviations the second of `amounts` exceeds the first, if there is enough to tell.
    pub fn deviation(&self, amounts: [Amount; 2]) -> Option<f64> {
        let [base, new] = [0, 1].map(|side| self.sides[side].observe(amounts[side], self.terms.by));
        deviation(base, new)
    }

    /// The whole, and the rows of `table`, which is of [`Self::both`]. Significant growth comes first, then significant
    /// shrinking, then the rest; each by how sure it is.
    pub fn changes<'a>(&self, table: &'a Table<'a>) -> (Change<'a>, Vec<Change<'a>>, NoiseTest) {
        let [base, new] = self.samples().map(|samples| table.sums(samples));
        let rows = table.keys.iter().map(Some).zip(base.into_iter().zip(new).map(<[Sums; 2]>::from));
        let rows: Vec<_> = rows.filter(|(_, sums)| sums.iter().any(|it| it.total.weight > 0)).collect();
        let whole = (
            None,
            self.sides.each_ref().map(|side| Sums { own: side.total, total: side.total, as_own_code: 0 }),
        );
        let test = NoiseTest::of(
            rows.iter().chain([&whole]).map(|(_, sums)| self.deviation(sums.map(|it| it.total))),
        );

        let change = |(key, sums): (Option<&'a Key<'a>>, [Sums; 2])| {
            let (own, total) = (sums.map(|it| it.own), sums.map(|it| it.total));
            let figures =
                |amounts: [Amount; 2]| [0, 1].map(|side| self.sides[side].figures(amounts[side].weight));
            let (deviation, [before, after]) = (self.deviation(total), figures(total));
            let growth = |weights: [u64; 2]| weights[1] as f64 - weights[0] as f64 * self.base_factor();
            let parts = [sums.map(|it| it.as_own_code), own.map(|it| it.weight)].map(growth);
            let bonus =
                |(part, most): (f64, f64)| most * (part / growth(total.map(|it| it.weight))).clamp(0.0, 1.0);
            Change {
                key,
                total: [before, after],
                own: figures(own),
                factor: after.get(self.terms.by) / before.get(self.terms.by),
                is_significant: test.is_significant(deviation),
                is_tested: deviation.is_some(),
                score: deviation.map_or(0.0, |it| {
                    it.abs() + parts.into_iter().zip(BONUSES).map(bonus).fold(0.0, f64::max)
                }),
            }
        };
        let mut changes: Vec<_> = rows.into_iter().map(change).collect();
        let class = |it: &Change<'_>| (!it.is_significant, it.is_significant && it.factor < 1.0);
        changes.sort_by(|a, b| {
            let by_name = || a.key.map(|it| &it.name).cmp(&b.key.map(|it| &it.name));
            class(a).cmp(&class(b)).then(b.score.total_cmp(&a.score)).then_with(by_name)
        });
        (change(whole), changes, test)
    }

    /// What the gate says of these [changes](Self::changes), if there is one.
    pub fn verdict<'c, 'a>(&self, whole: &'c Change<'a>, rows: &'c [Change<'a>]) -> Option<Verdict<'c, 'a>> {
        let limit = 1.0 + self.terms.fail_above? / 100.0;
        if self.sides.iter().any(Side::is_incomplete) {
            return Some(Verdict::Incomplete);
        } else if !whole.is_tested {
            return Some(Verdict::TooFew);
        }
        // What is in every stack, such as `main`, is the whole under another name.
        let is_gated = |it: &&Change<'_>| {
            it.total != whole.total
                && it.key.is_some_and(|key| key.kind != FrameKind::Marker)
                && it.total[1].share >= LEAST_GATED_SHARE * whole.total[1].share
        };
        let first =
            rows.iter().filter(is_gated).chain([whole]).find(|it| it.is_significant && it.factor > limit);
        Some(first.map_or(Verdict::Pass, Verdict::Fail))
    }
}
