//! `id=`: a finished live profile again.

use std::time::Instant;

use serde_json::Value;

use super::{assert_refused, with_stages};
use crate::support::{Daemon, Target, eventually};

fn id_in(headers: &str) -> &str {
    headers.lines().find_map(|line| line.strip_prefix("x-profile-id: ")).expect("an id").trim()
}

#[test]
fn recording_comes_again_in_any_format_grouping_and_filter() {
    let scratch = with_stages(&["api", "other"]);
    let mut target = Target::start(&scratch, "echo 1000000 | ./other 1 & exec ./api 1");
    target.tell("1000000");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let url = format!("http://{}/profile", daemon.address);
    let headers = scratch.sh(&format!(
        "curl -sf --noproxy '*' -D - -o first '{url}?type=wall&seconds=1&frequency=997&format=folded'"
    ));
    let id = id_in(&headers);
    let pid = target.pid();
    drop(target);

    assert_eq!(daemon.text(&format!("/profile?id={id}&format=folded")), scratch.sh("cat first"));
    let again = |parameters: &str| daemon.folded(&format!("id={id}&{parameters}"));
    let all = again("");
    assert!(
        all.count(&["api", "main", "rest", "[blocked]"]) > 50 && all.count(&["other", "main", "render"]) > 20,
        "{all}"
    );
    let near = |one: u64, other: u64| one.abs_diff(other) <= 2;
    assert!(near(again("group=pid").count(&["api", &pid.to_string()]), all.count(&["api"])));
    assert!(near(again("group=role").count(&["native"]), all.count(&[])));
    assert!(near(again("comm=other&group=creator").count(&["[no creator seen]"]), all.count(&["other"])));
    assert!(near(again(&format!("pid={pid}")).count(&[]), all.count(&["api"])));
    assert!(near(again(&format!("pid={pid}&tree=true")).count(&[]), all.count(&[])));
    assert_eq!(again("state=blocked").share(&["[blocked]"]), 1.0);
    assert!(
        daemon
            .text(&format!("/diff?id={id}&comm=api&base.comm=other"))
            .starts_with("Wall-clock profile, compared by cores")
    );
    scratch.sh(&format!("curl -sf --noproxy '*' -o all.pb.gz '{url}?id={id}'"));
    assert_refused(
        &scratch,
        "$PROFILER diff all.pb.gz all.pb.gz --comm api --base-comm other --by cores",
        "for how long",
    );
    scratch.sh("$PROFILER query all.pb.gz --comm api -o api.pb.gz");
    assert_refused(&scratch, "$PROFILER diff all.pb.gz api.pb.gz --by cores", "for how long");

    let name = |parameters: &str| {
        scratch.sh(&format!("curl -sfI --noproxy '*' '{url}?id={id}&{parameters}' | grep -i disposition"))
    };
    assert!(
        name("format=svg&comm=api").contains("\"api-recording-2")
            && name("format=svg") != name("format=svg&group=thread")
    );
    assert_eq!(
        [format!("id={id}&type=cpu"), "id=1".to_owned()].map(|it| daemon.get(&format!("/profile?{it}")).0),
        [400, 404]
    );
    // Root's recording of root's processes is not another user's to see.
    let as_nobody =
        format!("setpriv --reuid 65534 --regid 65534 --clear-groups curl -s --noproxy '*' '{url}?id={id}'");
    assert!(scratch.sh(&as_nobody).contains("other users"));
}

#[test]
fn part_of_a_recording_is_compared_by_the_life_of_its_own_processes() {
    let scratch = with_stages(&["api", "other"]);
    let script =
        "echo 1000000 | ./other 1 & read go; echo 1000000 | timeout 0.5 ./api 1 || echo done; read end";
    let mut target = Target::start(&scratch, script);
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let curl = format!("curl -sf --noproxy '*' -D - -o first 'http://{}/profile?seconds=3'", daemon.address);
    let (headers, took) = std::thread::scope(|scope| {
        let reply = scope.spawn(|| scratch.sh(&curl));
        eventually("the recording", || (daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
        let began = Instant::now();
        target.ask("go");
        let took = began.elapsed().as_secs_f64();
        (reply.join().unwrap(), took)
    });
    let id = id_in(&headers);
    let diff = daemon.text(&format!("/diff?id={id}&comm=api&base.comm=other&format=json"));
    let diff: Value = serde_json::from_str(&diff).unwrap();
    let lived = |side: &str| diff[side]["lived_seconds"].as_f64().unwrap();
    assert!(lived("base") > 2.9 && (0.49..took).contains(&lived("new")), "{took}: {diff}");
}
