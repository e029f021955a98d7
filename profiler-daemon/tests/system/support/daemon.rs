//! A running daemon.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::{PROGRAM, Scratch, Stacks, eventually, require_root};

/// `serve` on a free loopback port. It ends with the test.
pub struct Daemon {
    pub child: Child,
    /// Such as `127.0.0.1:40000`.
    pub address: String,
    /// Its folder, unless it was given another.
    pub _history: Option<Scratch>,
}

impl Daemon {
    /// A daemon for process `pid` and its descendants.
    pub fn for_pid(pid: u32, flags: &[&str]) -> Self {
        Self::start(Command::new(PROGRAM).args(["serve", "--pid", &pid.to_string()]).args(flags))
    }

    /// Runs `command`, which must narrow the scope, and waits until it samples.
    pub fn start(command: &mut Command) -> Self {
        require_root();
        // The access log would bury the output of the tests.
        command.env("PROFILER_LOG", std::env::var("PROFILER_LOG").as_deref().unwrap_or("warn"));
        let history = Scratch::new();
        // Otherwise one without `--pid` would use the host's own folder.
        command.env("STATE_DIRECTORY", history.path("history"));
        let mut child =
            command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().expect("the daemon");
        let mut line = String::new();
        BufReader::new(child.stdout.take().expect("a pipe")).read_line(&mut line).expect("a line");
        let address =
            line.trim().strip_prefix("Listening on http://").expect("the daemon's address").to_owned();
        let daemon = Self { child, address, _history: Some(history) };
        eventually("the daemon", || (daemon.get("/readyz").0 == 200).then_some(()));
        daemon
    }

    /// The status and the body of a reply.
    pub fn get(&self, path: &str) -> (u16, Vec<u8>) {
        let request = ureq::get(format!("http://{}{path}", self.address))
            .config()
            .http_status_as_error(false)
            .proxy(None);
        let mut reply = request.build().call().expect("a reply");
        (
            reply.status().as_u16(),
            reply.body_mut().with_config().limit(u64::MAX).read_to_vec().expect("a body"),
        )
    }

    /// The body of a reply that must be a success.
    pub fn text(&self, path: &str) -> String {
        let (status, body) = self.get(path);
        let body = String::from_utf8(body).expect("UTF-8");
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub fn folded(&self, parameters: &str) -> Stacks {
        Stacks::parse(&self.text(&format!("/profile?format=folded&{parameters}")))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
