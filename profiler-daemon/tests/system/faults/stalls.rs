//! A process whose memory blocks its readers costs only its own stacks.

use profiler_daemon::model::Tid;
use profiler_daemon::target::{LiveMemory, RemoteMemory};

use crate::support::{Daemon, Scratch, Stacks, Target};

const HEALTHY: &[&str] = &["chain", "main", "outer", "inner", "spin"];

fn built() -> Scratch {
    let scratch = Scratch::with_workloads(&["chain"]);
    // Placing a uprobe takes the lock of every process that maps the file, so this one shares none.
    scratch.sh("gcc -O2 -static -pthread $W/faults/unreadable.c -o unreadable");
    scratch
}

/// Asserts that the busy process beside it is sampled, and returns a wall-clock profile of both.
fn assert_others_go_on(daemon: &Daemon) -> Stacks {
    let wall = daemon.folded("type=wall&seconds=1");
    let cpu = daemon.folded("seconds=1");
    assert!(wall.count(HEALTHY) > 10 && cpu.count(HEALTHY) > 10, "{wall}\n{cpu}");
    wall
}

#[test]
fn stack_under_a_userfaultfd_is_cut_and_stalls_nobody() {
    let scratch = built();
    let mut target = Target::start(&scratch, "./chain 60 & exec ./unreadable");
    assert_eq!(target.hear(), "ready");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let wall = assert_others_go_on(&daemon);
    assert!(wall.count(&["unreadable", "[incomplete*", "syscall", "[blocked]"]) > 50, "{wall}");
    assert!(wall.count(&["unreadable", "main", "[blocked]"]) > 50, "{wall}");
    assert_eq!(daemon.metric_value("profiler_file_reads_stuck"), 0.0);
}

#[test]
fn held_mmap_lock_stalls_nobody_and_its_process_is_read_once_it_is_free() {
    let scratch = built();
    scratch.sh("gcc -O2 $W/growth/server.c -o server; mkdir mount");
    // `ps` hangs too, so the server comes back even if the test is killed.
    let script = "./server chain mount >pid; (sleep 40; kill -CONT $(cat pid)) &
        ./chain 60 & exec ./unreadable mount/file";
    let mut target = Target::start(&scratch, &format!("exec unshare --mount sh -ec '{script}'"));
    assert_eq!(target.hear(), "ready");
    scratch.sh("kill -STOP $(cat pid)");
    assert_eq!(target.ask("go"), "ready");

    let daemon = Daemon::for_pid(target.pid(), &[]);
    let wall = assert_others_go_on(&daemon);
    assert!(wall.count(&["unreadable", "[incomplete*", "[blocked]"]) > 50, "{wall}");
    assert_eq!(daemon.metric_value("profiler_file_reads_stuck"), 1.0);

    scratch.sh("kill -CONT $(cat pid)");
    let mut later = (0..20).map(|_| daemon.folded("type=wall&seconds=0.5"));
    assert!(later.any(|wall| wall.count(&["unreadable", "main", "[blocked]"]) > 10));
}

#[test]
fn runtimes_structure_on_a_server_that_hangs_is_left_unread_right_after_one_that_was_read() {
    let scratch = built();
    scratch.sh("gcc -O2 $W/growth/server.c -o server; mkdir mount");
    let program = "import ctypes, mmap, os
mapped = mmap.mmap(os.open('mount/file', os.O_RDONLY), 8192, mmap.MAP_PRIVATE)
print(id(mapped), ctypes.addressof(ctypes.c_char.from_buffer(mapped)), flush=True)
input()";
    std::fs::write(scratch.path("mapper.py"), program).unwrap();
    let script = "./server chain mount >pid; (sleep 20; kill -CONT $(cat pid)) & exec python3 mapper.py";
    let mut target = Target::start(&scratch, &format!("exec unshare --mount sh -ec '{script}'"));
    let addresses: Vec<u64> = target.hear().split(' ').map(|it| it.parse().unwrap()).collect();
    let memory: &dyn RemoteMemory = &LiveMemory::open(Tid(target.pid())).unwrap();
    scratch.sh("kill -STOP $(cat pid)");
    let words = [addresses[0] + 8, addresses[1]].map(|address| memory.value::<u64>(address));
    scratch.sh("kill -CONT $(cat pid)");
    assert_eq!(words.map(|word| word.is_some()), [true, false]);
}
