//! The default report of a real service inside a framework.

use super::{figure, first_name, json};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Target, eventually};

#[test]
fn report_leads_with_the_services_own_hot_method_its_waits_and_its_threads() {
    let scratch = Scratch::new();
    scratch.sh("javac -d . $W/asking/Shop.java");
    // Inlined into a stream's code, a method would have only some of its samples.
    let mut shop = Target::start(
        &scratch,
        "exec java -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,shop.Shop::* shop.Shop",
    );
    let (port, pid) = (shop.hear(), shop.pid());
    let daemon = Daemon::for_pid(pid, &AT_TEST_RATE);
    let curl = |path: &str| format!("curl -s --noproxy '*' 'http://127.0.0.1:{port}/{path}'");

    scratch.sh(&curl("list/[1-150]"));
    let text = daemon.text("/profile?format=text");
    assert!(first_name(&text) == "shop.Shop.price" && text.lines().count() <= 70, "{text}");
    let path = text.split("Hot path through your code\n").nth(1).unwrap();
    assert!(
        path.starts_with(|_| path.lines().next().unwrap().contains("[+")) && path.contains("shop.Shop.list"),
        "{text}"
    );

    let by_role = daemon.folded("group=role");
    assert!(
        by_role.count(&["java", "compiler", "CompileBroker::*"]) > 0
            && by_role.count(&["compiler", "shop.*"]) == 0,
        "{by_role}"
    );
    let (compilers, mutators) = (daemon.folded("role=compiler"), daemon.folded("role=java"));
    assert!(
        compilers.share(&["CompileBroker::*"]) > 0.9
            && mutators.count(&["CompileBroker::compiler_thread_loop"]) == 0,
        "{compilers}"
    );
    assert!(
        daemon
            .folded("frames=java&role=java")
            .0
            .iter()
            .flat_map(|(stack, _)| stack)
            .all(|name| !name.contains("::"))
    );

    let _clients = Target::start(
        &scratch,
        &format!("for i in 1 2 3 4 5 6; do {} & done; wait", curl("reserve/[1-1000000]")),
    );
    eventually("contention", || {
        daemon.text("/profile?type=offcpu&seconds=0.2&format=folded").contains("Shop.supplier").then_some(())
    });
    let waits = daemon.text("/profile?type=offcpu&seconds=2&format=text");
    assert_eq!(first_name(&waits), "shop.Shop.reserve", "{waits}");
    let collectors = daemon.folded("type=wall&seconds=0.5&role=gc");
    assert!(collectors.count(&[]) > 0 && collectors.count(&["shop.*"]) == 0, "{collectors}");

    eventually("the hooks", || (daemon.process_rows("")[0]["hooks"] == "attached").then_some(()));
    (0..5).for_each(|_| drop(shop.ask("audit")));
    assert_eq!(figure(&json(&daemon, "/profile?type=threadcreate"), "shop.Shop.audit", "self"), 5.0);
}
