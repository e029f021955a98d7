//! The requests that Alloy's and Parca's scrapers make with the examples in `deploy`.

use super::Scene;
use crate::support::Scratch;
use crate::support::replies::shares_by_name;

#[test]
fn scrape_with_a_token_and_repeated_seconds_gets_the_chosen_service() {
    let scratch = Scratch::new();
    scratch.sh("echo hunter2 > token");
    let mut scene = Scene::start(scratch, &["shop", "cart"], "--token-file token");
    scene.targets[0].tell("1000");
    let scrape = |token: &str, parameters: &str| {
        let status = scene.scratch.sh(&format!(
            "curl -qsS --noproxy '*' -m 60 -o reply -w '%{{http_code}}' -H 'Authorization: Bearer {token}' \
             -H 'Accept-Encoding: gzip' 'http://{}/debug/pprof/profile?{parameters}'",
            scene.daemon.address
        ));
        (status, std::fs::read(scene.scratch.path("reply")).unwrap())
    };
    assert_eq!(scrape("wrong", "seconds=1").0, "401");
    let (status, profile) = scrape("hunter2", "seconds=1&seconds=1&service=shop");
    assert!(status == "200" && shares_by_name("pprof", &profile)["heavy"] > 0.9);
    // Both take an empty body for a failure, so an idle service needs a profile too.
    let (status, profile) = scrape("hunter2", "seconds=1&service=cart");
    assert!(status == "200" && shares_by_name("pprof", &profile).is_empty());
}
