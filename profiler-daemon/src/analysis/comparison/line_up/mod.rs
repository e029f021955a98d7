//! Gives two versions the same names for the same things: `api-1.0` and `api-2.0`, or a lambda that has moved.
//!
//! Names that both sides have stay, unless they differ from others only by a line that may have moved.

mod functions;
mod programs;

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;

use crate::model::Profile;

/// New names by old ones.
type Renames = HashMap<Arc<str>, Arc<str>>;

/// Renames the processes, binaries and functions of `base` as `new` has them, or those of both to something coarser.
/// Returns the renames of processes.
pub fn line_up(base: &mut Profile, new: &mut Profile) -> Renames {
    let processes = programs::rename_processes(base, new);
    let binaries = programs::pair_binaries(base, new);
    programs::merge_unnamed(base, new, &binaries);
    functions::rename(base, new, &binaries);
    programs::adopt_paths(base, new, &binaries);
    processes
}

/// Pairs the one-sided names that are alone with their key on each side.
fn sole_pairs<Key: Eq + Hash>(sides: &[HashMap<Arc<str>, Key>; 2]) -> Renames {
    let sole = |[old, new]: [Vec<&Arc<str>>; 2]| match (&old[..], &new[..]) {
        ([old], [new]) => Some((Arc::clone(old), Arc::clone(new))),
        _ => None,
    };
    one_sided(sides).into_values().filter_map(sole).collect()
}

/// By their keys, the names that only the first side has, and those that only the second has.
fn one_sided<Key: Eq + Hash>(sides: &[HashMap<Arc<str>, Key>; 2]) -> HashMap<&Key, [Vec<&Arc<str>>; 2]> {
    let mut names: HashMap<&Key, [Vec<&Arc<str>>; 2]> = HashMap::new();
    for side in [0, 1] {
        for (name, key) in sides[side].iter().filter(|(name, _)| !sides[1 - side].contains_key(*name)) {
            names.entry(key).or_default()[side].push(name);
        }
    }
    names.values_mut().flatten().for_each(|list| list.sort_unstable());
    names
}

/// `name` without what may be a version or a line number.
fn without_numbers(name: &str) -> String {
    name.replace(|it: char| it.is_ascii_digit() || ".-_:".contains(it), "")
}
