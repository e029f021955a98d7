//! However libjvm.so was linked and wherever it lies, exactly its own threads are reported.

use std::os::unix::fs::FileExt;

use serde_json::Value;

use super::stand_in::{BY_GOT, BY_PLT, LAUNCH, StandIn, TABLES, build};
use crate::support::{Scratch, Target};

fn assert_all_tables(compiler: &str) {
    for (flags, tables) in TABLES {
        println!("{compiler} {flags}");
        let scratch = build(compiler, &format!("{flags} -Wl,-z,now"));
        let imports: Value =
            serde_json::from_str(&scratch.sh("$PROFILER imports --json libjvm.so")).expect("JSON");
        assert_eq!([&imports[0]["section"], &imports[1]["section"]], tables);

        let mut jvm = StandIn::start(&scratch);
        jvm.assert_reports_exactly(1..=20);
        for thread in jvm.threads().iter().filter(|thread| thread.creator_tid.is_some()) {
            let chain = ["main", "obey", "run_command", "jvm_start", "make_thread", "pthread_create"];
            assert!(thread.was_made_by(&chain), "{thread:?}");
        }
    }
}

#[test]
fn imports_in_either_table_are_hooked_with_glibc() {
    assert_all_tables("gcc");
}

#[test]
fn imports_in_either_table_are_hooked_with_musl() {
    assert_all_tables("musl-gcc");
}

fn strip_section_headers(scratch: &Scratch) {
    let mut bytes = std::fs::read(scratch.path("libjvm.so")).expect("the library");
    // e_shoff; e_shnum and e_shstrndx
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    std::fs::write(scratch.path("libjvm.so"), bytes).expect("the library");
}

#[test]
fn lazy_slots_are_hooked_before_their_first_call_without_section_headers() {
    for flags in ["", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold", BY_GOT] {
        println!("{flags}");
        let scratch = build("gcc", &format!("-Wl,-z,lazy {flags}"));
        assert_eq!(scratch.sh("readelf -SW libjvm.so").contains(".plt.sec"), flags.contains("ibtplt"));
        strip_section_headers(&scratch);
        StandIn::start(&scratch).assert_reports_exactly(1..=4);
    }
}

#[test]
fn lazy_slot_behind_an_unknown_stub_is_followed_once_it_is_filled() {
    let scratch = build("gcc", "-fuse-ld=lld -Wl,-z,lazy,-z,retpolineplt");
    let mut jvm = StandIn::watch(Target::start(&scratch, LAUNCH), &[]);
    jvm.ask("load");
    jvm.await_hooks("both hooks: the loader has not filled its GOT slot yet");
    jvm.ask("start 1");
    jvm.await_hooks("attached");
    jvm.ask("start 2");
    let last = jvm.threads().pop().unwrap();
    assert_eq!((&*last.name, last.creator_tid), ("vm-3", Some(jvm.pid)));
    assert_eq!(last.vm_thread.unwrap(), "0x70000030");
}

#[test]
fn tail_call_by_libjvm_counts_as_its_own() {
    for (flags, launcher) in [(BY_PLT, ""), (BY_GOT, ""), (BY_GOT, "-DLINKED"), (BY_GOT, "-DLINKED -fno-plt")]
    {
        let scratch = build("gcc", flags);
        if !launcher.is_empty() {
            scratch
                .sh(&format!("gcc -O2 -pthread {launcher} $W/hooks/launcher.c -o launcher -L. -ljvm -ldl"));
        }
        let mut jvm = StandIn::start(&scratch);
        jvm.ask("jump");
        let made = jvm.threads().pop().unwrap();
        assert!(made.creation_stack.ends_with(&["run_command".into(), "pthread_create".into()]), "{made:?}");
    }
}

#[test]
fn library_that_was_deleted_before_the_daemon_started_is_hooked() {
    let scratch = build("gcc", "-DSTORE_BY_GOT");
    scratch.sh("cp $(gcc -print-file-name=libc.so.6) .");
    let mut target = Target::start(&scratch, LAUNCH);
    target.ask("load");
    // What takes the name must not get the breakpoint.
    scratch.sh("rm libjvm.so libc.so.6; cp launcher libjvm.so");
    let mut jvm = StandIn::watch(target, &[]);
    jvm.await_hooks("attached");
    jvm.assert_reports_exactly(1..=4);
}

#[test]
fn library_and_libc_that_only_a_container_has_are_hooked() {
    let scratch = build("gcc", "-DCREATE_BY_GOT");
    scratch.sh("mkdir layers root");
    let inside = "mount -t tmpfs none layers; mkdir layers/low layers/up layers/work
        mv libjvm.so layers/low; cp $(gcc -print-file-name=libc.so.6) layers/low
        mount -t overlay -o lowerdir=layers/low,upperdir=layers/up,workdir=layers/work none root
        LD_LIBRARY_PATH=root exec ./launcher";
    let script = format!("exec unshare --mount --pid --fork sh -ec '{inside}'");
    let mut jvm = StandIn::watch(Target::start(&scratch, &script), &[]);
    assert_eq!(jvm.ask("load"), "1");
    let list: Value = serde_json::from_str(&jvm.daemon.text("/processes?comm=launcher")).unwrap();
    jvm.pid = list[0]["pid"].as_u64().unwrap() as u32;
    jvm.await_hooks("attached");
    jvm.assert_reports_exactly(1..=4);
}

#[test]
fn slot_that_leads_into_the_middle_of_a_function_gets_no_breakpoint() {
    let scratch = build("gcc", BY_GOT);
    let mut target = Target::start(&scratch, LAUNCH);
    target.ask("load");
    let imports: Value = serde_json::from_str(&scratch.sh("$PROFILER imports --json libjvm.so")).unwrap();
    let base = scratch.sh(&format!("grep -m1 libjvm.so /proc/{}/maps | cut -d- -f1", target.pid()));
    let slot = u64::from_str_radix(base.trim(), 16).unwrap() + imports[0]["got_offset"].as_u64().unwrap();
    let memory = std::fs::File::options().read(true).write(true).open(format!("/proc/{}/mem", target.pid()));
    let memory = memory.unwrap();
    let word_at = |address| {
        let mut word = [0; 8];
        memory.read_exact_at(&mut word, address).unwrap();
        u64::from_le_bytes(word)
    };
    let function = word_at(slot);
    let code = word_at(function);
    memory.write_all_at(&(function + 1).to_le_bytes(), slot).unwrap();

    let jvm = StandIn::watch(target, &[]);
    let libc = scratch.sh("realpath $(gcc -print-file-name=libc.so.6)");
    jvm.await_hooks(&format!("pthread_create: its GOT slot leads to some other code, in {}", libc.trim()));
    assert_eq!(word_at(function), code);
}
