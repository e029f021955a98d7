//! Who may read what, as curl and grpcurl find it.

mod metrics_port;
mod proxy;
mod reload;
mod tls;
mod token;
mod users;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{Daemon, Scratch, Target, require_root};

const ALICE: u32 = 60_001;
const BOB: u32 = 60_002;
const SERVICE: &str = "profiler.v1.ProfilerService";
const TOKEN: &str = "s3cret-0f-the-test";

/// The start of a command that runs as `user`.
fn run_as(user: u32) -> String {
    format!("setpriv --reuid {user} --regid {user} --clear-groups")
}

/// The status and the body of curl's reply. `prefix` is a command that runs it.
fn curl(scratch: &Scratch, prefix: &str, arguments: &str) -> (u16, String) {
    let reply =
        scratch.sh(&format!("{prefix} curl -qsS --noproxy '*' -m 60 -w '%{{http_code}}' {arguments}"));
    let (body, status) = reply.split_at(reply.len() - 3);
    (status.parse().expect("a status"), body.to_owned())
}

/// Writes a new `cert.pem` for 127.0.0.1, and its `key.pem`.
fn make_certificate(scratch: &Scratch) {
    scratch.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem");
}

/// A daemon for one idle process of root's, with the file `token`, and its fullest log in the file `log`.
struct Guarded {
    daemon: Daemon,
    url: String,
    /// The line of output after the one with the URL.
    second_line: String,
    target: Target,
    scratch: Scratch,
}

impl Guarded {
    /// `prefix` is a command that runs the daemon.
    fn start(scratch: Scratch, prefix: &str, flags: &str) -> Self {
        require_root();
        std::fs::write(scratch.path("token"), format!("\u{feff}{TOKEN}\r\n")).expect("a file");
        let target = Target::start(&scratch, "read line");
        let script = format!("exec {prefix} $PROFILER --pid {} {flags} 2>log", target.pid());
        let mut shell = scratch.shell(&script);
        let child = shell.env("PROFILER_LOG", "trace").stdout(Stdio::piped()).spawn().expect("a shell");
        let mut daemon = Daemon { child, address: String::new(), _history: None };
        let mut lines =
            BufReader::new(daemon.child.stdout.take().expect("a pipe")).lines().map_while(Result::ok);
        let [line, second_line] = std::array::from_fn(|_| lines.next().unwrap_or_default());
        let url =
            line.trim().strip_prefix("Listening on ").unwrap_or_else(|| panic!("{}", scratch.sh("cat log")));
        daemon.address = url.split_once("://").expect("a URL").1.to_owned();
        Self { daemon, url: url.to_owned(), second_line, target, scratch }
    }

    fn curl(&self, flags: &str, path: &str) -> (u16, String) {
        curl(&self.scratch, "", &format!("{flags} '{}{path}'", self.url))
    }

    /// All that grpcurl prints for the list of processes.
    fn grpcurl(&self, flags: &str) -> String {
        let address = &self.daemon.address;
        self.scratch.sh(&format!(
            r#"grpcurl {flags} -d '{{"since": "1h"}}' {address} {SERVICE}/ListProcesses 2>&1 || true"#
        ))
    }

    fn lists_target(&self, reply: &str) -> bool {
        reply.replace(' ', "").contains(&format!("\"pid\":{},", self.target.pid()))
    }
}
