//! Lines up functions whose names differ in their parameters, places or lines.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;

use super::{Renames, one_sided, without_numbers};
use crate::analysis::native_origin::file_name;
use crate::model::{FrameKind, Function, Profile};

/// What should stay the same about a function from one version to the next.
#[derive(Eq, Hash, PartialEq)]
struct FunctionKey {
    kind: FrameKind,
    /// Its name without parameters and places.
    bare: String,
    /// The file name of its binary, as the new side has it.
    binary: String,
    /// Without a binary: the file name of its script, without numbers.
    script: String,
}

impl FunctionKey {
    /// The name for all functions with this key, of which one is called `name`.
    fn common_name(&self, name: &str) -> Arc<str> {
        if self.script.is_empty() {
            self.bare.as_str().into()
        } else {
            format!("{} ({})", self.bare, script_of(name)).into()
        }
    }
}

/// Renames the functions of `base` as `new` has them, or those of both to something coarser.
pub fn rename(base: &mut Profile, new: &mut Profile, binaries: &Renames) {
    let keys = [function_keys(base, binaries), function_keys(new, &Renames::new())];
    let mut renames = Renames::new();
    for (key, names) in one_sided(&keys) {
        // Each side has as much detail in a name as it needs. Where that leaves a doubt, all become one.
        let common = match (&names[0][..], &names[1][..]) {
            ([], _) | (_, []) => continue,
            ([_], [new]) => Arc::clone(new),
            (_, [new, ..]) => key.common_name(new),
        };
        renames.extend(names.concat().into_iter().map(|name| (Arc::clone(name), Arc::clone(&common))));
    }
    renames.extend(merge_moved(&keys));
    for frame in base.frames.iter_mut().chain(&mut new.frames) {
        for level in 0..frame.functions.len() {
            if let Some(name) = renames.get(&frame.functions[level].name) {
                Arc::make_mut(&mut Arc::make_mut(frame).functions)[level].name = Arc::clone(name);
            }
        }
    }
}

/// Namesakes in a script are told apart by their lines. Unless both sides have the same lines, one may have moved to
/// where another was, so they all become one function.
fn merge_moved(sides: &[HashMap<Arc<str>, FunctionKey>; 2]) -> Renames {
    let mut namesakes: HashMap<&FunctionKey, [BTreeSet<&Arc<str>>; 2]> = HashMap::new();
    for (side, keys) in sides.iter().enumerate() {
        for (name, key) in
            keys.iter().filter(|(name, key)| !key.script.is_empty() && split_places(name).1.contains(':'))
        {
            namesakes.entry(key).or_default()[side].insert(name);
        }
    }
    let mut renames = Renames::new();
    for (key, [old, new]) in namesakes {
        if let Some(first) =
            new.first().filter(|_| old != new && !old.is_empty() && old.len() + new.len() > 2)
        {
            let common = key.common_name(first);
            renames.extend(old.union(&new).map(|&name| (Arc::clone(name), Arc::clone(&common))));
        }
    }
    renames
}

/// `name` and its places, from such as `helper (a.c, api-1.0)` or `<lambda> (shop/tables.py:12)`.
fn split_places(name: &str) -> (&str, &str) {
    name.strip_suffix(')').and_then(|it| it.rsplit_once(" (")).unwrap_or((name, ""))
}

fn script_of(name: &str) -> &str {
    file_name(split_places(name).1).split(':').next().unwrap_or_default()
}

/// `add` from `add(int, void (*)(int)) const`.
fn without_parameters(name: &str) -> &str {
    let (whole, mut depth) = (name.trim_end_matches(" const"), 0_i32);
    let opening = whole.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    let bare = opening.filter(|_| whole.ends_with(')')).map(|at| &whole[..at]);
    bare.filter(|bare| !bare.is_empty() && !bare.ends_with("operator")).unwrap_or(name)
}

fn function_keys(profile: &Profile, binaries: &Renames) -> HashMap<Arc<str>, FunctionKey> {
    let mut keys = HashMap::new();
    for frame in profile.frames.iter().filter(|frame| frame.kind != FrameKind::Marker) {
        let binary = frame.binary.as_ref().map_or("", |it| file_name(&it.path));
        for Function { name, .. } in &*frame.functions {
            keys.entry(Arc::clone(name)).or_insert_with(|| FunctionKey {
                kind: frame.kind,
                bare: without_parameters(split_places(name).0).to_owned(),
                binary: binaries.get(binary).map_or(binary, |renamed| renamed).to_owned(),
                script: if binary.is_empty() { without_numbers(script_of(name)) } else { String::new() },
            });
        }
    }
    keys
}
