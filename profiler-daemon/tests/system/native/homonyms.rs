//! Different functions are different rows, and one function is one row.

use std::collections::BTreeSet;

use super::expect::{assert_many, assert_never};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::{FORMATS, decode_pprof, shares_by_name};
use crate::support::{Daemon, Scratch, Target, require_root};

fn build_namesakes(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!(
        "mkdir names; cp $W/spin.h .; for it in a b c; do cp $W/names/helper.c names/$it.c; done
         gcc -O2 {flags} -DENTRY=in_a -DSECONDS=0.1 -c names/a.c
         gcc -O2 {flags} -DENTRY=in_b -DSECONDS=0.25 -c names/b.c
         gcc -O2 {flags} -DENTRY=in_library -DSECONDS=0.15 -shared -fPIC names/c.c -o libc2.so
         g++ -O2 {flags} $W/names/overloads.cpp a.o b.o ./libc2.so -o app"
    ));
    scratch
}

#[test]
fn static_functions_and_overloads_are_told_apart_in_every_format() {
    let rows = [
        ("add(int)", 0.2),
        ("add(char const*)", 0.3),
        ("helper (a.c, app)", 0.1),
        ("helper (b.c, app)", 0.25),
        ("helper (libc2.so)", 0.15),
    ];
    for flags in ["", "-g"] {
        let scratch = build_namesakes(flags);
        let mut target = Target::start(&scratch, "read go; ./app; echo done; read end");
        let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
        target.ask("go");
        for (format, _) in FORMATS {
            let shares = shares_by_name(format, &daemon.get(&format!("/profile?comm=app&format={format}")).1);
            for (name, share) in rows {
                let is_right = shares.get(name).is_some_and(|found| (found - share).abs() < 0.04);
                assert!(is_right, "{flags} {format} {name}: {shares:?}");
            }
        }
    }
}

#[test]
fn two_programs_have_a_row_each_for_main_and_folded_stacks_do_not_repeat_their_roots() {
    let scratch = Scratch::with_workloads(&["chain", "split"]);
    let mut target = Target::start(&scratch, "read go; ./chain 0.2; echo 0.2 | ./split; read end");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("go");
    let rows = shares_by_name("text", &daemon.get("/profile?format=text").1);
    assert!(["main (chain)", "main (split)"].iter().all(|name| rows[*name] > 0.3), "{rows:?}");
    let folded = daemon.text("/profile?format=folded");
    assert!(folded.contains(";main;outer;") && folded.contains(";main;heavy;"), "{folded}");
}

#[test]
fn python_functions_have_their_files() {
    let scratch = Scratch::new();
    scratch.sh("mkdir shop bank
        for it in shop/a.py bank/a.py b.py; do
            printf 'import time\\ndef run(seconds):\\n end = time.process_time() + seconds\\n while time.process_time() < end: pass\\n' >$it
        done
        echo 'import shop.a, bank.a, b; shop.a.run(0.2); bank.a.run(0.3); b.run(0.4)' >main.py");
    let stacks = scratch.record("python3 main.py");
    for (name, seconds) in [("run (shop/a.py)", 0.2), ("run (bank/a.py)", 0.3), ("run (b.py)", 0.4)] {
        stacks.assert_time(&["<module> (main.py)", name], seconds);
    }
}

#[test]
fn java_overloads_are_told_apart_and_pprof_names_the_launcher() {
    require_root();
    let scratch = Scratch::new();
    scratch.sh("javac -d . $W/names/Overloads.java; $PROFILER record --output out.pb.gz -- java Overloads");
    let bytes = std::fs::read(scratch.path("out.pb.gz")).unwrap();
    let profile = decode_pprof(&bytes);
    let program = &profile.string_table[profile.mapping[0].filename as usize];
    assert_eq!(program, scratch.sh("realpath $(command -v java)").trim());
    let names: Vec<_> =
        shares_by_name("pprof", &bytes).into_keys().filter(|it| it.starts_with("Overloads.")).collect();
    assert_eq!(names, ["Overloads.add(String[])", "Overloads.add(int)", "Overloads.main", "Overloads.spin"]);
}

#[test]
fn function_that_the_linker_dropped_names_nothing() {
    for flags in ["", "-g"] {
        let scratch = Scratch::new();
        scratch.sh(&format!(
            "gcc -O2 -g -ffunction-sections -c $W/names/dropped.c
             gcc -O2 {flags} -DENTRY=main -DSECONDS=0.2 dropped.o $W/names/helper.c -Wl,--gc-sections -o app"
        ));
        let stacks = scratch.record("sh -c './app; true'");
        assert_many(&stacks, "main;helper;spin");
        assert_never(&stacks, "dropped");
    }
}

#[test]
fn function_without_a_symbol_has_one_name() {
    let scratch = Scratch::new();
    let start = scratch.sh("gcc -O2 -DENTRY=main -DSECONDS=0.3 $W/names/helper.c -o app
        nm app | grep ' spin' | cut -d' ' -f1; strip app");
    let start = u64::from_str_radix(start.trim(), 16).unwrap();
    scratch.sh("$PROFILER record --frequency 997 --output out.pb.gz -- ./app || true");
    let profile = decode_pprof(&std::fs::read(scratch.path("out.pb.gz")).unwrap());
    let named_by_start = profile.location.iter().filter(|location| {
        let function = &profile.function[location.line[0].function_id as usize - 1];
        profile.string_table[function.name as usize] == format!("app+{start:#x}")
    });
    let addresses: BTreeSet<u64> = named_by_start.map(|location| location.address).collect();
    assert!(addresses.len() > 1, "{addresses:?} in {:?}", profile.string_table);
}
