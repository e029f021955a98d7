//! Without a token, a user sees what that user could ptrace.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{ALICE, BOB, SERVICE, curl, run_as};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Stacks, Target, eventually};

/// Processes, and a daemon that watches them.
struct Scene<const N: usize> {
    daemon: Daemon,
    targets: [Target; N],
    scratch: Scratch,
}

impl<const N: usize> Scene<N> {
    /// Each script must answer a line. `alices`, `bobs`, `setuid` and `setgid` are copies of `credentials`.
    fn start(scripts: [String; N]) -> Self {
        let scratch = Scratch::with_workloads(&["credentials"]);
        scratch.sh(&format!(
            "for name in alices bobs setuid setgid; do cp credentials $name; done
             cp $(command -v grpcurl) .; chmod -R a+rx .
             chown {BOB}:{BOB} setuid setgid; chmod u+s setuid; chmod g+s setgid"
        ));
        let mut targets = scripts.map(|script| Target::start(&scratch, &script));
        targets.iter_mut().for_each(|target| drop(target.ask("")));
        let pids = targets.each_ref().map(|target| target.pid().to_string()).join(",");
        let daemon = Daemon::for_pid(targets[0].pid(), &[&["--pid", &pids][..], &AT_TEST_RATE].concat());
        Self { daemon, targets, scratch }
    }

    fn get(&self, user: u32, path: &str) -> (u16, String) {
        curl(&self.scratch, &run_as(user), &format!("'http://{}{path}'", self.daemon.address))
    }

    fn status(&self, user: u32, target: usize) -> u16 {
        self.get(user, &format!("/profile?format=text&pid={}", self.targets[target].pid())).0
    }

    fn folded(&self, user: u32) -> Stacks {
        let (status, reply) = self.get(user, "/profile?format=folded&since=1h");
        assert_eq!(status, 200, "{reply}");
        Stacks::parse(&reply)
    }

    fn names(&self, user: u32) -> BTreeSet<String> {
        let list: Vec<Value> = serde_json::from_str(&self.get(user, "/processes").1).expect("JSON");
        list.iter().map(|row| row["comm"].as_str().expect("a name").to_owned()).collect()
    }

    /// All that grpcurl prints. A stream is cut off after its first profile.
    fn call(&self, user: u32, method: &str, request: &str) -> String {
        let (prefix, address) = (run_as(user), &self.daemon.address);
        self.scratch.sh(&format!(
            "{prefix} ./grpcurl -plaintext -d '{request}' {address} {SERVICE}/{method} 2>&1 | sed '/^}}/q'"
        ))
    }
}

fn alice_and_bob() -> Scene<2> {
    Scene::start([format!("exec {} ./alices", run_as(ALICE)), format!("exec {} ./bobs", run_as(BOB))])
}

#[test]
fn user_sees_only_own_processes_and_root_sees_all() {
    let mut scene = alice_and_bob();
    scene.targets.iter_mut().for_each(|target| drop(target.ask("before")));
    for (user, own, other) in [(ALICE, "alices", "bobs"), (BOB, "bobs", "alices")] {
        assert_eq!(scene.names(user), [own.to_owned()].into());
        for reply in [
            scene.get(user, "/profile?format=folded").1,
            scene.get(user, "/threads?thread=*").1,
            scene.call(user, "GetProfile", r#"{"format": "folded"}"#),
            scene.call(user, "ListProcesses", "{}"),
            scene.call(user, "ListThreads", r#"{"thread": "*"}"#),
        ] {
            assert!(reply.contains(own) && !reply.contains(other), "{reply}");
        }
        assert_eq!(scene.get(user, &format!("/profile?format=folded&comm={other}")), (200, String::new()));
        let slip = format!("/profile?format=text&comm={}x", &other[..other.len() - 1]);
        assert!(scene.get(0, &slip).1.contains(other) && !scene.get(user, &slip).1.contains(other));
    }
    assert_eq!(scene.names(0), ["alices", "bobs"].map(String::from).into());
}

#[test]
fn another_users_descendant_is_neither_counted_nor_in_the_tree() {
    let scratch = Scratch::with_workloads(&["credentials"]);
    scratch.sh("chmod -R a+rx .");
    let script = format!("exec 3<&0; {} ./credentials <&3 & exec {} sleep 60", run_as(BOB), run_as(ALICE));
    let mut target = Target::start(&scratch, &script);
    target.ask("");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("before");
    let url = format!("http://{}/profile?format=text&pid={}", daemon.address, target.pid());
    for (user, sees) in [(0, true), (ALICE, false)] {
        let [alone, tree] =
            ["", "&tree=true"].map(|it| curl(&scratch, &run_as(user), &format!("'{url}{it}'")));
        assert_eq!((alone.0, tree.0), (200, 200));
        assert_eq!(
            [alone.1.contains("tree=true"), tree.1.contains("credentials")],
            [sees; 2],
            "{alone:?} {tree:?}"
        );
    }
}

#[test]
fn another_users_pid_or_tid_is_refused_on_every_route() {
    let scene = alice_and_bob();
    let bobs = scene.targets[1].pid();
    assert_eq!((scene.status(BOB, 1), scene.status(0, 1)), (200, 200));
    for key in ["pid", "tid"] {
        for route in [
            "/profile?",
            "/profile?seconds=1&frequency=500&",
            "/debug/pprof/profile?",
            "/processes?",
            "/threads?",
        ] {
            assert_eq!(scene.get(ALICE, &format!("{route}{key}={bobs}")).0, 403, "{route}{key}");
        }
        for method in ["GetProfile", "StreamProfiles", "ListProcesses", "ListThreads"] {
            let reply = scene.call(ALICE, method, &format!(r#"{{"{key}": {bobs}}}"#));
            assert!(reply.contains("PermissionDenied"), "{method} {key}: {reply}");
        }
    }
}

#[test]
fn live_profiles_hold_only_own_processes() {
    let mut scene = alice_and_bob();
    scene.targets.iter_mut().for_each(|target| target.tell(&"before\n".repeat(1_000)));
    let ways: [&dyn Fn() -> String; 3] = [
        &|| scene.get(ALICE, "/profile?format=folded&seconds=0.3&frequency=500").1,
        &|| scene.get(ALICE, "/debug/pprof/profile?format=folded&seconds=0.3").1,
        &|| scene.call(ALICE, "StreamProfiles", r#"{"format": "folded", "seconds": 0.3}"#),
    ];
    for ask in ways {
        let reply = eventually("a sample", || Some(ask()).filter(|reply| reply.contains("alices")));
        assert!(!reply.contains("bobs"), "{reply}");
    }
}

#[test]
fn privileged_programs_are_roots_alone() {
    let alice = run_as(ALICE);
    let mut scene = Scene::start([
        format!("exec {alice} ./setuid"),
        format!("exec {alice} ./setgid"),
        format!("exec {alice} --inh-caps +net_raw --ambient-caps +net_raw ./alices"),
    ]);
    assert_eq!(scene.targets[0].ask(""), BOB.to_string(), "the temporary folder must honour setuid");
    // First by what `/proc` says of them, then by their samples. Being dumpable does not suffice.
    for command in ["", "dumpable 1", "before"] {
        scene.targets.iter_mut().for_each(|target| drop(target.ask(command)));
        for user in [ALICE, BOB] {
            assert_eq!([0, 1, 2].map(|target| scene.status(user, target)), [403; 3], "{command}");
            assert_eq!((scene.names(user).len(), scene.folded(user).count(&["before"])), (0, 0));
        }
    }
    assert!(scene.folded(0).count(&["before"]) > 0);
}

#[test]
fn process_that_changes_user_does_not_bring_its_past() {
    let mut scene = Scene::start(["exec ./credentials".to_owned()]);
    for command in ["before", &format!("become {ALICE}"), "before"] {
        scene.targets[0].ask(command);
        assert_eq!(scene.status(ALICE, 0), 403, "{command}");
    }
    scene.targets[0].ask("dumpable 1");
    assert_eq!(scene.status(ALICE, 0), 200);
    scene.targets[0].ask("after");
    scene.targets[0].ask("dumpable 0");
    assert_eq!(scene.status(ALICE, 0), 403);
    scene.targets[0].ask("before");

    let stacks = scene.folded(ALICE);
    assert!(stacks.count(&["after"]) > 0 && stacks.count(&["before"]) == 0);
    assert!(scene.folded(0).count(&["before"]) > 0);
}

#[test]
fn processes_that_end_at_once_are_still_their_users() {
    let (alice, bob) = (run_as(ALICE), run_as(BOB));
    let mut scene = Scene::start([format!(
        "read line; echo; read line; exec </dev/null
         {alice} ./alices; {alice} ./setuid; {bob} ./bobs; echo"
    )]);
    scene.targets[0].ask("");
    assert_eq!(scene.names(ALICE), ["alices".to_owned()].into());
    assert_eq!(scene.names(BOB), ["bobs".to_owned()].into());
    assert!(scene.names(0).contains("setuid"));
}
