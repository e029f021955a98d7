//! What is read back equals what was sampled.

use std::collections::BTreeSet;

use super::peers::{Backend, Way};
use super::{Folded, Scene};
use crate::support::Scratch;
use crate::support::replies::assert_within;

fn total(stacks: &Folded) -> u64 {
    stacks.values().sum()
}

#[test]
fn each_service_arrives_whole_under_its_labels() {
    for way in Way::ALL {
        let scratch = Scratch::new();
        let mut backend = Backend::start(&scratch, "well");
        let flags = format!("{} --push-interval 100ms --label zone=a", backend.flags(way));
        let mut scene = Scene::start(scratch, &["shop", "shop", "cart"], &flags);
        scene.targets.iter_mut().for_each(|target| drop(target.ask("0.25")));
        scene.await_all(way.backend(), &["sent"]);

        let [service, node] =
            if way == Way::Pyroscope { ["service_name", "node"] } else { ["service.name", "host.name"] };
        for (name, periods) in [("shop", 500.0), ("cart", 250.0)] {
            let stacks = backend.stacks(|labels| labels[service] == name);
            assert_eq!(stacks, scene.history(&format!("&service={name}")), "{way:?}");
            assert_within(total(&stacks) as f64, periods, 0.2);
        }
        let sets: BTreeSet<_> = backend.profiles().into_iter().map(|profile| profile.labels).collect();
        assert!(sets.iter().all(|labels| labels["zone"] == "a" && labels.contains_key(node)), "{sets:?}");
        if way == Way::Pyroscope {
            assert!(
                sets.len() == 2 && sets.iter().all(|labels| labels["__name__"] == "process_cpu"),
                "{sets:?}"
            );
            continue;
        }
        let pid = scene.targets[0].pid().to_string();
        let notes = scene.scratch.sh("readelf -n split");
        let labels = sets.iter().find(|labels| labels["process.pid"] == pid).unwrap();
        assert_eq!((&labels["thread.id"], &*labels["thread.name"]), (&pid, "split"));
        assert!(
            sets.iter()
                .filter_map(|it| it.get("process.executable.build_id.gnu"))
                .any(|id| notes.contains(id))
        );
    }
}

#[test]
fn time_whose_samples_were_lost_arrives_as_a_service_of_its_own() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 $W/sampling/map_updates.c -o map_updates");
    let mut backends = [(); 2].map(|()| Backend::start(&scratch, "well"));
    let urls = [backends[0].flags(Way::Pyroscope), backends[1].flags(Way::OtlpGrpc)].join(" ");
    let flags = format!("{urls} --push-interval 10m --label zone=a");
    let mut scene = Scene::of_scripts(scratch, &["exec ./map_updates".into()], &flags);
    scene.targets[0].ask("1.5");
    scene.history("");
    let lost = scene.daemon.metric_value("profiler_samples_lost_total") as u64;
    assert!(lost > 0 && scene.terminate().success());
    for (backend, service) in backends.iter_mut().zip(["service_name", "service.name"]) {
        let stacks = backend.stacks(|labels| labels[service] == "[lost]" && labels["zone"] == "a");
        assert_eq!(stacks, Folded::from([("[lost];[samples lost]".into(), lost)]));
        assert_within(total(&backend.stacks(|_| true)) as f64, 1500.0, 0.08);
    }
}

#[test]
fn what_is_sampled_before_sigterm_is_pushed_after_it() {
    let scratch = Scratch::new();
    let mut backends = [(); 2].map(|()| Backend::start(&scratch, "well"));
    let urls = [backends[0].flags(Way::Pyroscope), backends[1].flags(Way::OtlpGrpc)].join(" ");
    let mut scene = Scene::start(scratch, &["shop"], &format!("{urls} --push-interval 10m"));
    scene.targets[0].ask("0.2");
    let history = scene.history("");
    assert!(backends.iter_mut().all(|backend| backend.attempts().is_empty()));
    assert!(scene.terminate().success());
    backends.iter_mut().for_each(|backend| assert_eq!(backend.stacks(|_| true), history));
}

#[test]
fn profile_beyond_the_limits_is_split_and_a_deep_stack_keeps_its_leaf() {
    // 1,200 names of 2,000 letters are more than Pyroscope takes in one burst.
    let names: Vec<_> = (0..1200).map(|index| format!("f{index}_{}", "x".repeat(2_000))).collect();
    let functions: String =
        names.iter().map(|it| format!("FRAME void {it}(void) {{ spin(0.0015); }}\n")).collect();
    let calls: String = names.iter().map(|name| format!("{name}();\n")).collect();
    let source = format!(
        "#include <stdio.h>\n#include \"spin.h\"\n{functions}
         FRAME void deep(int left) {{ if (left) deep(left - 1); else spin(0.05); STAY(); }}
         int main(void) {{ for (int go; scanf(\"%d\", &go) == 1; puts(\"\"), fflush(stdout)) if (go) {{ deep(1500); {calls} }} }}"
    );
    let scratch = Scratch::new();
    std::fs::write(scratch.path("wide.c"), source).unwrap();
    scratch.sh("gcc -I$W wide.c -o wide");
    let [mut pyroscope, mut otlp] = [(); 2].map(|()| Backend::start(&scratch, "well"));
    let flags =
        format!("{} {} --push-interval 4s", pyroscope.flags(Way::Pyroscope), otlp.flags(Way::OtlpHttp));
    let mut scene = Scene::of_scripts(scratch, &["exec ./wide".into()], &flags);
    scene.targets[0].ask("1");
    let history = scene.history("");
    scene.await_all("pyroscope", &["sent"]);
    scene.await_all("otlp", &["sent"]);

    assert!(pyroscope.attempts().len() >= 3 && otlp.attempts().len() >= 3);
    assert!(otlp.stacks(|_| true) == history);
    let stacks = pyroscope.stacks(|_| true);
    assert_eq!(total(&stacks), total(&history));
    let (cut, whole): (Vec<_>, Vec<_>) =
        stacks.iter().partition(|(stack, _)| stack.contains("[frames omitted]"));
    assert!(whole.iter().all(|(stack, count)| history[*stack] == **count));
    assert!(cut.iter().any(|(stack, _)| stack.starts_with("wide;_start;") && stack.ends_with(";deep;spin")));
}
