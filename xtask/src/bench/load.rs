//! A host's worth of work: a JVM service with its clients, a build, and processes that sleep.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Bench;
use super::cgroup::Cgroup;
use super::daemon::get;

const SLEEPERS: u32 = 100;
const START_UP_LIMIT: Duration = Duration::from_secs(120);

/// The service and the sleepers, which are idle by themselves.
pub struct Host {
    pub cgroup: Cgroup,
    pub service: u32,
    address: SocketAddr,
}

impl Host {
    /// Starts them in `cgroup`, and waits until the service answers.
    pub fn start(bench: &Bench<'_>, cgroup: Cgroup) -> Result<Self> {
        let command = |port| {
            format!("java-21 -jar spring/target/shop-1.jar --server.address=127.0.0.1 --server.port={port}")
        };
        Self::with_service(bench, cgroup, command)
    }

    /// The same with another service, whose `command` takes its port.
    pub fn with_service(
        bench: &Bench<'_>,
        mut cgroup: Cgroup,
        command: impl Fn(u16) -> String,
    ) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let service = cgroup.start(bench, &format!("exec {}", command(address.port())))?;
        cgroup.start(bench, &format!("for i in $(seq {SLEEPERS}); do sleep 86400 & done; wait"))?;
        let began = Instant::now();
        while get(address, "/orders/1").is_err() {
            ensure!(began.elapsed() < START_UP_LIMIT && cgroup.is_whole(), "the service did not start");
            thread::sleep(Duration::from_millis(100));
        }
        Ok(Self { cgroup, service, address })
    }

    /// Starts the clients and the build. When it returns them, the JIT has done most of its work, and a daemon has read
    /// the files.
    pub fn warm_up(&self, bench: &Bench<'_>) -> Result<[Cgroup; 2]> {
        let clients = self.clients(bench)?;
        thread::sleep(bench.length(25));
        let build = self.build(bench)?;
        thread::sleep(bench.length(20));
        Ok([clients, build])
    }

    /// Clients that send request after request, until they are dropped.
    pub fn clients(&self, bench: &Bench<'_>) -> Result<Cgroup> {
        self.clients_of(bench, "clients", "orders", cpus())
    }

    /// So many of them for `route`, in a cgroup of that `name`.
    pub fn clients_of(&self, bench: &Bench<'_>, name: &str, route: &str, count: u32) -> Result<Cgroup> {
        let mut clients = self.cgroup.part(name)?;
        let urls = format!("http://{}/{route}/[1-2000000000]", self.address);
        for _ in 0..count {
            clients.start(bench, &format!("exec curl --silent --noproxy '*' '{urls}'"))?;
        }
        Ok(clients)
    }

    /// A build that keeps a compiler running for every two CPUs, until it is dropped.
    fn build(&self, bench: &Bench<'_>) -> Result<Cgroup> {
        let mut build = self.cgroup.part("build")?;
        let sources = bench.dirs.cargo_home.join("registry/src");
        let script = format!(r#"exec sh "$W/bench/build.sh" '{}'/*/lzma-sys-*"#, sources.display());
        for _ in 0..cpus().div_ceil(2) {
            build.start(bench, &script)?;
        }
        Ok(build)
    }
}

pub fn cpus() -> u32 {
    thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32)
}
