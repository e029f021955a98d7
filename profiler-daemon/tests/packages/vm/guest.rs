//! A QEMU guest with systemd and no network, steered through a serial port.

use std::io::{BufRead, BufReader};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use crate::prepared;
use crate::support::{Scratch, Target};

/// It is only there to end a test that has failed.
const PATIENCE: Duration = Duration::from_mins(3);
const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/packages/vm");

pub struct Guest {
    qemu: Target,
    lines: Receiver<String>,
    pub scratch: Scratch,
}

impl Guest {
    /// Boots Linux `series` with two CPUs and an isolated third. The folder `test` of `scratch` becomes the
    /// guest's working folder.
    pub fn boot(series: &str, scratch: Scratch) -> Self {
        let parts = prepared("PROFILER_TEST_GUEST");
        let parts = parts.display();
        scratch.sh(&format!("sh -e '{HERE}/root.sh' '{parts}/root' '{HERE}/agent.sh'"));
        let (qemu, lines) = Self::start_qemu(series, &scratch);
        let mut guest = Self { qemu, lines, scratch };
        guest.await_boot(series);
        guest
    }

    /// Has systemd shut it down, and boots its disk again.
    pub fn reboot(&mut self, series: &str) {
        self.qemu.tell("systemctl reboot");
        while self.reply(PATIENCE).is_some() {}
        assert!(self.qemu.0.wait().expect("QEMU").success());
        (self.qemu, self.lines) = Self::start_qemu(series, &self.scratch);
        self.await_boot(series);
    }

    fn await_boot(&mut self, series: &str) {
        self.reply(PATIENCE).expect("the guest did not boot");
        let release = self.sh("uname -r");
        assert!(release.starts_with(&format!("{series}.")), "{release}");
    }

    fn start_qemu(series: &str, scratch: &Scratch) -> (Target, Receiver<String>) {
        let parts = prepared("PROFILER_TEST_GUEST");
        let parts = parts.display();
        // With a thread for each CPU, QEMU 7 can crash a kernel that patches its own code, as tracing does.
        let command = format!(
            "exec qemu-system-x86_64 -nodefaults -no-reboot -display none -nic none -accel tcg,thread=single \
             -smp 3 -m 1024 -serial file:console -serial stdio -kernel '{parts}/vmlinuz-{series}' \
             -drive file=root.img,format=raw,if=none,id=root,cache=unsafe -device nvme,drive=root,serial=root \
             -append 'root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 no_timer_check mitigations=off \
                      cryptomgr.notests isolcpus=2 init=/usr/lib/systemd/systemd systemd.unit=agent.service'"
        );
        let mut qemu = Target::start(scratch, &command);
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(qemu.0.stdout.take().expect("a pipe")).split(b'\n').map_while(Result::ok);
        std::thread::spawn(move || {
            output.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|it| sender.send(it))
        });
        (qemu, lines)
    }

    /// Whether the last command succeeded, and its output. None if the guest has ended or hangs.
    fn reply(&self, patience: Duration) -> Option<(bool, String)> {
        let mut output = String::new();
        loop {
            let line = self.lines.recv_timeout(patience).ok()?;
            match line.strip_prefix("@@ ") {
                Some(status) => return Some((status.trim() == "0", output.trim().to_owned())),
                None => output += &(line + "\n"),
            }
        }
    }

    /// Runs `script` as one line, which may use the functions of agent.sh. Either way it gives the output.
    pub fn try_sh(&mut self, script: &str) -> Result<String, String> {
        self.qemu.tell(&script.replace('\n', ";"));
        let (is_success, output) = self.reply(PATIENCE).unwrap_or_else(|| panic!("no answer to: {script}"));
        if is_success { Ok(output) } else { Err(output) }
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> String {
        match self.try_sh(script) {
            Ok(output) => output,
            Err(output) => panic!("{script}:\n{output}"),
        }
    }

    /// Tries until `attempt` succeeds. Its error says what it found instead.
    pub fn eventually<T>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&mut Self) -> Result<T, String>,
    ) -> T {
        let began = Instant::now();
        loop {
            match attempt(self) {
                Ok(value) => return value,
                Err(found) => assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}:\n{found}"),
            }
            std::thread::sleep(Duration::from_millis(300));
        }
    }
}

impl Drop for Guest {
    /// After a failure, shows the daemon's log, which ends with the verifier's if a program was refused.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        if let Some(input) = &mut self.qemu.0.stdin {
            let script = b"journalctl -q -n 40 --no-pager | cat; tail -v -n 60 /var/log/*.log\n";
            let _ = std::io::Write::write_all(input, script);
        }
        let (_, logs) = self.reply(Duration::from_secs(20)).unwrap_or_default();
        let console = std::fs::read(self.scratch.path("console")).unwrap_or_default();
        eprintln!("---- The guest's console\n{}\n---- Its logs\n{logs}", String::from_utf8_lossy(&console));
    }
}
