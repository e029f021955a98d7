//! Shortens a list of weighted stacks so that every share stays true, as a lower rate would have.

/// Keeps about `keep` of `items`, each of which has a `weight`, and keeps their sum.
///
/// Those above a threshold stay as they are. The others pass their weight on, and whichever brings the sum
/// to the threshold stays with that. So any run of items, such as one thread's, is off by less than it.
pub fn thin<T>(items: &mut Vec<T>, keep: usize, weight: impl Fn(&mut T) -> &mut u64) {
    if items.len() <= keep {
        return;
    }
    let keep = keep.max(1) as u64;
    let mut threshold = items.iter_mut().map(|item| *weight(item)).sum::<u64>().div_ceil(keep).max(1);
    // Heavy items take one place each, however heavy, which leaves more places for the light ones.
    for _ in 0..4 {
        let (mut heavy, mut light) = (0, 0_u64);
        for weight in items.iter_mut().map(|item| *weight(item)) {
            if weight >= threshold { heavy += 1 } else { light += weight }
        }
        threshold = light.div_ceil(keep.saturating_sub(heavy).max(1)).clamp(1, threshold);
    }
    let (mut carried, mut left) = (0, items.len());
    items.retain_mut(|item| {
        let weight = weight(item);
        left -= 1;
        if *weight < threshold || left == 0 {
            carried += *weight;
            *weight = if left == 0 { carried } else { carried / threshold * threshold };
            carried -= *weight;
        }
        *weight > 0
    });
    items.shrink_to_fit();
}

#[cfg(test)]
mod tests {
    use super::thin;

    #[test]
    fn heavy_items_are_exact_and_runs_of_light_ones_keep_their_shares() {
        let weight = |index: u64| if index.is_multiple_of(1000) { 5000 } else { 1 + index % 3 };
        let mut items: Vec<(u64, u64)> = (0..100_000).map(|index| (index, weight(index))).collect();
        thin(&mut items, 1000, |item| &mut item.1);
        assert!((990..=1001).contains(&items.len()), "{}", items.len());
        assert_eq!(items.iter().filter(|item| item.0.is_multiple_of(1000) && item.1 == 5000).count(), 100);
        for (end, tolerance) in [(10_000, 250), (55_555, 250), (100_000, 0)] {
            let found: u64 = items.iter().filter(|item| item.0 < end).map(|item| item.1).sum();
            assert!(found.abs_diff((0..end).map(weight).sum()) <= tolerance, "{found} up to {end}");
        }
    }
}
