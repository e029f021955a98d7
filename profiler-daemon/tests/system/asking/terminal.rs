//! A real pseudo-terminal, and the screen that its output makes.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::{Scratch, eventually};

/// A command on a terminal of its own. It ends with the test.
pub struct Terminal {
    pub child: Child,
    master: File,
    /// The screen, and all bytes so far.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

fn size(cells: u16) -> NonZeroU16 {
    NonZeroU16::new(cells).expect("a cell or more")
}

/// Starts `command` on a new terminal, whose other end is returned.
fn spawn(scratch: &Scratch, command: &str) -> (File, Child) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags).expect("a pseudo-terminal"));
    tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).expect("a size");
    let slave = unlockpt(&master).and_then(|()| ioctl_tiocgptpeer(&master, flags)).expect("its other end");
    let end = || slave.try_clone().expect("a descriptor");
    let mut shell = scratch.shell(&format!("exec setsid --ctty {command}"));
    let child = shell.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().expect("a shell");
    (master, child)
}

impl Terminal {
    /// Starts `command` at 80 columns and 24 rows.
    pub fn start(scratch: &Scratch, command: &str) -> Self {
        let (master, child) = spawn(scratch, command);
        let seen = Arc::new(Mutex::new((vt100::Parser::new(size(24), size(80), 0), Vec::new())));
        let (mut output, shared) = (master.try_clone().expect("a descriptor"), Arc::clone(&seen));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                let (screen, bytes) = &mut *shared.lock().expect("no panic");
                screen.process(&buffer[..length]);
                bytes.extend(&buffer[..length]);
            }
        });
        Self { child, master, seen }
    }

    /// Starts `command`, and closes its terminal once it has written `text`, as a broken ssh connection does.
    pub fn hung_up_after(scratch: &Scratch, command: &str, text: &str) -> Self {
        let (mut master, child) = spawn(scratch, command);
        let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
        while !String::from_utf8_lossy(&bytes).contains(text) {
            let length = master.read(&mut buffer).expect("more output");
            bytes.extend(&buffer[..length]);
        }
        let seen = Arc::new(Mutex::new((vt100::Parser::new(size(24), size(80), 0), bytes)));
        Self { child, master: File::open("/dev/null").expect("a file"), seen }
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).expect("an open terminal");
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.seen.lock().expect("no panic").0.screen_mut().set_size(size(rows), size(columns));
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .expect("a size");
    }

    pub fn screen(&self) -> vt100::Screen {
        self.seen.lock().expect("no panic").0.screen().clone()
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.seen.lock().expect("no panic").1.clone()
    }

    /// Waits until the lines on the screen pass `test`, and returns them.
    pub fn wait_until(&self, what: &str, test: impl Fn(&[String]) -> bool) -> Vec<String> {
        let mut shown = Vec::new();
        eventually(what, || {
            let lines: Vec<String> = self.screen().rows(0, u16::MAX).collect();
            if std::mem::replace(&mut shown, lines) != shown {
                println!("{}", shown.join("\n").trim_end());
            }
            test(&shown).then(|| shown.clone())
        })
    }

    /// Waits until each of `texts` is on the screen.
    pub fn wait_for(&self, texts: &[&str]) -> Vec<String> {
        self.wait_until(&format!("{texts:?}"), |lines| {
            texts.iter().all(|text| lines.iter().any(|line| line.contains(text)))
        })
    }

    /// Waits for the command to end, and for the terminal to be as a shell expects it.
    pub fn finish(&mut self) -> ExitStatus {
        let status = eventually("the end", || self.child.try_wait().expect("a status"));
        eventually("the usual screen", || {
            Some(self.screen()).filter(|it| !it.alternate_screen() && !it.hide_cursor())
        });
        assert!(
            tcgetattr(&self.master)
                .expect("its modes")
                .local_modes
                .contains(LocalModes::ECHO | LocalModes::ICANON)
        );
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
