//! Shortens a list of stacks. Light ones are taken in groups, and one of each group stands for all of it.
//!
//! A group never crosses strata, so each stratum's samples and weight stay exact.

use super::stacks::{StackSet, Totals, Weighted};

/// Merges the rows that weigh less than their stratum's `threshold` into groups that weigh about that. `choose` picks a
/// group's stack. Rows must be sorted by stratum.
fn thin(
    rows: &mut Vec<Weighted>,
    threshold: impl Fn(u32) -> u64,
    mut choose: impl FnMut(&[Weighted], u64) -> usize,
) {
    let (mut kept, mut group, mut weight) = (Vec::new(), Vec::new(), 0_u64);
    for stratum in rows.chunk_by(|row, next| row.stratum == next.stratum) {
        let threshold = threshold(stratum[0].stratum);
        for (left, &row) in (0..stratum.len()).rev().zip(stratum) {
            if row.totals.weight >= threshold {
                kept.push(row);
            } else {
                group.push(row);
                weight = weight.saturating_add(row.totals.weight);
            }
            if !group.is_empty() && (weight >= threshold || left == 0) {
                let mut chosen = group[if group.len() > 1 { choose(&group, weight) } else { 0 }];
                let own = std::mem::take(&mut chosen.totals).own;
                group.drain(..).for_each(|row| chosen.totals += row.totals);
                (chosen.totals.own, weight) = (own, 0);
                kept.push(chosen);
            }
        }
    }
    *rows = kept;
}

/// A stratum's rows that [`thin_at_random`] has yet to pass on.
#[derive(Clone, Copy, Default)]
struct Pending {
    /// The latest stack, which the next row may have too.
    latest: Option<Weighted<u32>>,
    /// The light stacks before it, as the one that is chosen so far.
    group: Option<Weighted<u32>>,
}

/// Thins without looking at frames, as a lower rate would have. `rows` and the result are in the order of their
/// stacks, and strata are small numbers. The result depends on nothing but the arguments.
pub fn thin_at_random(
    rows: impl Iterator<Item = Weighted<u32>>,
    threshold: u64,
    seed: u64,
) -> Vec<Weighted<u32>> {
    let (mut random, mut kept, mut strata) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
    let mut pass_on = |row: Weighted<u32>, group: &mut Option<Weighted<u32>>| {
        if row.totals.weight >= threshold {
            return kept.push(row);
        }
        let sum = group.get_or_insert(Weighted { totals: Totals::default(), ..row });
        let own = sum.totals.own;
        sum.totals += row.totals;
        let is_chosen = random.u64(..sum.totals.weight.max(1)) < row.totals.weight;
        (sum.stack, sum.totals.own) = if is_chosen { (row.stack, row.totals.own) } else { (sum.stack, own) };
        kept.extend(group.take_if(|it| it.totals.weight >= threshold));
    };
    for row in rows {
        strata.resize(strata.len().max(row.stratum as usize + 1), Pending::default());
        match &mut strata[row.stratum as usize] {
            Pending { latest: Some(latest), .. } if latest.stack == row.stack => latest.totals += row.totals,
            Pending { latest, group } => latest.replace(row).into_iter().for_each(|it| pass_on(it, group)),
        }
    }
    strata.iter_mut().for_each(|it| it.latest.into_iter().for_each(|row| pass_on(row, &mut it.group)));
    kept.extend(strata.into_iter().filter_map(|it| it.group));
    kept.sort_by_key(|row| row.stack);
    kept
}

/// Thins so that each function's self and total time stay within a few thresholds, however many rows go.
///
/// Random choices would let those errors add up. Here each function carries its error forward, and a group keeps the
/// stack that reduces the sum of their squares most (herding).
pub fn thin_in_balance(rows: &mut Vec<Weighted>, set: &StackSet, threshold: impl Fn(u32) -> u64) {
    let order = set.tree.preorder();
    Weighted::sum(rows, |row| (row.stratum, order.rank(row.stack)));
    drop(order);
    // Two for each name: its total time, and its self time.
    let count = 2 * set.dictionary.name_count();
    // Without dither, a function that never makes up half a group would vanish from every block.
    let mut random = fastrand::Rng::with_seed(rows.len() as u64);
    let dither: Vec<f32> = (0..count).map(|_| random.f32()).collect();
    let (mut owed, mut seen_in, mut turn) = (vec![0.0_f64; count], vec![0_usize; count], 0);
    let (mut features, mut ends): (Vec<usize>, Vec<usize>) = Default::default();

    thin(rows, threshold, |group, weight| {
        features.clear();
        ends.splice(.., [0]);
        for row in group {
            turn += 1;
            let names = set.tree.frames(row.stack).flat_map(|frame| set.dictionary.names(frame.0));
            let mut totals = names.map(|name| 2 * name as usize).peekable();
            let leaf = totals.peek().map(|total| total + 1);
            for feature in leaf.into_iter().chain(totals) {
                if std::mem::replace(&mut seen_in[feature], turn) != turn {
                    owed[feature] += row.totals.weight as f64;
                    features.push(feature);
                }
            }
            ends.push(features.len());
        }
        let features_of = |row: usize| features[ends[row]..ends[row + 1]].iter().copied();
        let cost =
            |row| features_of(row).map(|it| weight as f64 * f64::from(dither[it]) - owed[it]).sum::<f64>();
        let costs = (0..group.len()).map(|row| (cost(row), row));
        let best = costs.min_by(|one, other| one.0.total_cmp(&other.0)).map_or(0, |(_, row)| row);
        features_of(best).for_each(|feature| owed[feature] -= weight as f64);
        best
    });
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::model::{Frame, FrameKind};
    use crate::trace::FrameId;

    const SAMPLES: u64 = 60_000;

    /// Stacks that rarely repeat, and whose functions are scattered over the tree.
    fn scattered() -> (StackSet, Vec<Weighted>) {
        let (mut set, mut random) = (StackSet::default(), fastrand::Rng::with_seed(1));
        let frames: Vec<_> = (0..400)
            .map(|number| {
                FrameId(set.dictionary.intern(&Frame::plain(FrameKind::Native, format!("f{number}")), 0))
            })
            .collect();
        let sample = |number| {
            let stack: Vec<_> =
                (0..random.usize(3..30)).map(|_| frames[(random.f64().powi(4) * 400.0) as usize]).collect();
            let totals = Totals { samples: 1, own: 1, weight: 10 };
            Weighted { stack: set.tree.intern(&stack), stratum: (number % 7) as u32, totals }
        };
        let rows = (0..SAMPLES).map(sample).collect();
        (set, rows)
    }

    /// The most percentage points by which any function's self or total time differs.
    fn worst_error(set: &StackSet, before: &[Weighted], after: &[Weighted]) -> f64 {
        let mut errors: HashMap<(u32, bool), f64> = HashMap::new();
        for (row, sign) in before.iter().map(|row| (row, 1.0)).chain(after.iter().map(|row| (row, -1.0))) {
            let mut keys: Vec<_> = set.tree.frames(row.stack).map(|frame| (frame.0, false)).collect();
            keys.push((keys[0].0, true));
            keys.sort_unstable();
            keys.dedup();
            keys.into_iter()
                .for_each(|key| *errors.entry(key).or_default() += sign * row.totals.weight as f64);
        }
        errors.values().fold(0.0, |worst, error| error.abs().max(worst)) * 10.0 / SAMPLES as f64
    }

    fn strata(rows: &[Weighted]) -> [(u64, u64); 7] {
        let mut sums = [Totals::default(); 7];
        rows.iter().for_each(|row| sums[row.stratum as usize] += row.totals);
        sums.map(|it| (it.samples, it.weight))
    }

    #[test]
    fn balance_keeps_functions_several_times_truer_than_chance_and_both_keep_totals() {
        let (set, all) = scattered();
        let mut balanced = all.clone();
        thin_in_balance(&mut balanced, &set, |_| 400);
        let numbered = (0..).zip(&all).map(|(stack, &Weighted { stratum, totals, .. })| Weighted {
            stack,
            stratum,
            totals,
        });
        let unnumbered = |row: Weighted<u32>| Weighted { totals: row.totals, ..all[row.stack as usize] };
        let random: Vec<_> = thin_at_random(numbered, 400, 1).into_iter().map(unnumbered).collect();
        for rows in [&balanced, &random] {
            assert_eq!(strata(rows), strata(&all));
            assert!((1400..1600).contains(&rows.len()), "{}", rows.len());
        }
        let [balanced, random] = [balanced, random].map(|rows| worst_error(&set, &all, &rows));
        assert!(balanced < 0.5 && balanced * 3.0 < random, "{balanced} and {random} points");
    }

    #[test]
    fn heavy_stack_stays_exact_among_light_ones() {
        let (set, mut rows) = scattered();
        let heavy = Weighted { totals: Totals { samples: 50, own: 50, weight: 500 }, stratum: 9, ..rows[0] };
        rows.push(heavy);
        rows.iter_mut().skip(1).step_by(2).for_each(|row| row.stratum = 9);
        thin_in_balance(&mut rows, &set, |_| 400);
        assert!(
            rows.iter().any(|row| (row.stack, row.stratum, row.totals) == (heavy.stack, 9, heavy.totals))
        );
    }
}
