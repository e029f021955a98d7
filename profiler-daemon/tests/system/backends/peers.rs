//! Builds and drives the Go program in `tests/peers`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Once;

use serde::Deserialize;
use serde_json::Value;

use super::Folded;
use crate::support::{Scratch, Target};

fn program() -> &'static str {
    static BUILD: Once = Once::new();
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers");
    BUILD.call_once(|| {
        let mut go = Command::new("go");
        go.args(["build", "-buildvcs=false", "-o", path]);
        let status = go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers")).status();
        assert!(
            status.is_ok_and(|it| it.success()),
            "cannot build tests/peers: put Go 1.26 or later on PATH"
        );
    });
    path
}

/// Calls `method` as Grafana's client does. A refusal has a `code` and a `message`.
pub fn query(address: &str, flags: &[&str], method: &str, request: &Value) -> Value {
    let mut client = Command::new(program());
    client.arg("query").args(flags).args([&format!("http://{address}"), method, &request.to_string()]);
    let output = client.output().expect("the client");
    assert!(output.status.success(), "{method}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).expect("JSON")
}

/// The ways to push.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Pyroscope,
    OtlpHttp,
    OtlpGrpc,
}

impl Way {
    pub const ALL: [Self; 3] = [Self::Pyroscope, Self::OtlpHttp, Self::OtlpGrpc];

    /// Its name in flags and metrics.
    pub fn backend(self) -> &'static str {
        if self == Self::Pyroscope { "pyroscope" } else { "otlp" }
    }
}

/// A server for every way.
pub struct Backend {
    process: Target,
    /// For HTTP and for gRPC.
    urls: [String; 2],
}

#[derive(Deserialize)]
pub struct Profile {
    pub labels: BTreeMap<String, String>,
    pub stacks: Folded,
}

#[derive(Deserialize)]
pub struct Attempt {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub seconds: f64,
}

impl Backend {
    /// Starts it in one of the modes of `serve.go`.
    pub fn start(scratch: &Scratch, mode: &str) -> Self {
        let mut backend = Self::launch(scratch, "http", "");
        backend.set_mode(mode);
        backend
    }

    /// Starts it with the files `cert.pem` and `key.pem`.
    pub fn with_tls(scratch: &Scratch) -> Self {
        Self::launch(scratch, "https", "cert.pem key.pem")
    }

    fn launch(scratch: &Scratch, scheme: &str, arguments: &str) -> Self {
        let mut process = Target::start(scratch, &format!("exec '{}' serve {arguments}", program()));
        let addresses: [String; 2] = serde_json::from_str(&process.hear()).expect("two addresses");
        Self { process, urls: addresses.map(|address| format!("{scheme}://{address}")) }
    }

    /// The daemon's flags for pushing here.
    pub fn flags(&self, way: Way) -> String {
        match way {
            Way::OtlpGrpc => format!("--otlp-url {} --otlp-protocol grpc", self.urls[1]),
            _ => format!("--{}-url {}", way.backend(), self.urls[0]),
        }
    }

    pub fn set_mode(&mut self, mode: &str) {
        self.process.ask(mode);
    }

    /// The profiles that it has accepted. It must have found no fault in any.
    pub fn profiles(&mut self) -> Vec<Profile> {
        self.list("profiles")
    }

    pub fn attempts(&mut self) -> Vec<Attempt> {
        self.list("attempts")
    }

    /// The sum of the profiles whose labels are `chosen`.
    pub fn stacks(&mut self, chosen: impl Fn(&BTreeMap<String, String>) -> bool) -> Folded {
        let mut sum = Folded::new();
        let stacks = self.profiles().into_iter().filter(|it| chosen(&it.labels)).flat_map(|it| it.stacks);
        stacks.for_each(|(stack, count)| *sum.entry(stack).or_default() += count);
        sum
    }

    fn list<T: for<'a> Deserialize<'a>>(&mut self, name: &str) -> Vec<T> {
        let mut all: Value = serde_json::from_str(&self.process.ask("")).expect("JSON");
        assert_eq!(all["faults"], Value::Null);
        serde_json::from_value::<Option<_>>(all[name].take()).expect("a list").unwrap_or_default()
    }
}
