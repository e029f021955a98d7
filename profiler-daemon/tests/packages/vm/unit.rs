//! The Debian package and its unit, from installation to removal.

use rustix::thread::CapabilitySet;

use super::{Client, Guest, Targets, step};

/// Those that docs/operating/security.md lists for every daemon.
const CAPABILITIES: [&str; 7] =
    ["BPF", "PERFMON", "SYS_PTRACE", "DAC_READ_SEARCH", "CHECKPOINT_RESTORE", "SYSLOG", "SYS_ADMIN"];

pub fn check(guest: &mut Guest, targets: &Targets) {
    let client = Client::local();
    let pid = step("install and start", || {
        guest.sh("dpkg --install *.deb");
        assert_eq!(property(guest, "ActiveState"), "inactive");
        guest.sh("systemctl enable --now profiler-daemon");
        // systemctl has waited for the daemon's word that it is ready.
        client.get(guest, "/readyz").expect("a daemon that samples");
        property(guest, "MainPID")
    });
    let first_fed = property(guest, "WatchdogTimestampMonotonic");
    step("another user's programs", || {
        assert_confined(guest, &pid, CapabilitySet::empty());
        assert_ne!(guest.sh(&format!("stat -c %u /proc/{pid}")), "0");
        client.assert_native_stacks(guest);
        client.assert_kernel_names(guest);
        client.assert_java_and_hooks(guest, targets);
        let row = client.process(guest, &format!("pid={}", targets.java)).expect("the JVM");
        assert_eq!(row["labels"]["unit"], "agent.service", "{row}");
    });
    step("watchdog", || await_change(guest, "WatchdogTimestampMonotonic", &first_fed));
    step("reload", || {
        guest.sh("systemctl reload profiler-daemon");
        guest.eventually("the reload", |guest| guest.try_sh("journalctl -q | grep 'SIGHUP: '"));
        assert_eq!(property(guest, "MainPID"), pid);
    });
    step("restart after a signal", || {
        assert_eq!(property(guest, "NRestarts"), "0");
        // The daemon then exits with 0, after which only `Restart=always` starts it again.
        guest.sh(&format!("kill -TERM {pid}"));
        await_change(guest, "NRestarts", "0");
        guest.eventually("the second daemon", |guest| client.get(guest, "/readyz"));
        let pid = property(guest, "MainPID");
        guest.sh(&format!("kill -9 {pid}"));
        await_change(guest, "NRestarts", "1");
        guest.eventually("the new daemon", |guest| client.get(guest, "/readyz"));
        client.assert_native_stacks(guest);
    });
    let stored = step("upgrade", || {
        let (stored, pid) = (client.make_history(guest), property(guest, "MainPID"));
        guest.sh("dpkg --install *.deb");
        assert_ne!(property(guest, "MainPID"), pid);
        client.assert_history(guest, &stored, 1);
        assert_eq!(guest.sh("stat -c '%U %a' /var/lib/profiler-daemon"), "profiler-daemon 700");
        stored
    });
    step("without CAP_SYS_ADMIN", || {
        guest.sh(r"cd /etc/systemd/system; mkdir profiler-daemon.service.d; cd profiler-daemon.service.d
            printf '[Service]\nCapabilityBoundingSet=~CAP_SYS_ADMIN\nAmbientCapabilities=~CAP_SYS_ADMIN\n' >a.conf
            systemctl daemon-reload");
        // Debian's kernel then refuses the clocks, until the remedy in the daemon's message is applied.
        guest.try_sh("systemctl restart profiler-daemon").expect_err("a refusal");
        guest.eventually("the remedy", |guest| {
            guest.try_sh("journalctl -q | grep 'perf_event_paranoid to 2'")
        });
        guest.sh("echo 2 >/proc/sys/kernel/perf_event_paranoid; systemctl restart profiler-daemon");
        client.assert_native_stacks(guest);
        client.await_hooks(guest, targets, "CAP_SYS_ADMIN");
    });
    step("reboot", || {
        guest.sh("rm -r /etc/systemd/system/profiler-daemon.service.d; systemctl daemon-reload");
        let latest = client.make_history(guest);
        guest.reboot("6.1");
        // The guest boots no further than its agent.
        guest.sh("systemctl start profiler-daemon");
        client.assert_history(guest, &stored, 2);
        client.assert_history(guest, &latest, 2);
    });
    step("remove", || {
        let pid = property(guest, "MainPID");
        guest.sh("dpkg --remove profiler-daemon; test -e /etc/profiler-daemon/config.toml");
        guest.sh(&format!(
            "test ! -e /proc/{pid}; test ! -L /etc/systemd/system/*.wants/profiler-daemon.service"
        ));
        guest.sh("ls /var/lib/profiler-daemon/*.seg; dpkg --purge profiler-daemon; test ! -e /var/lib/profiler-daemon");
    });
}

/// Asserts that process `pid` has the documented capabilities and `further`, no way to more, and a filter on system
/// calls.
pub fn assert_confined(guest: &mut Guest, pid: &str, further: CapabilitySet) {
    let set: CapabilitySet =
        CAPABILITIES.iter().map(|name| CapabilitySet::from_name(name).expect(name)).collect();
    let status = guest.sh(&format!("cat /proc/{pid}/status"));
    let sets = ["CapEff", "CapBnd"].map(|name| format!("{name}:\t{:016x}", (set | further).bits()));
    for line in [&sets[0], &sets[1], "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "no {line:?} in:\n{status}");
    }
}

fn property(guest: &mut Guest, name: &str) -> String {
    guest.sh(&format!("systemctl show --no-pager --value --property {name} profiler-daemon"))
}

fn await_change(guest: &mut Guest, name: &str, old: &str) {
    guest.eventually(name, |guest| if property(guest, name) == old { Err(old.into()) } else { Ok(()) });
}
