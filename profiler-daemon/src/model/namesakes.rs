//! Works out what tells a function from the others of its name.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};

use super::path_tails::{Paths, may_be_same, tail};
use super::{Binary, Definition, Linkage};

/// One use of a name.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct Use<'a> {
    pub binary: Option<&'a Binary>,
    pub definition: Option<&'a Definition>,
    pub file: Option<&'a str>,
    pub is_in_profile: bool,
}

impl<'a> Use<'a> {
    fn parameters(&self) -> &'a str {
        self.definition.map_or("", |definition| &definition.parameters)
    }

    fn linkage(&self) -> Option<&'a Linkage> {
        self.definition.map(|definition| &definition.linkage)
    }

    /// The line and the column at which a script's function begins.
    pub fn script_start(&self) -> Option<(u32, u32)> {
        if let &Linkage::Script { line, column } = self.linkage()? { Some((line, column)) } else { None }
    }

    /// The groups of its binary that it is a member of.
    fn groups(&self) -> [GroupKey<'a>; 2] {
        [(self.binary, None), (self.binary, Some(self.parameters()))]
    }
}

/// A binary, and the parameters of its functions unless they are all meant.
type GroupKey<'a> = (Option<&'a Binary>, Option<&'a str>);

/// Where a compiled function is defined.
#[derive(Clone, Copy)]
enum Home<'a> {
    Global,
    Static(&'a str),
}

/// Compiled functions of one name.
#[derive(Default)]
struct Group<'a> {
    /// The distinct lists of parameters that are known.
    overloads: HashSet<&'a str>,
    static_files: Paths<'a>,
    global_files: Paths<'a>,
    has_global_without_file: bool,
    /// The files of static functions and of their clones, cold parts and inlined copies.
    homes: Paths<'a>,
    has_global_home: bool,
}

/// All uses of one name. A target can make any number of them, so none is compared with all others.
#[derive(Default)]
pub struct Namesakes<'a> {
    scripts: Paths<'a>,
    script_starts: HashMap<&'a str, BTreeSet<(u32, u32)>>,
    groups: HashMap<GroupKey<'a>, Group<'a>>,
    binary_names: HashSet<&'a str>,
    binaries_in_profile: Paths<'a>,
    build_ids: HashMap<&'a str, HashSet<&'a str>>,
}

impl<'a> Namesakes<'a> {
    pub fn new(uses: &HashSet<Use<'a>>) -> Self {
        let mut all = Self::default();
        let compiled = || uses.iter().filter(|it| it.script_start().is_none());
        for (file, start) in uses.iter().filter_map(|it| it.file.zip(it.script_start())) {
            all.scripts.insert(file);
            all.script_starts.entry(file).or_default().insert(start);
        }
        compiled().for_each(|it| all.add_compiled(it));
        for it in compiled() {
            let Some(home) = all.home(it) else { continue };
            for key in it.groups() {
                let group = all.groups.entry(key).or_default();
                match home {
                    Home::Global => group.has_global_home = true,
                    Home::Static(file) => group.homes.insert(file),
                }
            }
        }
        all
    }

    fn add_compiled(&mut self, it: &Use<'a>) {
        for key in it.groups() {
            let group = self.groups.entry(key).or_default();
            group.overloads.extend(Some(it.parameters()).filter(|list| !list.is_empty()));
            match (it.linkage(), it.file) {
                (Some(Linkage::Static(file)), _) => group.static_files.insert(file),
                (Some(Linkage::Global), Some(file)) => group.global_files.insert(file),
                (Some(Linkage::Global), None) => group.has_global_without_file = true,
                _ => {}
            }
        }
        let Some(Binary { path, build_id, .. }) = it.binary else { return };
        self.binary_names.insert(tail(path, 1));
        if it.is_in_profile {
            self.binaries_in_profile.insert(path);
            self.build_ids.entry(path).or_default().insert(build_id);
        }
    }

    /// `name` with the detail that `this` needs. None if it needs none.
    pub fn qualified(&self, name: &str, this: &Use<'a>) -> Option<String> {
        if let Some(start) = this.script_start() {
            return Some(format!("{name} ({})", self.script_place(name, this.file?, start)));
        }
        let is_overloaded = self.groups.get(&(this.binary, None)).is_some_and(|it| it.overloads.len() > 1);
        let parameters = if is_overloaded { this.parameters() } else { "" };
        let places: Vec<&str> = self.source_file(this).into_iter().chain(self.binary_name(this)).collect();
        match places[..] {
            [] => (!parameters.is_empty()).then(|| format!("{name}{parameters}")),
            _ => Some(format!("{name}{parameters} ({})", places.join(", "))),
        }
    }

    /// `tables.py`, `shop/tables.py` or `tables.py:12`.
    fn script_place(&self, name: &str, file: &'a str, (line, column): (u32, u32)) -> String {
        let least = if tail(file, 1) == "__init__.py" { 2 } else { 1 };
        let path = tail(file, self.scripts.parts_needed(file, |_| true).unwrap_or(0).max(least));
        // Such as `<lambda>`, but not an operator, nor the top level of a file.
        let is_bracketed = name.strip_suffix('>').is_some_and(|it| it.ends_with(char::is_alphabetic));
        let is_anonymous = is_bracketed && !["<module>", "<main>"].contains(&name);
        let starts = self.script_starts.get(file);
        if starts.is_some_and(|it| it.range((line, 0)..=(line, u32::MAX)).nth(1).is_some()) {
            format!("{path}:{line}:{column}")
        } else if is_anonymous || starts.is_some_and(|it| it.len() > 1) {
            format!("{path}:{line}")
        } else {
            path.to_owned()
        }
    }

    /// The functions of its binary that parameters do not tell from `this`.
    fn alike(&self, this: &Use<'a>) -> impl Iterator<Item = &Group<'a>> + Clone {
        let keys = if this.parameters().is_empty() { [None; 2] } else { [Some(this.parameters()), Some("")] };
        keys.map(|parameters| self.groups.get(&(this.binary, parameters))).into_iter().flatten()
    }

    fn home(&self, this: &Use<'a>) -> Option<Home<'a>> {
        let is_part_of_global = |file| {
            self.alike(this).any(|it| it.has_global_without_file || it.global_files.may_have(file))
                && !self.alike(this).any(|it| it.static_files.may_have(file))
        };
        Some(match this.linkage()? {
            Linkage::Global | Linkage::Script { .. } => Home::Global,
            Linkage::Derived(file) if is_part_of_global(file) => Home::Global,
            Linkage::Static(file) | Linkage::Derived(file) => Home::Static(file),
        })
    }

    /// The file of a static function, if others in its binary are alike in name and parameters.
    fn source_file(&self, this: &Use<'a>) -> Option<&'a str> {
        let Home::Static(file) = self.home(this)? else { return None };
        let needed = self.alike(this).filter_map(|group| {
            let from_statics = group.homes.parts_needed(file, |other| !may_be_same(other, file));
            from_statics.or(group.has_global_home.then_some(1))
        });
        Some(tail(file, needed.max()?))
    }

    /// The binary of a function that other binaries have too.
    fn binary_name(&self, this: &Use<'a>) -> Option<&'a str> {
        let own = this.binary?;
        // Under one file name, it may be a copy, or the release that this one is to be compared with.
        let is_copy = |path: &str| {
            !own.build_id.is_empty() && self.build_ids[path].iter().all(|id| *id == &*own.build_id)
        };
        let needed = self.binaries_in_profile.parts_needed(&own.path, |other| !is_copy(other));
        Some(tail(&own.path, needed.or((self.binary_names.len() > 1).then_some(1))?))
    }
}
