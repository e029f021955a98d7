//! `top` in a real pseudo-terminal of 80 columns.

use rustix::process::{Pid, Signal, kill_process};

use super::terminal::Terminal;
use super::{assert_refused, with_stages};
use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::{Daemon, Scratch, Target};

const LEFT: &str = "\x1b[D";
const DOWN: &str = "\x1b[B";
const BACKSPACE: &str = "\x7f";

/// Whether the cursor is on a row that ends so.
fn is_on(lines: &[String], name: &str) -> bool {
    lines.iter().any(|line| line.starts_with('>') && line.trim_end().ends_with(name))
}

#[test]
fn keys_lead_from_services_to_callers_and_back() {
    let scratch = with_stages(&["api"]);
    let mut target = Target::start(&scratch, "OTEL_SERVICE_NAME=shop exec ./api 1");
    target.ask("0");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("200");
    let mut top = Terminal::start(&scratch, &format!("$PROFILER top --url {} --since 5m", daemon.address));
    top.wait_until("the services", |lines| is_on(lines, "shop") && lines[2..5].concat().contains('█'));
    top.press("\r");
    top.wait_for(&["Services > shop", &format!("{:<8}{:<8}api", target.pid(), std::process::id())]);
    top.press("\r");
    top.wait_until("the functions", |lines| is_on(lines, "spin"));
    top.press("\r");
    let lines = top.wait_for(&["> spin", "caller  parse", "caller  render"]);
    let render = lines.iter().find(|line| line.contains("caller  render")).unwrap();
    assert!(
        (60.0..85.0).contains(&render.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap()),
        "{render}"
    );
    top.press("k\r");
    top.wait_for(&["> spin > render", "caller  main", "callee  spin"]);

    top.press(&BACKSPACE.repeat(2));
    top.wait_until("the functions again", |lines| {
        is_on(lines, "spin") && lines[0].trim_end().ends_with(&target.pid().to_string())
    });
    top.press("/RENDE");
    top.wait_until("the search", |lines| is_on(lines, "render") && !lines.concat().contains("spin"));
    top.press("\x1b");
    top.wait_for(&["spin", "q quit"]);
    top.press(&format!("{DOWN}?"));
    top.wait_for(&["Go back in time"]);

    let screen = top.screen();
    let mut cells = (0..24)
        .flat_map(|row| (0..80).map(move |column| (row, column)))
        .filter_map(|(row, column)| screen.cell(row, column));
    assert!(cells.all(|cell| [cell.fgcolor(), cell.bgcolor()] == [vt100::Color::Default; 2]));
    for (rows, columns) in [(3, 7), (40, 120)] {
        top.resize(rows, columns);
        top.press("j");
    }
    top.wait_until("a wider chart", |lines| lines.len() == 40 && lines[5].trim_end().chars().count() == 120);
    top.press("q");
    assert!(top.finish().success());
}

#[test]
fn left_goes_back_to_work_that_has_ended_and_then_to_missing_time() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    split.target.ask("0.3");
    let mut top =
        Terminal::start(&split.scratch, &format!("$PROFILER top --url {} --since 2s", split.daemon.address));
    top.wait_for(&["LIVE 2s", "nothing to show (idle"]);
    // One step at a time, each once its answer is there.
    let mut has_seen_work = false;
    for _ in 0..60 {
        let before = top.wait_for(&[" to "])[1].clone();
        top.press(LEFT);
        let is_answered = |lines: &[String]| {
            lines[6].contains("Service")
                || lines[6].contains("nothing to show")
                || lines[6].contains("no data")
        };
        let lines = top.wait_until("an earlier time", |it| {
            it[1].starts_with("PAST") && it[1].contains(" to ") && it[1] != before && is_answered(it)
        });
        has_seen_work |= top.wait_until("the row", |it| !it[6].contains("Service") || is_on(it, "split"))[6]
            .contains("Service");
        if lines[6].contains("no data") {
            break;
        }
    }
    assert!(has_seen_work);
    top.wait_for(&["there is no data for that time", "????"]);
    top.press("n");
    split.target.tell("1000");
    top.wait_until("the present", |lines| lines[1].starts_with("LIVE") && is_on(lines, "split"));

    split.daemon.send_signal(Signal::STOP);
    top.wait_for(&["NOT ANSWERING"]);
    split.daemon.send_signal(Signal::KILL);
    top.wait_for(&["no daemon answers", "again."]);
    kill_process(Pid::from_child(&top.child), Signal::TERM).unwrap();
    assert!(top.finish().success());
}

#[test]
fn it_ends_when_its_terminal_hangs_up() {
    let scratch = Scratch::with_workloads(&["split"]);
    let target = Target::start(&scratch, "exec ./split");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let top = format!("$PROFILER top --url {}", daemon.address);
    // A shell that ignores SIGHUP does not pass it on.
    for command in [top.clone(), format!("sh -c \"trap '' HUP; {top}; true\"")] {
        let mut terminal = Terminal::hung_up_after(&scratch, &command, "quit");
        crate::support::eventually("its end", || terminal.child.try_wait().unwrap());
    }
}

#[test]
fn names_send_no_escapes_to_a_terminal() {
    let scratch = Scratch::with_workloads(&["split"]);
    scratch
        .sh(r#"objcopy --redefine-sym "spin=$(printf 'f\033]0;owned\007')" split "$(printf 'a\033[5mb')""#);
    let mut target = Target::start(&scratch, "exec ./a?[[]5mb");
    target.ask("0");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("0.3");
    let url = format!("--url {}", daemon.address);
    scratch.sh(&format!("$PROFILER query {url} -o a.pb.gz"));
    let mut top = Terminal::start(&scratch, &format!("$PROFILER top {url} --since 5m"));
    for text in [r"a\u{1b}[5mb", "PPID", r"f\u{1b}]0;owned", "caller  heavy"] {
        top.wait_for(&[text]);
        top.press("\r");
    }
    let others = [
        format!("query {url}"),
        "query a.pb.gz --view lines".into(),
        "diff a.pb.gz a.pb.gz --view callees --focus '^heavy$'".into(),
    ];
    let others = others.map(|it| Terminal::start(&scratch, &format!("$PROFILER {it} --rows 3")));
    others.iter().for_each(|terminal| drop(terminal.wait_for(&[r"f\u{1b}]0;owned"])));
    for bytes in others.iter().chain([&top]).map(Terminal::bytes) {
        assert!(!bytes.contains(&7) && !bytes.windows(4).any(|it| it == b"\x1b[5m"));
    }
    assert_refused(&scratch, &format!("$PROFILER top {url}"), "needs a terminal");
    let mut binary = Terminal::start(&scratch, "$PROFILER query a.pb.gz --format pprof");
    binary.wait_for(&["pprof is binary"]);
    assert_eq!(binary.finish().code(), Some(1));
}
