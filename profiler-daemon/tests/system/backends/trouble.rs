//! Back ends that are dead, slow, refusing, and back again.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};

use super::Scene;
use super::peers::{Backend, Way};
use crate::support::{Scratch, eventually};

/// A daemon that has begun to push to a back end in `mode`.
fn pushing_to(mode: &str, way: Way, flags: &str) -> (Backend, Scene) {
    let scratch = Scratch::new();
    let backend = Backend::start(&scratch, mode);
    let mut scene =
        Scene::start(scratch, &["shop"], &format!("{} --push-interval 100ms {flags}", backend.flags(way)));
    scene.targets[0].ask("0.15");
    (backend, scene)
}

#[test]
fn back_end_that_returns_gets_all_that_it_missed() {
    for way in Way::ALL {
        let (mut backend, scene) = pushing_to("down", way, "");
        eventually("a retry", || (scene.pushed("requests", way.backend(), "retried") > 0).then_some(()));
        backend.set_mode("well");
        scene.await_all(way.backend(), &["sent"]);
        assert_eq!(backend.stacks(|_| true), scene.history(""));
        scene.await_log("takes profiles again");
        assert_eq!(scene.log().matches("cannot push to").count(), 1);
    }
}

#[test]
fn throttling_back_end_is_left_alone_for_as_long_as_it_asks() {
    for way in [Way::Pyroscope, Way::OtlpGrpc] {
        let (mut backend, scene) = pushing_to("throttle", way, "");
        scene.await_log("too much");
        backend.set_mode("well");
        scene.await_all(way.backend(), &["sent"]);
        let attempts = backend.attempts();
        assert!(attempts.windows(2).any(|pair| pair[1].seconds - pair[0].seconds >= 3.0), "{way:?}");
    }
}

#[test]
fn refusal_is_counted_and_logged_and_not_retried() {
    for (mode, way, words) in [
        ("refuse", Way::Pyroscope, r"HTTP 400 Bad Request: not for me\u{1b}[2J"),
        ("refuse", Way::OtlpGrpc, r"gRPC InvalidArgument: not for me\u{1b}[2J"),
        ("reject", Way::OtlpHttp, "rejected 1 profiles: no room"),
        ("reject", Way::OtlpGrpc, "rejected 1 profiles: no room"),
        ("redirect", Way::Pyroscope, "redirects are not followed"),
        ("flood", Way::OtlpHttp, "xxx)"),
    ] {
        let (mut backend, scene) = pushing_to(mode, way, "");
        scene.await_all(way.backend(), &["refused"]);
        scene.await_log(words);
        let refused = || scene.pushed("requests", way.backend(), "refused") as usize;
        assert_eq!(backend.attempts().len(), refused(), "{mode}");
        assert!(backend.attempts().iter().all(|attempt| attempt.path != "/elsewhere"));
    }
}

#[test]
fn profile_on_which_the_back_end_always_fails_is_given_up() {
    let (_backend, scene) = pushing_to("fail", Way::Pyroscope, "");
    eventually("a refusal", || (scene.pushed("requests", "pyroscope", "refused") > 0).then_some(()));
    assert!(scene.pushed("requests", "pyroscope", "retried") >= 4);
}

#[test]
fn queue_keeps_its_bound_and_every_sample_is_accounted_for() {
    let (mut backend, mut scene) = pushing_to("down", Way::Pyroscope, "--push-queue 4KiB");
    eventually("drops", || {
        scene.targets[0].ask("0.05");
        assert!(scene.daemon.metric_value(r#"profiler_push_queue_bytes{backend="pyroscope"}"#) <= 4096.0);
        (scene.pushed("requests", "pyroscope", "dropped") > 2).then_some(())
    });
    backend.set_mode("well");
    scene.await_all("pyroscope", &["sent", "dropped"]);
    assert_eq!(backend.stacks(|_| true).values().sum::<u64>(), scene.pushed("samples", "pyroscope", "sent"));
    scene.await_log("raise --push-queue");
}

#[test]
fn dead_or_hanging_back_end_holds_up_neither_the_other_nor_the_exit() {
    // The port is ours, and nothing listens on it.
    let reserved = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&reserved, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let dead = SocketAddr::try_from(getsockname(&reserved).unwrap()).unwrap();
    let scratch = Scratch::new();
    let hanging = Backend::start(&scratch, "hang");
    for flags in [format!("--pyroscope-url http://{dead}"), hanging.flags(Way::Pyroscope)] {
        let (mut healthy, mut scene) = pushing_to("well", Way::OtlpHttp, &flags);
        scene.await_all("otlp", &["sent"]);
        assert_eq!(healthy.stacks(|_| true), scene.history(""));
        assert!(scene.terminate().success());
        let words =
            format!("{} samples had not reached pyroscope", healthy.stacks(|_| true).values().sum::<u64>());
        assert!(scene.log().contains(&words), "{words}");
    }
}

#[test]
fn request_that_hangs_is_sent_again() {
    let (mut backend, scene) = pushing_to("hang", Way::OtlpGrpc, "");
    eventually("a request", || backend.attempts().pop());
    backend.set_mode("well");
    scene.await_all("otlp", &["sent"]);
    assert_eq!(backend.stacks(|_| true), scene.history(""));
}
