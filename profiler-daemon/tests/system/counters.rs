//! Profiles of page faults and context switches, against the kernel's own count in `getrusage`.

use std::collections::BTreeMap;
use std::{fs, thread};

use rustix::process::Signal;

use crate::support::replies::{FORMATS, assert_within, decode_pprof, figure_before, shares_by_name};
use crate::support::{Daemon, Scratch, Stacks, Target, eventually, require_root};

const TYPES: [&str; 2] = ["page-faults", "context-switches"];
const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Starts `command`, which runs the workload, and waits until it listens.
fn started(scratch: &Scratch, command: &str) -> Target {
    let mut target = Target::start(scratch, &format!("exec {command}"));
    target.ask("page-faults 0.001");
    target
}

/// The replies to live `requests` that all cover the target's answer to `line`, and that answer. It ends the daemon.
fn covering(daemon: &Daemon, requests: &[String], target: &mut Target, line: &str) -> (Vec<Vec<u8>>, f64) {
    thread::scope(|scope| {
        let ask = |request| scope.spawn(move || daemon.get(&format!("/profile?seconds=100&{request}")));
        let replies: Vec<_> = requests.iter().map(ask).collect();
        eventually("the recordings", || {
            (daemon.metric_value("profiler_recordings") == requests.len() as f64).then_some(())
        });
        let counted = target.ask(line).parse().expect("a number");
        // Everything is symbolized by the time that a query has all samples.
        daemon.text("/processes");
        daemon.send_signal(Signal::TERM);
        let replies = replies.into_iter().map(|reply| reply.join().expect("a reply"));
        (replies.map(|(status, body)| (assert_eq!(status, 200), body).1).collect(), counted)
    })
}

#[track_caller]
fn assert_split(reader: &str, heavy: f64, light: f64) {
    let share = heavy / (heavy + light);
    println!("{reader}: {:.1}/{:.1}", share * 100.0, 100.0 - share * 100.0);
    assert!((share - 0.7).abs() < 0.04, "{reader}: {heavy} to {light}");
}

fn perf_events(daemon: &Daemon) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.child.id())).expect("descriptors").flatten();
    let targets = descriptors.filter_map(|it| fs::read_link(it.path()).ok());
    targets.filter(|it| it.as_os_str() == "anon_inode:[perf_event]").count()
}

#[test]
fn record_reads_70_30_and_the_kernels_total() {
    require_root();
    let scratch = Scratch::with_workloads(&["events"]);
    for kind in TYPES {
        let record = format!("$PROFILER record --type {kind} -F 4999 -o out.folded -- ./events");
        let counted: f64 = scratch.sh(&format!("echo {kind} 1.5 | {record}")).trim().parse().unwrap();
        let stacks = Stacks::parse(&fs::read_to_string(scratch.path("out.folded")).unwrap());
        let [heavy, light] = ["heavy", "light"].map(|name| stacks.count(&["_start", "main", name]) as f64);
        assert_split(kind, heavy, light);
        println!("{kind}: {} of {counted}", stacks.count(&[]));
        assert_within(stacks.count(&[]) as f64, counted, 0.05);
        assert_within(heavy + light + stacks.count(&["partner"]) as f64, counted, 0.05);
    }
}

#[test]
fn every_format_has_the_events_and_a_storm_stays_within_the_rate() {
    const HERTZ: f64 = 4999.0;
    let scratch = Scratch::with_workloads(&["events"]);
    for kind in TYPES {
        let mut target = started(&scratch, "./events");
        let daemon = Daemon::for_pid(target.pid(), &[]);
        let requests = FORMATS.map(|(format, _)| format!("type={kind}&frequency={HERTZ}&format={format}"));
        let (replies, counted) = covering(&daemon, &requests, &mut target, &format!("{kind} 1.5"));
        let replies: BTreeMap<_, _> = FORMATS.map(|(format, _)| format).into_iter().zip(replies).collect();
        for format in ["pprof", "folded", "svg", "speedscope"] {
            let shares = shares_by_name(format, &replies[format]);
            assert_split(format, shares["heavy"], shares["light"]);
        }

        let profile = decode_pprof(&replies["pprof"]);
        let string = |index: i64| &*profile.string_table[index as usize];
        let types: Vec<_> =
            profile.sample_type.iter().map(|it| (string(it.r#type), string(it.unit))).collect();
        assert_eq!((&types[..], profile.period), (&[("samples", "count"), (kind, "count")][..], 1));
        let [samples, events] =
            [0, 1].map(|at| profile.sample.iter().map(|it| it.value[at] as f64).sum::<f64>());
        assert_within(events, counted, 0.05);
        // The workload keeps to one CPU. A burst may take some hundred samples more.
        let most = 1.2 * HERTZ * profile.duration_nanos as f64 / 1e9 + 700.0;
        assert!(samples < most && events > 2.0 * samples, "{samples} samples of {events} events");

        let [text, svg, speedscope] =
            ["text", "svg", "speedscope"].map(|it| str::from_utf8(&replies[it]).unwrap());
        let words = kind.replace('-', " ");
        assert_within(figure_before(text, &format!(" {words}, 0 lost")), counted, 0.05);
        let total = |name: &str| {
            let row = text.lines().find(|row| row.ends_with(&format!("  {name}"))).expect(text);
            row.split_whitespace().nth(3).unwrap().parse::<f64>().expect("a number of events")
        };
        assert_split("text", total("heavy"), total("light"));
        assert!(svg.contains(&format!(" {words}, ")) && speedscope.contains(r#""unit":"none""#));
    }
}

#[test]
fn few_faults_are_all_sampled_and_those_of_the_stack_have_whole_stacks() {
    let scratch = Scratch::with_workloads(&["events"]);
    let mut target = started(&scratch, "./events");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    // The copies of a much deeper stack would fill enough of the ring to be thinned.
    let (replies, counted) =
        covering(&daemon, &["type=page-faults&format=folded".into()], &mut target, "stack 14");
    let stacks = Stacks::parse(str::from_utf8(&replies[0]).unwrap());
    assert!(counted >= 8.0, "{counted}");
    assert_eq!(stacks.count(&["_start", "main", "descend"]) as f64, counted, "{stacks}");
}

#[test]
fn grpc_has_the_events_and_counters_go_with_the_request() {
    let scratch = Scratch::with_workloads(&["events"]);
    for kind in TYPES {
        let mut target = started(&scratch, "./events");
        let daemon = Daemon::for_pid(target.pid(), &[]);
        let (status, refusal) = daemon.get(&format!("/profile?type={kind}&since=5s"));
        assert!(status == 400 && String::from_utf8_lossy(&refusal).contains("needs `seconds`"));

        let before = perf_events(&daemon);
        let url = format!("http://{}/profile?type={kind}&seconds=100", daemon.address);
        let client = Target::start(&scratch, &format!("exec curl -s --noproxy '*' '{url}'"));
        eventually("the recording", || (daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
        assert!(perf_events(&daemon) > before);
        drop(client);
        eventually("the counters to go", || (perf_events(&daemon) == before).then_some(()));

        target.tell(&format!("{kind} 1000"));
        let request =
            format!(r#"{{"type": "{kind}", "seconds": 1.5, "frequency": 4999, "format": "folded"}}"#);
        let reply = daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", &request);
        let stacks = Stacks::parse(reply["text"].as_str().unwrap());
        assert_split("gRPC", stacks.count(&["heavy"]) as f64, stacks.count(&["light"]) as f64);
        let figure = |name: &str| reply["completeness"][name].as_str().unwrap().parse::<u64>().unwrap();
        assert_eq!(figure("samples") + figure("samplesThinned"), stacks.count(&[]));

        // History has the clock's samples alone.
        let text = daemon.text("/profile?format=text");
        assert!(
            figure_before(&text, "s sampled") < 1.5 * figure_before(&text, "s by the kernel") + 0.2,
            "{text}"
        );
    }
}

#[test]
fn events_are_those_of_the_scope_and_of_whoever_asks_within_the_limits_of_rates() {
    let scratch = Scratch::with_workloads(&["events"]);
    scratch.sh("chmod 755 . && cp events theirs && cp events outside");
    let mut targets =
        ["./events", &format!("{NOBODY} ./theirs"), "./outside"].map(|it| started(&scratch, it));
    let daemon = Daemon::for_pid(targets[0].pid(), &["--pid", &targets[1].pid().to_string()]);
    targets.iter_mut().for_each(|target| target.tell("page-faults 1000"));
    let ask = |user: &str, more: &str| {
        let url =
            format!("http://{}/profile?type=page-faults&seconds=1&format=folded&{more}", daemon.address);
        scratch.sh(&format!("{user} curl -qs --noproxy '*' '{url}'"))
    };
    let seen_by = |user: &str, more: &str| {
        let stacks = Stacks::parse(&ask(user, &format!("frequency=997&{more}")));
        ["events", "theirs", "outside"].map(|name| stacks.count(&[name, "heavy"]) > 0)
    };
    assert_eq!(seen_by("", ""), [true, true, false]);
    assert_eq!(seen_by("", &format!("pid={}", targets[0].pid())), [true, false, false]);
    assert_eq!(seen_by(NOBODY, ""), [false, true, false]);
    assert!(ask(NOBODY, "frequency=1001").contains("at most 1000 hertz"));
}

#[test]
fn events_that_find_the_ring_full_are_counted_as_lost() {
    let scratch = Scratch::with_workloads(&["events"]);
    let mut target = started(&scratch, "./events");
    // Its clock fills the ring while it is stopped.
    let daemon = Daemon::for_pid(target.pid(), &["--frequency", "9973"]);
    thread::scope(|scope| {
        let reply = scope.spawn(|| daemon.text("/profile?type=page-faults&seconds=100&format=text"));
        eventually("the recording", || (daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
        daemon.send_signal(Signal::STOP);
        target.ask("context-switches 1");
        let counted: f64 = target.ask("page-faults 1").parse().unwrap();
        daemon.send_signal(Signal::CONT);
        daemon.text("/processes");
        daemon.send_signal(Signal::TERM);
        let text = reply.join().unwrap();
        let events = text.lines().find(|line| line.contains("Events")).expect(&text);
        let [kept, lost] = [" page faults", " lost"].map(|words| figure_before(events, words));
        println!("{kept} and {lost} of {counted}");
        assert!(lost > 0.0 && text.contains("Missing"), "{text}");
        assert_within(kept + lost, counted, 0.05);
    });
}
