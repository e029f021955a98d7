//! Frames have the names, files and lines of the source, or else none.

use std::io::Read;

use profiler_proto::pprof::Profile;
use prost::Message;

use super::expect::{assert_always, assert_many, assert_never, built};
use crate::support::{Scratch, require_root};

#[test]
fn symbol_without_a_size_claims_no_code() {
    let stacks = built("sizeless", "").record("./sizeless");
    assert_many(&stacks, "main;call_nameless;sizeless+0x*");
    assert_never(&stacks, "innocent");
}

#[test]
fn label_inside_a_function_does_not_hide_it() {
    assert_many(&built("sizeless", "").record("./sizeless"), "main;call_labelled;labelled");
}

#[test]
fn c_library_functions_go_by_their_public_names() {
    let stacks = built("aliases", "").record("./aliases");
    assert_many(&stacks, "_start;__libc_start_main;...;main;read_zeros;read");
}

#[test]
fn exported_alias_is_preferred_to_the_name_in_debug_information() {
    let scratch = built("loader", "");
    scratch.sh("gcc -O2 -g -fPIC -DNAME=own -Drun=__internal_run -c $W/native/plugin.c
         gcc -shared plugin.o -Wl,--defsym=run=__internal_run,--defsym=_run=__internal_run -o plugin.so");
    assert_always(&scratch.record("./loader load:./plugin.so run"), "spin", "main;run;own;spin");
}

/// Asserts that `./inlined` has one location with `functions`, outermost first, at the marked lines.
fn assert_inlined(scratch: &Scratch, source: &str, functions: [&str; 3]) {
    require_root();
    scratch.sh("$PROFILER record --output out.pb.gz -- ./inlined");
    let mut bytes = Vec::new();
    let file = std::fs::File::open(scratch.path("out.pb.gz")).expect("a profile");
    flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).expect("gzip");
    let profile = Profile::decode(&*bytes).expect("pprof");
    let text = |index: i64| profile.string_table[index as usize].as_str();
    let locations = profile.location.iter().map(|location| {
        let lines = location.line.iter().rev().map(|line| {
            let function = profile.function.iter().find(|it| it.id == line.function_id).expect("a function");
            (text(function.name), text(function.filename), line.line)
        });
        lines.collect::<Vec<_>>()
    });
    let found: Vec<_> = locations.filter(|lines| lines.iter().any(|it| it.0.contains("checkout"))).collect();

    let path = format!("{}/tests/workloads/native/{source}", env!("CARGO_MANIFEST_DIR"));
    let code = std::fs::read_to_string(&path).expect("the source");
    let line = |mark| code.lines().position(|line| line.ends_with(mark)).expect("a mark") as i64 + 1;
    let lines = ["// first", "// second", "// third"].map(line);
    let expected: Vec<_> =
        functions.into_iter().zip(lines).map(|(name, line)| (name, &*path, line)).collect();
    assert!(found.contains(&expected), "{expected:?} is not among {found:#?}");
}

#[test]
fn inlined_cpp_functions_have_their_names_files_and_lines() {
    for flags in ["-gdwarf-4", "-gdwarf-5 -gz"] {
        let scratch = Scratch::new();
        scratch.sh(&format!("g++ -O2 {flags} $W/native/inlined.cpp -o inlined"));
        assert_inlined(&scratch, "inlined.cpp", ["shop::checkout", "shop::scan", "shop::Till<double>::add"]);
    }
}

#[test]
fn inlined_rust_functions_have_their_names_files_and_lines() {
    let scratch = Scratch::new();
    // Run as another user, rustup's proxy might not find the toolchain that built this test.
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    scratch.sh(&format!("'{}' -O -g -C symbol-mangling-version=v0 $W/native/inlined.rs", rustc.display()));
    let functions = ["inlined::shop::checkout", "inlined::shop::scan", "<inlined::shop::Till>::add"];
    assert_inlined(&scratch, "inlined.rs", functions);
}
