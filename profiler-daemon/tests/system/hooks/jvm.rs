//! Real JVMs.

use std::collections::HashSet;

use super::{Thread, assert_nothing_is_left_in, await_hooks, threads};
use crate::support::{Daemon, Scratch, Target, eventually};

const BRIEF: [&str; 4] = ["Starter.main", "Starter.runBriefly", "java.lang.Thread.start", "pthread_create"];
const LEAK: [&str; 4] = ["Starter.main", "Starter.leak", "java.lang.Thread.start", "pthread_create"];

#[test]
fn each_of_500_java_threads_has_its_creator_and_its_object() {
    assert_hooked(&["java-8", "java-25"]);
}

#[test]
#[ignore = "run by `cargo xtask releases`"]
fn so_it_has_on_the_releases_between() {
    assert_hooked(&["java-11", "java-17", "java-21"]);
}

fn assert_hooked(javas: &[&str]) {
    let scratch = Scratch::new();
    scratch.sh("javac --release 8 -d . $W/hooks/Starter.java 2>&1");
    for java in javas {
        println!("{java}");
        let mut target = Target::start(&scratch, &format!("read go; exec {java} -XX:+UseG1GC -cp . Starter"));
        let pid = target.pid();
        let daemon = Daemon::for_pid(pid, &[]);
        assert_eq!(target.ask("go"), "ready");
        await_hooks(&daemon, pid, "attached");
        assert_eq!(target.ask("start"), "done");

        let all = eventually("the brief threads' ends", || {
            Some(threads(&daemon, pid)).filter(|all| !all.iter().any(|it| it.alive && it.was_made_by(&BRIEF)))
        });
        assert_threads(&all);
        assert_nothing_is_left_in(pid);
        let made = daemon.folded("type=threadcreate");
        assert_eq!((made.count(&BRIEF), made.count(&LEAK)), (400, 100), "{made}");
        let alive = daemon.folded("type=threadcreate&alive=true");
        assert_eq!((alive.count(&BRIEF), alive.count(&LEAK)), (0, 100), "{alive}");
    }
}

fn assert_threads(all: &[Thread]) {
    let named = |name: &str| all.iter().find(|it| it.name == name).unwrap_or_else(|| panic!("no {name}"));
    let main = named("main");
    let brief = (0..400).map(|number| (named(&format!("brief-{number}")), BRIEF));
    let leaked: Vec<_> = (0..100).map(|n| named(&format!("leaked-thread-with-a-long-name-{n}"))).collect();
    for (thread, chain) in brief.chain(leaked.iter().map(|&thread| (thread, LEAK))) {
        assert!(thread.was_made_by(&chain) && thread.role == "java", "{thread:?}");
        assert!(thread.creator_tid == Some(main.tid) && thread.vm_thread.is_some(), "{thread:?}");
    }
    assert!(leaked.iter().all(|it| it.alive && !it.name_cut), "{leaked:?}");
    assert_eq!(leaked.iter().map(|it| &it.vm_thread).collect::<HashSet<_>>().len(), 100);

    assert_eq!((&*all[0].role, all[0].creator_tid), ("native", None));
    assert_eq!((&*main.role, main.creator_tid, &*named("VM Thread").role), ("java", None, "vm"));
    let roles = ["C2 Compiler cache", "Notification Thread 1", "Service Thread", "Signal Dispatcher"];
    assert_eq!(roles.map(|name| &*named(name).role), ["java", "java", "vm", "vm"]);
    for role in ["gc", "compiler"] {
        assert!(all.iter().any(|thread| thread.role == role), "no {role}");
    }
}
