//! Lines up processes, binaries and the paths of sources.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::{Renames, sole_pairs, without_numbers};
use crate::analysis::native_origin::{file_name, is_library};
use crate::model::{Binary, Frame, FrameKind, Function, Profile, Task};

/// Gives the processes of `base` the names of their counterparts in `new`.
pub fn rename_processes(base: &mut Profile, new: &Profile) -> Renames {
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
    processes
}

/// The file names that the binaries of `base` have in `new`.
pub fn pair_binaries(base: &Profile, new: &Profile) -> Renames {
    pair_programs(binary_weights(base), binary_weights(new))
}

/// Two versions are built and installed in different folders. Gives the binaries and sources of `base` the paths of `new`.
pub fn adopt_paths(base: &mut Profile, new: &Profile, binaries: &Renames) {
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
/// is not among the other side's becomes one function.
pub fn merge_unnamed(base: &mut Profile, new: &mut Profile, binaries: &Renames) {
    let [base_builds, new_builds] = [&*base, &*new].map(builds);
    merge_unnamed_of(base, &new_builds, binaries);
    merge_unnamed_of(new, &base_builds, &Renames::new());
}

fn merge_unnamed_of(profile: &mut Profile, other: &HashSet<(Arc<str>, Arc<str>)>, binaries: &Renames) {
    for frame in profile.frames.iter_mut().filter(|frame| !frame.named && frame.kind == FrameKind::Native) {
        if let Some((name, _)) = frame.binary.as_deref().map(build_of).filter(|build| !other.contains(build))
        {
            let name = format!("[unnamed in {}]", binaries.get(&name).unwrap_or(&name));
            Arc::make_mut(frame).functions = Frame::plain(FrameKind::Native, name).functions;
        }
    }
}
