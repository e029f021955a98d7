//! A file that is cut short under the daemon's mapping ends nothing, and gives no wrong name.

use std::fs::File;
use std::sync::Arc;

use profiler_daemon::budget::Budget;
use profiler_daemon::elf::{Image, SymbolTable};
use profiler_daemon::model::Binary;
use profiler_daemon::symbols::{Isolation, Symbolizer};
use profiler_daemon::trace::Location;

use super::meter::Metered;
use super::{EVER, command};
use crate::support::{Scratch, Target};

const BUILD: &str = "gcc -O2 -g -shared -fPIC -Wl,--build-id -DNAME=one $W/native/plugin.c -o one.so";

#[test]
fn unwinding_goes_on_with_a_sound_copy() {
    let scratch = Scratch::new();
    scratch.sh(&format!("{BUILD}; mkdir copy; cp one.so copy; gcc -O2 $W/native/loader.c -o loader"));
    // Both are one binary to the daemon, which has the first open.
    let wait = "'sh:echo ready; read go'";
    let steps = format!("load:./one.so {wait} close load:copy/one.so {wait} run {wait}");
    let mut target = Target::start(&scratch, &format!("read go; exec ./loader {steps}"));
    let daemon = Metered::start(&scratch, &target, "--frequency 997");
    for _ in 0..2 {
        command(&mut target, "go");
        daemon.text("/processes");
    }
    scratch.sh(&format!("grep -q $PWD/one.so /proc/{}/maps; truncate -s 0 one.so", daemon.child.id()));
    command(&mut target, "go");
    daemon.folded(EVER).assert_time(&["_start", "main", "run", "one", "spin"], 0.2);
}

/// The library's image, the library for writing, and the offset of `one`.
fn opened(scratch: &Scratch) -> (Arc<Image>, File, u64) {
    scratch.sh(BUILD);
    let image = Image::new(File::open(scratch.path("one.so")).expect("a library"), &Budget::unbounded())
        .expect("ELF");
    let table = SymbolTable::full(&image).expect("symbols");
    let function = table.functions().find(|it| table.name(it.name) == Some("one")).expect("the function");
    let offset = image.layout.offset_of(function.address).expect("its code").0;
    (image.into(), File::options().write(true).open(scratch.path("one.so")).expect("a library"), offset)
}

#[test]
fn symbolization_gives_an_offset() {
    for is_indexed in [false, true] {
        let scratch = Scratch::new();
        let ((image, file, offset), mut symbolizer) =
            (opened(&scratch), Symbolizer::new(Isolation::InProcess, &Budget::unbounded()));
        let binary = Arc::new(Binary::new("one.so", ""));
        let mut name = || {
            let location = Location::File { image: image.clone(), binary: binary.clone(), offset };
            symbolizer.symbolize(location).functions[0].name.to_string()
        };
        if is_indexed {
            assert_eq!(name(), "one");
        }
        file.set_len(0).expect("truncation");
        assert_eq!(name(), format!("one.so+{offset:#x}"));
    }
}

#[test]
fn missing_page_is_noticed_though_the_file_looks_as_it_did() {
    let scratch = Scratch::new();
    let (image, file, _) = opened(&scratch);
    let before = file.metadata().expect("its status");
    let read = image.read(move |image| {
        file.set_len(0).expect("truncation");
        assert_eq!(std::hint::black_box(image.bytes())[0], 0);
        file.set_len(before.len())
            .and_then(|()| file.set_modified(before.modified()?))
            .expect("its old status");
    });
    assert_eq!(read, None);
}
