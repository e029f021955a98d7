//! From a query string to a request, or to the sentence that says what is wrong with it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::analysis::{By, Group};
use crate::api::diff_request::DiffRequest;
use crate::api::params::Params;
use crate::api::request::{ListRequest, LiveRequest, ProfileRequest, Samples, Span};
use crate::formats::{Format, Presentation};
use crate::model::{Detail, Filter, Pid, ProfileType, Query, Tid, When};

const NOW: u64 = 1_769_860_800;

fn ago(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(NOW - seconds)
}

fn parse(query: &str) -> Result<ProfileRequest, String> {
    ProfileRequest::parse(Params::from_query(query), ago(0)).map_err(|error| error.sentence)
}

fn past(when: When) -> Result<ProfileRequest, String> {
    Ok(ProfileRequest {
        samples: Samples::Past { query: Query::default(), when },
        presentation: Presentation::of(Format::Pprof),
    })
}

#[test]
fn no_parameters_mean_the_recent_past_of_everything_as_pprof() {
    assert_eq!(parse(""), past(When::Recent));
    assert_eq!(parse("&&"), past(When::Recent));
}

#[test]
fn every_parameter_reaches_the_request_whatever_its_case_and_spaces() {
    let filter = Filter {
        pid: Some(Pid(7)),
        tid: Some(Tid(8)),
        comm: Some("Web Content".to_owned()),
        thread: "w-*".parse().ok(),
        ..Filter::default()
    };
    let expected = LiveRequest {
        query: Query { kind: ProfileType::CPU, state: None, filter, detail: Detail::ALL, range: None },
        is_kept: true,
        length: Duration::from_secs(3_600),
        frequency: Some(997),
    };
    let query = "PID=+7+&tid=8&comm=%20Web+Content&thread=w-*&group=Creator&type=CPU&format=Svg&seconds=1H&frequency=997Hz";
    let presentation = Presentation { group: Some(Group::Creator), ..Presentation::of(Format::Svg) };
    assert_eq!(parse(query), Ok(ProfileRequest { samples: Samples::Live(expected), presentation }));
}

#[test]
fn ways_to_name_a_part_of_history_agree() {
    for query in ["since=5m", "since=300&since=5min", "from=now-5m", "from=2026-01-31T13:55:00+02:00"] {
        assert_eq!(parse(query), past(When::Between { from: Some(ago(300)), until: None }), "{query}");
    }
    let both = When::Between { from: Some(ago(300)), until: Some(ago(60)) };
    assert_eq!(parse("from=1769860500000&until=1769860740"), past(both));
    assert_eq!(parse("until=now-1m"), past(When::Between { from: None, until: Some(ago(60)) }));
}

#[test]
fn each_mistake_is_named_with_what_is_accepted() {
    for (query, names, accepts) in [
        ("pid=abc", "`pid`", "a process id"),
        ("pid=", "`pid`", "a process id"),
        ("pid=0", "`pid`", "from 1"),
        ("pid=4294967296", "`pid`", "a process id"),
        ("tid=-1", "`tid`", "a thread id"),
        ("comm=+", "`comm`", "a process name"),
        ("type=heap", "`type`", "cpu"),
        ("thread=", "`thread`", "worker-*"),
        ("thread=a[", "`thread`", "[0-3]"),
        ("group=label", "`group`", "label:KEY"),
        ("pid=1,x", "`pid`", "with commas"),
        ("role=cook", "`role`", "gc"),
        ("type=threadcreate&group=role", "`role`", "/threads"),
        ("focus=a(", "`focus`", "unclosed group"),
        ("ignore=", "`ignore`", "a regular expression"),
        ("hide=(a{999}){999}", "`hide`", "size limit"),
        ("frames=cobol", "`frames`", "native, kernel, java"),
        ("view=flame", "`view`", "callers"),
        ("view=callers", "`focus`", "callers"),
        ("view=tree&format=svg", "`view`", "`format=text`"),
        ("rows=0", "`rows`", "from 1"),
        ("id=xyz", "`id`", "X-Profile-Id"),
        ("id=1&since=1m", "`id`", "no times"),
        ("range=0x580/0@/bin/bash", "`range`", "empty"),
        ("alive=true", "`alive`", "`type=threadcreate`"),
        ("type=threadcreate&alive=maybe", "`alive`", "true or false"),
        ("type=page-faults", "`seconds`", "history has none"),
        ("type=context-switches&state=blocked&seconds=1", "`state`", "`type=wall`"),
        ("type=wall", "`seconds`", "history has none"),
        ("type=offcpu&since=5m", "`seconds`", "history has none"),
        ("state=blocked&seconds=1", "`state`", "`type=wall`"),
        ("type=offcpu&state=running&seconds=1", "`state`", "`type=wall`"),
        ("type=wall&state=asleep&seconds=1", "`state`", "running, runnable or blocked"),
        ("type=threadcreate&seconds=1&frequency=99", "`frequency`", "`type=cpu`"),
        ("format=png", "`format`", "pprof, folded, svg, text, speedscope or json"),
        ("since=yesterday", "`since`", "5m"),
        ("since=0", "`since`", "above 0"),
        ("from=5m", "`from`", "now-5m"),
        ("until=2026-01-31", "`until`", "2026-01-31T12:00:00Z"),
        ("seconds=0", "`seconds`", "above 0"),
        ("seconds=3601", "`seconds`", "at most 3600"),
        ("seconds=1&frequency=0", "`frequency`", "from 1"),
        ("seconds=1&frequency=9.5", "`frequency`", "whole number"),
        ("frequency=99", "`frequency`", "`seconds`"),
        ("since=1m&frequency=99", "`frequency`", "`seconds`"),
        ("since=1m&from=now", "`since` cannot be combined with `from`", "give"),
        ("since=1m&until=now", "`since` cannot be combined with `until`", "give"),
        ("seconds=1&since=1m", "`seconds` cannot be combined with `since`", "give"),
        ("seconds=1&from=now", "`seconds` cannot be combined with `from`", "give"),
        ("from=now-1m&until=now-2m", "`from` (2026-01-31T11:59:00.000Z) is after `until`", "earlier"),
        ("from=2030-01-01T00:00:00Z", "`from`", "earlier"),
        ("pid=1&pid=2", "`pid` is both \"1\" and \"2\"", "one value"),
        (
            "duration=5",
            "\"duration\"",
            "pid, tree, tid, comm, thread, role, container, pod, namespace, service, version, unit, node, label, type, alive",
        ),
    ] {
        let sentence = parse(query).unwrap_err();
        assert!(sentence.contains(names) && sentence.contains(accepts), "{query}: {sentence}");
    }
}

#[test]
fn go_route_and_streams_are_always_live() {
    let go = |query| match ProfileRequest::parse_as_go(Params::from_query(query))
        .map_err(|error| error.sentence)?
        .samples
    {
        Samples::Live(live) if !live.is_kept => Ok::<_, String>(live),
        other => panic!("{other:?}"),
    };
    let stream = |query| LiveRequest::parse_stream(Params::from_query(query)).map_err(|error| error.sentence);
    assert_eq!(go("frequency=99").unwrap().length, Duration::from_secs(30));
    assert_eq!(go("seconds=14&seconds=14").unwrap().length, Duration::from_secs(14));
    assert_eq!(stream("").unwrap().0.length, Duration::from_secs(10));
    assert!(go("since=5m").unwrap_err().contains("\"since\""));
    assert!(stream("seconds=0.01").unwrap_err().contains("at least 0.1"));
}

#[test]
fn baseline_inherits_what_it_does_not_set() {
    for (query, base) in [
        ("service=a&version=2&base.version=1&since=1h", "service=a&version=1&since=1h"),
        ("since=5m&base.from=-2h&base.until=-1h", "from=-2h&until=-1h"),
        ("from=-9m&until=-1m&base.from=-1h", "from=-1h&until=-1m"),
        ("from=-9m&until=-1m&base.id=7", "id=7"),
        ("seconds=1&frequency=99&base.since=1m", "since=1m"),
        ("label=a%3D1&label=b%3D2&base.label=b%3D3", "label=a%3D1&label=b%3D3"),
        ("pid=1&tree=true&base.pid=2,3&focus=f", "pid=2,3&tree=true&focus=f"),
        ("pid=1&tree=true&base.pid=&base.comm=x", "comm=x"),
    ] {
        let [found, _] = DiffRequest::parse(Params::from_query(query), ago(0)).unwrap().sides;
        assert_eq!(found, parse(&format!("{base}&format=text")).unwrap(), "{query}");
    }
}

#[test]
fn comparison_has_its_own_defaults_and_mistakes() {
    let diff = |query| {
        DiffRequest::parse(Params::from_query(query), ago(0)).map(|it| it.terms).map_err(|it| it.sentence)
    };
    assert_eq!(diff("").unwrap().by, By::Cores);
    assert_eq!(
        diff("per=5&base.pid=1&fail_above=10%25").map(|it| (it.by, it.per, it.fail_above)),
        Ok((By::Seconds, Some([5.0; 2]), Some(10.0)))
    );
    for (query, words) in [
        ("base.pid=x", "for the baseline, `pid`"),
        ("base.per=3", "needs `per`"),
        ("per=0", "`per`"),
        ("fail_above=nan", "`fail_above`"),
        ("by=bytes", "seconds, cores or share"),
        ("base.format=svg", "`base.format`"),
        ("format=folded", "text, json, svg or pprof"),
        ("view=lines&base.pid=1&fail_above=1", "judges functions"),
        ("fail_above=1", "choose a baseline"),
    ] {
        assert!(diff(query).unwrap_err().contains(words), "{query}");
    }
}

#[test]
fn processes_default_to_all_of_history_and_have_no_format() {
    let parse = |query| ListRequest::parse(Params::from_query(query), ago(0));
    assert_eq!(parse("").unwrap().span, Span::Past(When::ALL));
    assert_eq!(parse("seconds=2").unwrap().span, Span::Next(Duration::from_secs(2)));
    assert!(parse("format=text").unwrap_err().sentence.contains("\"format\""));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_refusal_is_one_short_line(
        query in "((pid|since|from|seconds|format|%0a|x{900})=([0-9]{1,25}|%1b|%0A|%ff|é{300}|now-|m){0,3}&){1,3}",
    ) {
        if let Err(sentence) = parse(&query) {
            prop_assert!(sentence.len() < 400 && !sentence.contains(char::is_control), "{}", sentence);
        }
    }
}
