//! Gives different functions of one name different names, since every viewer merges rows by name.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet};

use super::{Binary, Definition, Frame, FrameKind, Function, Linkage};

/// One use of a name.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Use<'a> {
    binary: Option<&'a Binary>,
    definition: Option<&'a Definition>,
    file: Option<&'a str>,
    is_in_profile: bool,
}

/// Functions are confused only if this is the same. Text formats mark the kernel's.
type Key<'a> = (&'a str, FrameKind);

fn key<'a>(frame: &Frame, function: &'a Function) -> Key<'a> {
    (&function.name, if frame.kind == FrameKind::Go { FrameKind::Native } else { frame.kind })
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
        None => frame.kind == FrameKind::Java,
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

    let mut names: HashMap<(Key<'_>, Use<'_>), Option<Arc<str>>> = HashMap::new();
    let none = HashSet::new();
    let mut renamed = frames.to_vec();
    for (frame, copy) in frames.iter().zip(&mut renamed) {
        for (index, (key, it)) in uses(frame, true).enumerate() {
            let others = namesakes.get(&key).unwrap_or(&none);
            if (script_start(&it).is_some() || !others.is_empty())
                && let Some(name) = names.entry((key, it)).or_insert_with(|| qualified(key, it, others))
            {
                Arc::make_mut(copy).functions[index].name = Arc::clone(name);
            }
        }
    }
    renamed
}

/// None if the plain name will do.
fn qualified((name, _): Key<'_>, this: Use<'_>, all: &HashSet<Use<'_>>) -> Option<Arc<str>> {
    if script_start(&this).is_some() {
        return Some(format!("{name} ({})", script_place(name, this, all)?).into());
    }
    let near: Vec<Use<'_>> = all.iter().copied().filter(|it| it.binary == this.binary).collect();
    let own = parameters(&this);
    let is_overload = |it: &Use<'_>| !own.is_empty() && !["", own].contains(&parameters(it));
    let (overloads, alike): (Vec<_>, Vec<_>) = near.into_iter().partition(is_overload);
    let mut name = format!("{name}{}", if overloads.is_empty() { "" } else { own });
    let places: Vec<&str> = source_file(this, &alike).into_iter().chain(binary_name(this, all)).collect();
    if !places.is_empty() {
        name = format!("{name} ({})", places.join(", "));
    }
    (!overloads.is_empty() || !places.is_empty()).then(|| name.into())
}

fn parameters<'a>(it: &Use<'a>) -> &'a str {
    it.definition.map_or("", |definition| &definition.parameters)
}

fn linkage<'a>(it: &Use<'a>) -> Option<&'a Linkage> {
    it.definition.map(|definition| &definition.linkage)
}

/// The line and the column at which a script's function begins.
fn script_start(it: &Use<'_>) -> Option<(u32, u32)> {
    if let &Linkage::Script { line, column } = linkage(it)? { Some((line, column)) } else { None }
}

/// `tables.py`, `shop/tables.py` or `tables.py:12`.
fn script_place(name: &str, this: Use<'_>, all: &HashSet<Use<'_>>) -> Option<String> {
    let file = this.file?;
    let others = all.iter().filter_map(|it| it.file).filter(|other| *other != file);
    let least = if tail(file, 1) == "__init__.py" { 2 } else { 1 };
    let path = tail(file, others.map(|other| shared_parts(file, other) + 1).fold(least, usize::max));
    let is_anonymous = name.ends_with('>') && name != "<module>";
    let (line, column) = script_start(&this)?;
    let twins = || all.iter().filter(|it| it.file == this.file).filter_map(script_start);
    Some(if twins().any(|twin| twin.0 == line && twin.1 != column) {
        format!("{path}:{line}:{column}")
    } else if is_anonymous || twins().any(|twin| twin.0 != line) {
        format!("{path}:{line}")
    } else {
        path.to_owned()
    })
}

/// The file of a static function, if others in its binary are `alike` in name and parameters.
fn source_file<'a>(this: Use<'a>, alike: &[Use<'a>]) -> Option<&'a str> {
    // A symbol table has only the end of the path that debug information has.
    let is_same = |a: &str, b: &str| shared_parts(a, b) == a.split('/').count().min(b.split('/').count());
    // None for the global function.
    let home = |it: &Use<'a>| -> Option<Option<&'a str>> {
        let is_static_in =
            |file, it: &Use<'_>| matches!(linkage(it), Some(Linkage::Static(it)) if is_same(it, file));
        let may_be_global_in = |file, it: &Use<'_>| {
            linkage(it) == Some(&Linkage::Global) && it.file.is_none_or(|it| is_same(it, file))
        };
        match linkage(it)? {
            Linkage::Global | Linkage::Script { .. } => Some(None),
            Linkage::Derived(file)
                if alike.iter().any(|it| may_be_global_in(file, it))
                    && !alike.iter().any(|it| is_static_in(file, it)) =>
            {
                Some(None)
            }
            Linkage::Static(file) | Linkage::Derived(file) => Some(Some(file)),
        }
    };
    let file = home(&this)??;
    let others = alike.iter().filter_map(home).filter(|other| !other.is_some_and(|it| is_same(it, file)));
    Some(tail(file, others.map(|other| other.map_or(0, |it| shared_parts(file, it)) + 1).max()?))
}

/// The binary of a function that other binaries have too.
fn binary_name<'a>(this: Use<'a>, all: &HashSet<Use<'a>>) -> Option<&'a str> {
    let own = this.binary?;
    let parts_needed = all.iter().filter_map(|it| {
        let other = it.binary.filter(|other| other.path != own.path)?;
        let shared = shared_parts(&own.path, &other.path);
        // Under one file name, it may be a copy, or the release that this one is to be compared with.
        let is_copy = !own.build_id.is_empty() && own.build_id == other.build_id;
        (shared == 0 || (it.is_in_profile && !is_copy)).then_some(shared + 1)
    });
    Some(tail(&own.path, parts_needed.max()?))
}

/// How many parts two paths have in common at their ends.
fn shared_parts(one: &str, other: &str) -> usize {
    one.rsplit('/').zip(other.rsplit('/')).take_while(|(a, b)| a == b).count()
}

/// The last `parts` of `path`.
fn tail(path: &str, parts: usize) -> &str {
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(at, _)| &path[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: FrameKind, name: &str, binary: &str, parameters: &str, linkage: Linkage) -> Frame {
        let mut frame = Frame::plain(kind, name);
        frame.functions[0].definition = Some(Arc::new(Definition { parameters: parameters.into(), linkage }));
        frame.binary =
            (!binary.is_empty()).then(|| Arc::new(Binary { path: binary.into(), build_id: "".into() }));
        frame
    }

    fn native(binary: &str, linkage: Linkage) -> Frame {
        frame(FrameKind::Native, "f", binary, "", linkage)
    }

    fn python(name: &str, file: &str, line: u32) -> Frame {
        let mut frame = frame(FrameKind::Python, name, "", "", Linkage::Script { line, column: 0 });
        frame.functions[0].file = Some(file.into());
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
        let java = |parameters| frame(FrameKind::Java, "A.f", "", parameters, Linkage::Global);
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
