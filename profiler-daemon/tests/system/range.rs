//! `range` keeps the samples with a frame in a part of a file, and says how it was read.

use std::ops::Range;

use goblin::elf::Elf;

use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::{FORMATS, pprof_comments};
use crate::support::{Daemon, HERTZ, Scratch, Stacks, Target, eventually, require_root};

/// The file offsets of the function `name` in `program`, and its address.
fn place(scratch: &Scratch, program: &str, name: &str) -> (Range<u64>, u64) {
    let bytes = std::fs::read(scratch.path(program)).expect("the program");
    let elf = Elf::parse(&bytes).expect("ELF");
    let symbol = elf.syms.iter().find(|it| elf.strtab.get_at(it.st_name) == Some(name)).expect(name);
    let section = &elf.section_headers[symbol.st_shndx];
    let start = symbol.st_value - section.sh_addr + section.sh_offset;
    (start..start + symbol.st_size, symbol.st_value)
}

fn refusal(daemon: &Daemon, parameters: &str) -> String {
    let (status, body) = daemon.get(&format!("/profile?{parameters}"));
    let body = String::from_utf8_lossy(&body).into_owned();
    assert_eq!(status, 400, "{parameters}: {body}");
    body
}

#[test]
fn range_over_one_of_two_hot_functions_has_its_samples_and_no_others() {
    let WatchedSplit { daemon, mut target, pid, scratch } = WatchedSplit::start(0, &AT_TEST_RATE);
    target.ask("0.6");
    let (path, (light, _)) = (scratch.path("split").display().to_string(), place(&scratch, "split", "light"));
    let (start, size, whole) = (light.start, light.end - light.start, daemon.folded(""));
    let (inside, outside) = (whole.count(&["light"]), whole.count(&[]) - whole.count(&["light"]));
    let forms = [
        format!("{start:#x}/{size}@{path}"),
        format!("filter+0{start:o}/{size:#x}@{path}"),
        format!("light@{path}"),
        "light@split".to_owned(),
    ];
    let check = |forms: &[String]| {
        for range in forms {
            let stacks = daemon.folded(&format!("pid={pid}&range={range}"));
            assert_eq!((stacks.count(&[]), stacks.count(&["main", "light"])), (inside, inside), "{range}");
        }
    };
    assert!(inside > 100 && outside > 300);
    check(&forms);

    let reading = format!("{path}, file offsets {start:#x} to {:#x} ({size} bytes), in light", light.end - 1);
    for (format, _) in FORMATS.into_iter().filter(|(format, _)| *format != "folded") {
        let (_, body) = daemon.get(&format!("/profile?format={format}&range=light@{path}"));
        let text = if format == "pprof" { pprof_comments(&body) } else { String::from_utf8(body).unwrap() };
        assert!(text.contains(&reading), "{format}: {text:.2000}");
    }
    let url = format!("http://{}/profile?format=folded&range=light@split", daemon.address);
    let request = ureq::get(url).config().proxy(None).build();
    assert_eq!(request.call().unwrap().headers()["x-profile-code"].to_str().unwrap(), reading);
    let reply = daemon
        .grpc_reply("profiler.v1.ProfilerService/GetProfile", &format!(r#"{{"range": "{}"}}"#, forms[0]));
    let (counts, found) = (&reply["completeness"], &reply["completeness"]["codeRanges"][0]);
    assert_eq!([&counts["samples"], &counts["samplesOutside"]], [&inside.to_string(), &outside.to_string()]);
    assert_eq!(
        [&found["parts"][0]["start"], &found["parts"][0]["size"]],
        [&start.to_string(), &size.to_string()]
    );
    assert_eq!([&found["path"], &found["functions"][0]], [&path, "light"]);

    // History outlasts the process and its file.
    target.run_to_end();
    scratch.sh("rm split");
    let text = || daemon.text(&format!("/profile?format=text&range=light@{path}"));
    eventually("the mappings to be forgotten", || text().contains("as far as samples tell").then_some(()));
    check(&forms);
    assert!(refusal(&daemon, "range=lihgt@split").contains("no sample has such a function"));
}

#[test]
fn first_and_last_byte_are_inside_and_their_neighbours_outside() {
    let scratch = Scratch::with_workloads(&["edges"]);
    let mut target = Target::start(&scratch, "exec ./edges");
    target.hear();
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    let ((last, _), (first, _)) = (place(&scratch, "edges", "at_last"), place(&scratch, "edges", "at_first"));
    assert_eq!(last.end, first.start);
    let names = ["at_last", "at_first"];
    let seen = |parameters: &str| {
        let stacks = daemon.folded(parameters);
        assert_eq!(
            names.iter().map(|name| stacks.count(&[name])).sum::<u64>(),
            stacks.count(&[]),
            "{stacks}"
        );
        names.map(|name| stacks.count(&[name]) > 0)
    };
    eventually("both threads", || {
        let stacks = daemon.folded("");
        names.iter().all(|name| stacks.count(&[name]) > 20).then_some(())
    });
    let edge = first.start;
    for (offsets, expected) in [
        (last.clone(), [true, false]),
        (edge - 1..edge, [true, false]),
        (edge - 2..edge - 1, [false, false]),
        (first.clone(), [false, true]),
        (edge..edge + 1, [false, true]),
        (edge + 1..first.end, [false, false]),
        (edge - 1..edge + 1, [true, true]),
    ] {
        let range = format!("range={:#x}/{}@edges", offsets.start, offsets.end - offsets.start);
        assert_eq!(seen(&range), expected, "{range}, with the edge at {edge:#x}");
    }
    assert_eq!(seen("range=at_last@edges&seconds=0.3"), [true, false]);
    assert_eq!(seen("range=at_first@edges&seconds=0.3&type=wall"), [false, true]);
    let text = daemon.text(&format!("/profile?format=text&range={}/2@edges", edge - 1));
    assert!(text.contains("(2 bytes), in at_last, at_first\n"), "{text}");
}

#[test]
fn range_that_cannot_match_says_why_and_no_path_is_opened() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -no-pie $W/split.c -o split; cp split unmapped; mkfifo pipe");
    let mut target = Target::start(&scratch, "exec ./split");
    target.ask("0");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let (light, address) = place(&scratch, "split", "light");
    let (folder, hint) = (scratch.path("").display().to_string(), format!("is at {:#x}", light.start));
    let watcher = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::NONBLOCK).unwrap();
    for name in ["unmapped", "pipe"] {
        rustix::fs::inotify::add_watch(&watcher, scratch.path(name), rustix::fs::inotify::WatchFlags::OPEN)
            .unwrap();
    }
    for (range, words) in [
        ("0x580@split".to_owned(), "no /SIZE"),
        ("0x580/0@split".to_owned(), "it is empty"),
        ("0/64@split".to_owned(), "0x0 to 0x3f are outside its executable code"),
        (format!("{address:#x}/4@split"), &*hint),
        ("nothing@split".to_owned(), "no function of that name"),
        (format!("light@{folder}unmapped"), "no chosen process maps"),
        (format!("light@{folder}pipe"), "no chosen process maps"),
        ("light@split&comm=other".to_owned(), "no chosen process maps"),
        ("read@/lib/libc.so".to_owned(), "/libc.so.6"),
    ] {
        let sentence = refusal(&daemon, &format!("range={range}"));
        assert!(sentence.contains(words) && sentence.trim_end().lines().count() == 1, "{range}: {sentence}");
        // A live request is refused before it waits, unless its process is yet to come.
        if !range.contains("comm=") {
            assert_eq!(refusal(&daemon, &format!("range={range}&seconds=3600")), sentence);
        }
    }
    assert_eq!(rustix::io::read(&watcher, &mut [0; 256]), Err(rustix::io::Errno::AGAIN));
}

#[test]
fn names_in_the_reading_stay_text() {
    let scratch = Scratch::new();
    scratch.sh("mkdir '<a&b>'; gcc -O2 $W/split.c -o '<a&b>/split'");
    let mut target = Target::start(&scratch, "exec './<a&b>/split'");
    target.ask("0");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    // Without samples, and with some.
    for _ in 0..2 {
        let svg = daemon.text("/profile?format=svg&range=light@split");
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(&svg, options).unwrap();
        assert!(document.descendants().any(|it| it.text().is_some_and(|text| text.contains("/<a&b>/split"))));
        target.ask("0.1");
    }
}

#[test]
fn record_checks_the_range_before_its_command_runs() {
    require_root();
    let scratch = Scratch::with_workloads(&["split"]);
    scratch.sh("ln -s split link");
    for range in ["light@./link", "light@split"] {
        let said = scratch.sh(&format!(
            "echo 0.5 | $PROFILER record -F {HERTZ} --range {range} -o out.folded -- ./split 2>&1"
        ));
        assert!(said.contains(" bytes), in light\n"), "{said}");
        let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
        assert_eq!(stacks.share(&["light"]), 1.0);
        stacks.assert_time(&[], 0.15);
    }
    let text = scratch.sh("echo 0.1 | $PROFILER record --range light@split -- ./split");
    assert!(text.contains(" bytes), in light\n"), "{text}");
    let text =
        scratch.sh("echo 0.1 | $PROFILER record --range light@./later -- sh -c 'cp split later; ./later'");
    assert!(text.contains("/later, file offsets"), "{text}");
    for (range, words, runs) in [
        ("4/0@./split", "empty", false),
        ("lihgt@./split", "no function of that name", false),
        ("light@./split", "no chosen process maps", true),
    ] {
        let complaint = scratch.sh(&format!("! $PROFILER record --range {range} -- touch ran 2>&1"));
        assert!(complaint.contains(words), "{complaint}");
        assert_eq!([scratch.path("ran").exists(), complaint.contains("CPU profile")], [runs; 2]);
    }
}
