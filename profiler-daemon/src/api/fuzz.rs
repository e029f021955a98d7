//! What clients send, as targets for [`crate::fuzz`].

use std::time::{Duration, UNIX_EPOCH};

use super::connect::parse_selector;
use super::diff_request::DiffRequest;
use super::params::Params;
use super::request::{ListRequest, LiveRequest, ProfileRequest, Samples};
use super::series::take_grouping;
use crate::fuzz::{Target, assert_one_short_line};
use crate::model::{Labels, Matcher, Pid, Subject, When};

/// The input is a URL's query.
pub fn parameters() -> Target {
    let seeds = [
        "pid=7&tid=8&comm=a%20b&format=svg&since=1h30m",
        "thread=w*[!0-3]?\\*&group=creator&type=threadcreate&alive=true",
        "range=filter+0x580/01104@/bin/bash&group=kernel",
        "seconds=0.5&frequency=997Hz&seconds=500ms",
        "from=2026-01-31T11:00:00%2B02:00&until=now-5m",
        "from=1769860000.5&until=1769860800000",
        "type=wall&state=blocked&seconds=2&label=a%3Db",
        "type=offcpu&state=runnable&seconds=1m&thread=pool-*",
        "pid=1,2+3&focus=^a|b%2B&hide=x&frames=java,kernel&view=callers&rows=9&invert=1&group=label:a",
        "id=00ff&role=gc&base.id=&base.since=1m&base.label=a%3Db&by=share&per=9&fail_above=10",
        "step=10s&by=pid,comm,service&since=5m",
        "container=0123456789ab&pod=é&namespace=b&service=c",
    ];
    Target::new(seeds, |input| {
        let (query, now) = (String::from_utf8_lossy(input), UNIX_EPOCH + Duration::from_secs(1_769_860_800));
        let params = || Params::from_query(&query);
        let request = ProfileRequest::parse(params(), now);
        // The access log has this form, and must tell what was really asked.
        assert_eq!(request, ProfileRequest::parse(Params::from_query(&params().to_query()), now));
        let mut rest = params();
        let series = take_grouping(&mut rest).and_then(|_| ListRequest::parse(rest, now));
        let diff = DiffRequest::parse(params(), now);
        let is_other = series.is_ok() || diff.is_ok();
        let others = [
            series.err(),
            diff.err(),
            LiveRequest::parse_stream(params()).err(),
            ListRequest::parse_for_threads(params(), now).err(),
        ];
        others
            .iter()
            .flatten()
            .chain(request.as_ref().err())
            .for_each(|it| assert_one_short_line(&it.sentence));
        match request.as_ref().map(|request| &request.samples) {
            Ok(Samples::Live(live)) => {
                assert!(!live.length.is_zero() && live.length <= Duration::from_secs(3_600));
                assert_ne!(live.frequency, Some(0));
            }
            Ok(Samples::Past { query: asked, when }) => {
                if let When::Between { from: Some(from), until } = *when {
                    assert!(from <= until.unwrap_or(now));
                }
                asked.filter.thread.iter().for_each(|pattern| _ = pattern.matches(&query));
            }
            Ok(Samples::Kept { .. }) | Err(_) => {}
        }
        request.is_ok() || is_other
    })
}

/// The input is a label selector.
pub fn selectors() -> Target {
    let seeds = [
        r#"{service_name="shop", pod=~"web-.*"}"#,
        r#"cpu:x { "b c"!='\xc3\251\n', k8s.c!~`(\d+|[a-z]{2,3})`, d="\u00e9\U00000044", }"#,
    ];
    Target::new(seeds, |input| {
        let text = String::from_utf8_lossy(input);
        let parsed = parse_selector(&text).inspect_err(|sentence| assert_one_short_line(sentence));
        let Ok(matchers) = parsed else { return false };
        assert!(matchers.len() <= 32 && matchers.len() <= 1 + text.matches(['=', '~']).count());
        assert_eq!(parse_selector(&format!(" {text}\n")).as_ref(), Ok(&matchers));
        let labels = Labels::from_iter([("pod", &text[..text.floor_char_boundary(256)])]);
        let holds =
            |matcher: &Matcher| matcher.matches(Subject { pid: Pid(7), comm: "app", labels: &labels });
        for matcher in matchers {
            let opposite = match matcher.clone() {
                Matcher::Is(name, value) => Matcher::IsNot(name, value),
                Matcher::IsNot(name, value) => Matcher::Is(name, value),
                Matcher::Matches(name, pattern) => Matcher::MatchesNot(name, pattern),
                Matcher::MatchesNot(name, pattern) => Matcher::Matches(name, pattern),
                Matcher::Container(_) => panic!("no operator means {matcher:?}"),
            };
            assert_ne!(holds(&matcher), holds(&opposite));
        }
        true
    })
}
