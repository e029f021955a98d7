//! Holds the structure that `docs/architecture.md` describes, by reading the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex_lite::Regex;

/// The top-level modules, from the bottom. Each may import only from the rows before its own.
const LAYERS: [&[&str]; 17] = [
    &["aarch64", "address", "sync", "text_file", "time", "units"],
    &["model"],
    &["analysis", "budget"],
    &["host", "target"],
    &["elf"],
    &["trace"],
    &["unwind"],
    &["modules"],
    &["formats", "labels", "runtime", "symbols"],
    &["store"],
    &["capture", "history"],
    &["hooks"],
    &["process"],
    &["engine"],
    &["api", "export"],
    &["debuginfod"],
    &["cli"],
];

/// Each runtime's own files have its name in their path. The pattern finds it in identifiers and messages.
const RUNTIMES: [(&str, &str); 5] = [
    ("hotspot", r"(?i)hotspot|jvm|java(\b|_)"),
    ("python", "(?i)python"),
    ("go", r#"\bGo([A-Z']|::|\b[^ ])|[a-z] Go\b|\bgo::|mod go\b|"go"|\bGO\b|_go\b|[Gg]oroutine"#),
    ("jit", r"(?i)(\b|_)(jit|v8)(\b|_)"),
    ("ruby", "(?i)ruby"),
];

struct Source {
    /// From the workspace's root.
    path: String,
    /// Without comments and tests.
    code: String,
}

fn sources(folders: &[&str]) -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let (mut pending, mut found): (Vec<String>, _) =
        (folders.iter().map(|&it| it.into()).collect(), Vec::new());
    while let Some(path) = pending.pop() {
        if path.split(['/', '.']).any(|part| ["tests", "fuzz"].contains(&part)) {
            continue;
        } else if let Ok(entries) = fs::read_dir(root.join(&path)) {
            pending.extend(
                entries
                    .map(|entry| format!("{path}/{}", entry.expect("list a folder").file_name().display())),
            );
            continue;
        }
        let text = fs::read_to_string(root.join(&path)).expect("read a source file");
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let is_comment =
            |line: &&str| ["//", "/*", "* ", "*/"].iter().any(|it| line.trim_start().starts_with(it));
        found.push(Source {
            path,
            code: lines.filter(|line| !is_comment(line)).collect::<Vec<_>>().join("\n"),
        });
    }
    found
}

fn all_sources() -> Vec<Source> {
    sources(&[
        "profiler-daemon/src",
        "profiler-daemon/page/scripts",
        "profiler-common/src",
        "profiler-ebpf/src",
    ])
}

/// The top-level module of a file of the daemon.
fn module_of(source: &Source) -> &str {
    source.path.split(['/', '.']).nth(2).expect("a path under src")
}

#[test]
fn imports_point_down_only() {
    let layer = |module: &str| {
        LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("{module} has no layer"))
    };
    let (import, mut seen) = (Regex::new(r"\bcrate::(\w+|\{[^}]*)").unwrap(), 0);
    for source in
        sources(&["profiler-daemon/src"]).iter().filter(|it| !["lib", "main"].contains(&module_of(it)))
    {
        let lists: Vec<_> =
            import.captures_iter(&source.code).map(|found| found[1].replace(['{', ' ', '\n'], "")).collect();
        let modules =
            lists.iter().flat_map(|list| list.split_terminator(',')).filter_map(|it| it.split("::").next());
        for module in modules.filter(|&module| module != module_of(source)) {
            assert!(layer(module) < layer(module_of(source)), "{} imports {module}", source.path);
            seen += 1;
        }
    }
    assert!(seen > 500, "only {seen} imports were found");
}

#[test]
fn at_most_five_files_outside_a_runtime_name_it() {
    let sources = all_sources();
    for (runtime, pattern) in RUNTIMES {
        let (name, own) = (Regex::new(pattern).unwrap(), format!("runtime/{runtime}"));
        let others = sources.iter().filter(|it| !it.path.contains(&own) && name.is_match(&it.code));
        let naming: Vec<&str> = others.map(|it| &*it.path).collect();
        println!("{runtime}: {naming:?}");
        assert!((1..=5).contains(&naming.len()), "{runtime} is named in {naming:#?}");
    }
}

#[test]
fn no_type_has_impl_blocks_in_over_three_files() {
    let block = Regex::new(r"(?m)^(?:unsafe )?impl(?:<.*?>)? (?:.* for )?(\w+)").unwrap();
    let definition = Regex::new(r"\b(?:struct|enum) (\w+)").unwrap();
    let sources = sources(&["profiler-daemon/src"]);
    let mut files: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for source in &sources {
        for name in block.captures_iter(&source.code).map(|found| found[1].to_owned()) {
            // Of several types with its name, it is the one that is defined nearest.
            let shared =
                |it: &&Source| it.path.bytes().zip(source.path.bytes()).take_while(|(a, b)| a == b).count();
            let defines = |it: &&Source| {
                it.code.contains(&name) && definition.captures_iter(&it.code).any(|it| it[1] == name)
            };
            let home = sources.iter().filter(defines).max_by_key(shared).map(|it| &*it.path);
            files.entry((name, home)).or_default().insert(&source.path);
        }
    }
    assert!(files.len() > 200, "only {} types were found", files.len());
    files.retain(|_, files| files.len() > 3);
    assert!(files.is_empty(), "{files:#?}");
}

#[test]
fn only_files_named_for_x86_know_its_instructions_and_registers() {
    let x86 = Regex::new(r"iced_x86|R_X86_64|Register::([A-D]X|[SD]I|BP|R\d+)\b|\.(cs|orig_ax)\b").unwrap();
    let (own, others): (Vec<_>, Vec<_>) = all_sources()
        .into_iter()
        .filter(|it| x86.is_match(&it.code))
        .map(|it| it.path)
        .partition(|it| it.contains("x86_64"));
    assert!(others.is_empty() && !own.is_empty(), "{others:#?}");
}

#[test]
fn only_files_named_for_aarch64_know_its_instructions_and_registers() {
    let arm = Regex::new(r"aarch64::(\{|Instruction|decode)|R_AARCH64|Register::LR\b|\.pstate\b").unwrap();
    let (own, others): (Vec<_>, Vec<_>) = all_sources()
        .into_iter()
        .filter(|it| arm.is_match(&it.code))
        .map(|it| it.path)
        .partition(|it| it.contains("aarch64"));
    assert!(others.is_empty() && !own.is_empty(), "{others:#?}");
}
