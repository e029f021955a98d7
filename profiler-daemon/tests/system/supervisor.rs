//! What the daemon tells systemd. The real systemd is in tests/packages.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Daemon, Scratch, Target, eventually};

/// One thread of a child, held still as by a hanging file system, until this is dropped.
struct Held(libc::pid_t);

impl Held {
    fn new(pid: u32, name: &str) -> Self {
        let mut tasks = fs::read_dir(format!("/proc/{pid}/task")).expect("threads").flatten();
        let task =
            tasks.find(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim() == name));
        let held = Self(task.expect(name).file_name().to_string_lossy().parse().expect("a tid"));
        assert!(held.request(libc::PTRACE_SEIZE) && held.request(libc::PTRACE_INTERRUPT));
        // SAFETY: a null status is allowed.
        assert_eq!(unsafe { libc::waitpid(held.0, std::ptr::null_mut(), libc::__WALL) }, held.0);
        held
    }

    fn request(&self, request: libc::c_uint) -> bool {
        // SAFETY: none of the three requests in use takes a pointer.
        unsafe { libc::ptrace(request, self.0, 0usize, 0usize) == 0 }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.request(libc::PTRACE_DETACH);
    }
}

#[test]
fn watchdog_is_fed_only_while_every_stage_runs() {
    let scratch = Scratch::new();
    let socket = UnixDatagram::bind(scratch.path("notify")).unwrap();
    // Longer than the second between two advances of an idle daemon.
    socket.set_read_timeout(Some(Duration::from_millis(1500))).unwrap();
    let hear = || {
        let mut bytes = [0; 64];
        socket.recv(&mut bytes).ok().map(|length| String::from_utf8_lossy(&bytes[..length]).trim().to_owned())
    };
    let next = || (0..40).find_map(|_| hear()).expect("a message");
    let target = Target::start(&scratch, "read never");
    let daemon = Daemon::start(&mut scratch.shell(&format!(
        "NOTIFY_SOCKET=$PWD/notify WATCHDOG_PID=$$ WATCHDOG_USEC=400000 exec $PROFILER --pid {} $0 $@",
        target.pid()
    )));
    assert_eq!([next(), next(), next()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);

    for stage in ["unwind", "symbols"] {
        let held = Held::new(daemon.child.id(), stage);
        eventually("silence", || hear().is_none().then_some(()));
        assert_eq!(daemon.get("/healthz").0, 200);
        drop(held);
        assert_eq!(next(), "WATCHDOG=1", "after {stage} was let go");
    }
    daemon.send_signal(Signal::TERM);
    eventually("the last message", || (next() == "STOPPING=1").then_some(()));
}

#[test]
fn abstract_socket_hears_that_the_daemon_is_ready() {
    let (scratch, name) = (Scratch::new(), format!("profiler-test-{}", std::process::id()));
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let target = Target::start(&scratch, "read never");
    let script = format!("NOTIFY_SOCKET=@{name} exec $PROFILER --pid {} $0 $@", target.pid());
    let _daemon = Daemon::start(&mut scratch.shell(&script));
    // The daemon says so before it answers its first request.
    socket.set_nonblocking(true).unwrap();
    let mut bytes = [0; 64];
    let length = socket.recv(&mut bytes).expect("a message");
    assert_eq!(&bytes[..length], b"READY=1\n");
}
