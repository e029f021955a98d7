//! A frame is named from the very file that was mapped, whatever has become of it.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};

use super::expect::{assert_always, assert_many, assert_never, built, record_script};
use crate::support::{Daemon, HERTZ, Scratch, Stacks, Target};

/// The loader, with `one.so` and `two.so`, which have the same size and addresses.
fn plugins(build_id: &str) -> Scratch {
    let scratch = built("loader", "");
    scratch.sh(&format!(
        "for it in one two; do
             gcc -O2 -g -shared -fPIC -Wl,--build-id={build_id} -DNAME=$it $W/native/plugin.c -o $it.so
         done"
    ));
    scratch
}

fn wait_until_ready(target: &mut Target) {
    let output = BufReader::new(target.0.stdout.as_mut().expect("a pipe"));
    assert!(output.lines().map_while(Result::ok).any(|line| line == "ready"), "the loader failed");
}

/// Asserts that `one` ran once and `two` twice. Either name in the other's place would upset that.
#[track_caller]
fn assert_phases(stacks: &Stacks) {
    stacks.assert_time(&["_start", "main", "run", "one", "spin"], 0.2);
    stacks.assert_time(&["_start", "main", "run", "two", "spin"], 0.4);
}

#[test]
fn libraries_loaded_in_turn_at_one_address_keep_their_own_names() {
    let scratch = plugins("none");
    assert_phases(&record_script(
        &scratch,
        "./loader load:./one.so run close load:./two.so run run > places",
    ));
    let places = scratch.sh("cat places");
    assert_eq!(places.lines().collect::<HashSet<_>>().len(), 1, "the addresses differ: {places}");
}

#[test]
fn library_that_is_replaced_or_overwritten_has_the_names_of_each_phase() {
    for build_id in ["sha1", "none"] {
        // The last keeps the inode, the size and the modification time.
        for change in
            ["mv two.so one.so", "cat two.so > one.so", "touch -r one.so two.so; cp -p two.so one.so"]
        {
            println!("{change}, with build id {build_id}");
            let scratch = plugins(build_id);
            let wait = "echo ready; read go";
            let phases =
                format!("load:./one.so run close 'sh:{wait}; {change}' load:./one.so run run 'sh:{wait}'");
            let mut target = Target::start(&scratch, &format!("read go; exec ./loader {phases}"));
            let daemon = Daemon::for_pid(target.pid(), &["--frequency", &HERTZ.to_string()]);
            // A query waits for the names so far, which cannot be had once the file is overwritten.
            let [_, stacks] = [(); 2].map(|()| {
                writeln!(target.0.stdin.as_ref().expect("a pipe")).expect("the loader");
                wait_until_ready(&mut target);
                daemon.folded(&format!("pid={}&since=10m", target.pid()))
            });
            assert_phases(&stacks);
        }
    }
}

#[test]
fn library_that_is_deleted_at_once_keeps_its_names() {
    let stacks = plugins("sha1").record("./loader load:./one.so 'sh:rm one.so loader' run");
    assert_always(&stacks, "spin", "main;run;one;spin");
}

#[test]
fn libraries_that_were_never_on_disk_have_their_names() {
    assert_phases(&plugins("none").record("./loader memfd:one.so run close memfd:two.so run run"));
}

#[test]
fn files_that_were_gone_before_the_daemon_began_keep_their_names() {
    let scratch = plugins("none");
    let mut target =
        Target::start(&scratch, "exec ./loader load:./one.so 'sh:mv two.so one.so; rm loader' forever");
    wait_until_ready(&mut target);
    let stacks = Daemon::for_pid(target.pid(), &[]).folded(&format!("pid={}&seconds=0.5", target.pid()));
    assert!(stacks.share(&["_start", "main", "run", "one", "spin"]) > 0.95, "{stacks}");
}

#[test]
fn damaged_files_cost_only_their_own_names() {
    let scratch = plugins("sha1");
    let sound = std::fs::read(scratch.path("one.so")).expect("the library");
    let layout = profiler_daemon::elf::Layout::parse(&sound).expect("ELF");
    let range = |name| layout.section(name).expect(name).range.clone();
    let overwritten = |range: std::ops::Range<usize>| {
        let mut bytes = sound.clone();
        range.for_each(|at| bytes[at] = (at.wrapping_mul(2_654_435_761) >> 13) as u8);
        bytes
    };
    // The loader reads none of these parts.
    let mut damaged = vec![sound[..range(".debug_info").start + 9].to_vec(), overwritten(40..48)];
    let sections = [
        ".symtab",
        ".strtab",
        ".shstrtab",
        ".debug_info",
        ".debug_abbrev",
        ".debug_line",
        ".eh_frame",
        ".eh_frame_hdr",
    ];
    damaged.extend(sections.map(|name| overwritten(range(name))));
    damaged.push(overwritten(range(".shstrtab").end..sound.len()));

    let mut command = String::from("./loader");
    for (index, bytes) in damaged.iter().enumerate() {
        std::fs::write(scratch.path(format!("damaged{index}.so")), bytes).expect("a library");
        command += &format!(" load:./damaged{index}.so run close");
    }
    let stacks = scratch.record(&format!("{command} load:./two.so run"));
    assert_many(&stacks, "main;run;two;spin");
    assert_never(&stacks, "[incomplete*;...;two");
    stacks.assert_time(&["_start", "main", "run"], 0.2 * (damaged.len() + 1) as f64);
}
