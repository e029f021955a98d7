//! Gives different functions of one name different names, since every viewer merges rows by name.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet};

use super::namesakes::{Namesakes, Use};
use super::{Binary, Frame, FrameKind, Function};

/// Functions are confused only if this is the same. Text formats mark the kernel's.
type Key<'a> = (&'a str, FrameKind);

fn key<'a>(frame: &Frame, function: &'a Function) -> Key<'a> {
    let is_compiled_ahead = frame.kind.language().is_some() && frame.binary.is_some();
    (&function.name, if is_compiled_ahead { FrameKind::Native } else { frame.kind })
}

fn uses(frame: &Frame, is_in_profile: bool) -> impl Iterator<Item = (Key<'_>, Use<'_>)> {
    frame.functions.iter().map(move |function| {
        let (definition, file) = (function.definition.as_deref(), function.file.as_deref());
        (key(frame, function), Use { binary: frame.binary.as_deref(), definition, file, is_in_profile })
    })
}

/// Adds to the names in `frames` what tells them apart: `add(int)`, `helper (a.c)`, `main (nginx)`. A script's
/// function always gets its file.
///
/// The frames that are `known` beyond the profile count too, so that a name does not depend on whether its
/// namesake happened to be sampled. Those of binaries that the profile lacks do only if it `is_of_all` processes.
pub fn disambiguate<'a>(
    frames: &[Arc<Frame>],
    known: impl Iterator<Item = &'a Arc<Frame>> + Clone,
    is_of_all: bool,
) -> Vec<Arc<Frame>> {
    let binaries: HashSet<&Binary> = frames.iter().filter_map(|frame| frame.binary.as_deref()).collect();
    // Another release of a script has other paths and lines, and must compare equal to this one.
    let known = known.filter(|frame| match &frame.binary {
        Some(binary) => is_of_all || binaries.contains(&**binary),
        None => frame.kind.language().is_some_and(|it| it.has_overloads),
    });
    let own = || frames.iter().flat_map(|frame| uses(frame, true));

    // Nearly all names have one use, so only hashes are kept of them. None stands for several uses.
    let hasher = DefaultHashBuilder::default();
    let mut sole_uses: HashMap<u64, Option<u64>> = HashMap::new();
    let hash = |it: Use<'_>| hasher.hash_one((it.binary, it.definition, it.file));
    for (key, it) in own() {
        let hash = Some(hash(it));
        sole_uses.entry(hasher.hash_one(key)).or_insert(hash).take_if(|sole| Some(*sole) != hash);
    }
    for (key, it) in known.clone().flat_map(|frame| uses(frame, false)) {
        sole_uses.entry(hasher.hash_one(key)).and_modify(|sole| _ = sole.take_if(|sole| *sole != hash(it)));
    }
    let mut namesakes: HashMap<Key<'_>, HashSet<Use<'_>>> = HashMap::new();
    for (key, it) in own().chain(known.flat_map(|frame| uses(frame, false))) {
        if sole_uses.get(&hasher.hash_one(key)) == Some(&None) {
            namesakes.entry(key).or_default().insert(it);
        }
    }

    let namesakes: HashMap<Key<'_>, Namesakes<'_>> =
        namesakes.iter().map(|(key, uses)| (*key, Namesakes::new(uses))).collect();

    let mut names: HashMap<(Key<'_>, Use<'_>), Option<Arc<str>>> = HashMap::new();
    let none = Namesakes::default();
    let mut renamed = frames.to_vec();
    for (frame, copy) in frames.iter().zip(&mut renamed) {
        for (index, (key, it)) in uses(frame, true).enumerate() {
            if let Some(others) = namesakes.get(&key).or(it.script_start().map(|_| &none))
                && let Some(name) =
                    names.entry((key, it)).or_insert_with(|| others.qualified(key.0, &it).map(Arc::from))
            {
                Arc::make_mut(&mut Arc::make_mut(copy).functions)[index].name = Arc::clone(name);
            }
        }
    }
    renamed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Definition, Linkage};

    fn frame(kind: FrameKind, name: &str, binary: &str, parameters: &str, linkage: Linkage) -> Frame {
        let mut frame = Frame::plain(kind, name);
        Arc::make_mut(&mut frame.functions)[0].definition =
            Some(Arc::new(Definition::new(parameters, linkage)));
        frame.binary = (!binary.is_empty()).then(|| Arc::new(Binary::new(binary, "")));
        frame
    }

    fn native(binary: &str, linkage: Linkage) -> Frame {
        frame(FrameKind::Native, "f", binary, "", linkage)
    }

    fn python(name: &str, file: &str, line: u32) -> Frame {
        let mut frame =
            frame(crate::runtime::kind_named("python"), name, "", "", Linkage::Script { line, column: 0 });
        Arc::make_mut(&mut frame.functions)[0].file = Some(file.into());
        frame
    }

    fn names<const N: usize>(frames: [Frame; N], known: &[Frame]) -> Vec<String> {
        let known: Vec<_> = known.iter().cloned().map(Arc::new).collect();
        let frames = disambiguate(&frames.map(Arc::new), known.iter(), false);
        frames.iter().map(|frame| frame.functions[0].name.to_string()).collect()
    }

    #[test]
    fn script_has_as_much_of_its_path_as_tells_it_apart() {
        let frames = [
            python("run", "/srv/shop/tables.py", 1),
            python("run", "/srv/bank/tables.py", 1),
            python("run", "/srv/a.py", 1),
            python("run", "/srv/a.py", 9),
            python("sort", "/srv/shop/tables.py", 5),
            python("<module>", "/srv/shop/__init__.py", 1),
            python("f.<locals>.<lambda>", "a.py", 3),
        ];
        let expected = [
            "run (shop/tables.py)",
            "run (bank/tables.py)",
            "run (a.py:1)",
            "run (a.py:9)",
            "sort (tables.py)",
            "<module> (shop/__init__.py)",
            "f.<locals>.<lambda> (a.py:3)",
        ];
        assert_eq!(names(frames, &[python("sort", "/old/shop/tables.py", 4)]), expected);
    }

    #[test]
    fn hundred_thousand_namesakes_stay_apart() {
        let each = |number: usize| {
            let (file, linkage) = (format!("/{number}/a"), [Linkage::Static, Linkage::Derived][number % 2]);
            [
                python("run", &file, 1),
                python("g", "a", number as u32),
                native("/w", linkage(file.as_str().into())),
                native(&file, Linkage::Global),
            ]
        };
        let frames: Vec<_> = (0..25_000).flat_map(each).map(Arc::new).collect();
        let renamed = disambiguate(&frames, frames.iter(), true);
        assert_eq!(renamed.iter().map(|it| &it.functions[0].name).collect::<HashSet<_>>().len(), 100_000);
    }

    #[test]
    fn parts_of_a_function_stay_with_it() {
        let [own, part] =
            [Linkage::Static, Linkage::Derived].map(|it| move |file: &str| native("/w", it(file.into())));
        assert_eq!(names([native("/w", Linkage::Global), part("a.c")], &[]), ["f", "f"]);
        assert_eq!(names([own("/src/a.c"), part("a.c")], &[]), ["f", "f"]);
        let frames = [native("/w", Linkage::Global), own("/src/a.c"), part("a.c"), own("b.c")];
        assert_eq!(names(frames, &[]), ["f", "f (a.c)", "f (a.c)", "f (b.c)"]);
    }

    #[test]
    fn name_does_not_depend_on_whether_the_overload_was_sampled() {
        let java =
            |parameters| frame(crate::runtime::kind_named("java"), "A.f", "", parameters, Linkage::Global);
        assert_eq!(names([java("(int)")], &[java("()")]), ["A.f(int)"]);
        assert_eq!(names([java("(int)")], &[java("(int)")]), ["A.f"]);
    }

    #[test]
    fn only_the_profiles_binaries_count() {
        let global = |path| native(path, Linkage::Global);
        assert_eq!(names([global("/a/w")], &[global("/a/v")]), ["f"]);
        assert_eq!(names(["/a/w", "/b/w", "/a/v"].map(global), &[]), ["f (a/w)", "f (b/w)", "f (v)"]);
    }
}
