//! Gives two versions the same names for the same things: `api-1.0` and `api-2.0`, or a lambda that has moved.
//!
//! Names that both sides have stay, unless they differ from others only by a line that may have moved.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::analysis::native_origin::{file_name, is_library};
use crate::model::{Binary, Frame, FrameKind, Function, Profile, Task};

/// New names by old ones.
type Renames = HashMap<Arc<str>, Arc<str>>;

/// Renames the processes, binaries and functions of `base` as `new` has them, or those of both to something coarser.
/// Returns the renames of processes.
pub fn line_up(base: &mut Profile, new: &mut Profile) -> Renames {
    let processes = pair_programs(process_weights(base), process_weights(new));
    let mut tasks: HashMap<*const Task, (Arc<Task>, Arc<Task>)> = HashMap::new();
    for task in base.samples.iter_mut().map(|sample| &mut sample.task) {
        if let Some(comm) = processes.get(&task.comm) {
            // The old one is held, so that no other gets its address.
            let rename =
                || (Arc::clone(task), Arc::new(Task { comm: Arc::clone(comm), ..Task::clone(task) }));
            *task = Arc::clone(&tasks.entry(Arc::as_ptr(task)).or_insert_with(rename).1);
        }
    }
    let binaries = pair_programs(binary_weights(base), binary_weights(new));
    let [base_builds, new_builds] = [&*base, &*new].map(builds);
    merge_unnamed(base, &new_builds, &binaries);
    merge_unnamed(new, &base_builds, &Renames::new());

    let keys = [function_keys(base, &binaries), function_keys(new, &Renames::new())];
    let mut renames = Renames::new();
    for (key, names) in one_sided(&keys) {
        // Each side has as much detail in a name as it needs. Where that leaves a doubt, all become one.
        let common = match (&names[0][..], &names[1][..]) {
            ([], _) | (_, []) => continue,
            ([_], [new]) => Arc::clone(new),
            (_, [new, ..]) if !key.script.is_empty() => format!("{} ({})", key.bare, script_of(new)).into(),
            _ => key.bare.as_str().into(),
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
    adopt_paths(base, new, &binaries);
    processes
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
            let common: Arc<str> = format!("{} ({})", key.bare, script_of(first)).into();
            renames.extend(old.union(&new).map(|&name| (Arc::clone(name), Arc::clone(&common))));
        }
    }
    renames
}

/// Two versions are built and installed in different folders. Gives the binaries and sources of `base` the paths of `new`.
fn adopt_paths(base: &mut Profile, new: &Profile, binaries: &Renames) {
    let paths = |profile: &Profile, renames: &Renames| -> HashMap<Arc<str>, Arc<str>> {
        let distinct: HashSet<&Arc<str>> =
            profile.frames.iter().filter_map(|it| Some(&it.binary.as_ref()?.path)).collect();
        let name = |path| renames.get(file_name(path)).cloned().unwrap_or_else(|| file_name(path).into());
        distinct.into_iter().map(|path| (Arc::clone(path), name(path))).collect()
    };
    let moved = sole_pairs(&[paths(base, binaries), paths(new, &Renames::new())]);
    let functions = new.frames.iter().flat_map(|frame| &*frame.functions);
    let files: HashMap<&str, &Arc<str>> =
        functions.filter_map(|it| Some((&*it.name, it.file.as_ref()?))).collect();
    for frame in &mut base.frames {
        if let Some((binary, path)) = frame.binary.as_ref().and_then(|it| Some((it, moved.get(&it.path)?))) {
            let binary = Binary { path: Arc::clone(path), ..Binary::clone(binary) };
            Arc::make_mut(frame).binary = Some(Arc::new(binary));
        }
        for level in 0..frame.functions.len() {
            let Function { name, file: Some(old), .. } = &frame.functions[level] else { continue };
            if let Some(&file) =
                files.get(&**name).filter(|&&new| new != old && file_name(new) == file_name(old))
            {
                Arc::make_mut(&mut Arc::make_mut(frame).functions)[level].file = Some(Arc::clone(file));
            }
        }
    }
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

/// Pairs programs whose names differ only in numbers, and else those that each have most of their side's weight.
fn pair_programs(base: HashMap<Arc<str>, f64>, new: HashMap<Arc<str>, f64>) -> Renames {
    let stems =
        |side: &HashMap<Arc<str>, f64>| side.keys().map(|it| (Arc::clone(it), without_numbers(it))).collect();
    let mut pairs = sole_pairs(&[stems(&base), stems(&new)]);
    let is_paired = |name: &Arc<str>| pairs.iter().any(|(old, new)| old == name || new == name);
    let dominant = |own: &HashMap<Arc<str>, f64>, other: &HashMap<Arc<str>, f64>| {
        let (name, _) = own.iter().find(|(_, share)| **share > 0.5)?;
        Some(Arc::clone(name)).filter(|name| !other.contains_key(name) && !is_paired(name))
    };
    let last = dominant(&base, &new).zip(dominant(&new, &base));
    pairs.extend(last);
    pairs
}

/// The share of each name of a process.
fn process_weights(profile: &Profile) -> HashMap<Arc<str>, f64> {
    let (mut shares, total) = (HashMap::<Arc<str>, f64>::new(), profile.total() as f64);
    for sample in &profile.samples {
        *shares.entry(Arc::clone(&sample.task.comm)).or_default() += sample.weight as f64 / total;
    }
    shares
}

/// By the file name of each binary: the share of the stacks in which it is the first executable.
fn binary_weights(profile: &Profile) -> HashMap<Arc<str>, f64> {
    let is_program: Vec<bool> =
        profile.frames.iter().map(|it| it.binary.as_ref().is_some_and(|it| !is_library(&it.path))).collect();
    let (mut of_frame, total) = (vec![0.0; profile.frames.len()], profile.total() as f64);
    for sample in &profile.samples {
        let first = sample.stack.iter().find(|&&frame| is_program[frame as usize]);
        first.into_iter().for_each(|&frame| of_frame[frame as usize] += sample.weight as f64 / total);
    }
    let mut shares: HashMap<&str, f64> = HashMap::new();
    for (frame, share) in profile.frames.iter().zip(of_frame) {
        frame.binary.iter().for_each(|binary| *shares.entry(file_name(&binary.path)).or_default() += share);
    }
    shares.into_iter().map(|(name, share)| (name.into(), share)).collect()
}

fn build_of(binary: &Binary) -> (Arc<str>, Arc<str>) {
    (file_name(&binary.path).into(), Arc::clone(&binary.build_id))
}

fn builds(profile: &Profile) -> HashSet<(Arc<str>, Arc<str>)> {
    let distinct: HashSet<&Binary> =
        profile.frames.iter().filter_map(|frame| frame.binary.as_deref()).collect();
    distinct.into_iter().map(build_of).collect()
}

/// Code without a symbol is named by its offset, which means nothing in another build. All such code of a binary that
/// is not among the `other` side's becomes one function.
fn merge_unnamed(profile: &mut Profile, other: &HashSet<(Arc<str>, Arc<str>)>, binaries: &Renames) {
    for frame in profile.frames.iter_mut().filter(|frame| !frame.named && frame.kind == FrameKind::Native) {
        if let Some((name, _)) = frame.binary.as_deref().map(build_of).filter(|build| !other.contains(build))
        {
            let name = format!("[unnamed in {}]", binaries.get(&name).unwrap_or(&name));
            Arc::make_mut(frame).functions = Frame::plain(FrameKind::Native, name).functions;
        }
    }
}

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
