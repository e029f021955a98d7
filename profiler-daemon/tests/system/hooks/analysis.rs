//! `imports` and `doctor --pid`.

use serde_json::{Value, json};

use super::stand_in::{LAUNCH, TABLES, build};
use crate::support::{Scratch, Target, require_root};

#[test]
fn imports_of_either_architecture_agree_with_readelf() {
    for (compiler, (flags, tables)) in
        ["gcc", "aarch64-linux-gnu-gcc"].into_iter().flat_map(|it| TABLES.map(|way| (it, way)))
    {
        let scratch = build(compiler, flags);
        let rows = ["pthread_create", "pthread_setspecific"].into_iter().zip(tables).map(|(symbol, section)| {
            let offset = scratch.sh(&format!("readelf -rW libjvm.so | grep -w {symbol} | cut -d' ' -f1"));
            json!({"symbol": symbol, "section": section, "got_offset": u64::from_str_radix(offset.trim(), 16).unwrap()})
        });
        let imports: Value = serde_json::from_str(&scratch.sh("$PROFILER imports --json libjvm.so")).unwrap();
        assert_eq!(imports, rows.collect::<Value>());
        assert!(
            scratch
                .sh("$PROFILER imports libjvm.so")
                .contains(&format!("pthread_create       {}", tables[0]))
        );
    }
}

#[test]
fn imports_of_other_files_are_empty_or_refused() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $W/chain.c -o chain; head -c 1000 chain >short; echo text >text");
    assert_eq!(scratch.sh("$PROFILER imports --json chain; $PROFILER imports --json short"), "[]\n[]\n");
    assert!(scratch.sh("! $PROFILER imports text 2>&1").contains("not a 64-bit ELF file"));
    assert!(scratch.sh("! $PROFILER imports absent 2>&1").contains("cannot read absent"));
}

#[test]
fn doctor_says_where_each_hook_goes() {
    require_root();
    let scratch = build("gcc", "-DSTORE_BY_GOT");
    let mut target = Target::start(&scratch, LAUNCH);
    target.ask("load");
    let report = scratch.sh(&format!("$PROFILER doctor --pid {}", target.pid()));
    for finding in [
        "CAP_SYS_ADMIN, to attach the thread hooks",
        "imports pthread_create in .rela.plt",
        "hook on pthread_create goes on its PLT stub's callers",
        "imports pthread_setspecific in .rela.dyn",
        "hook on pthread_setspecific goes on the function",
    ] {
        assert!(report.contains(finding), "{finding}:\n{report}");
    }
}
