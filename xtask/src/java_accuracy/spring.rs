//! A Spring Boot service under load, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::command::Run;

const CLIENTS: u32 = 4;
const REQUESTS_PER_CLIENT: u32 = 5000;
const START_UP_LIMIT: Duration = Duration::from_secs(120);

/// Has `service`, a command that ends in `java` and its flags, run from its start through the load to its end.
pub fn under_load(service: &mut Command) -> Result<()> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    service.args(["-jar", "spring/target/shop-1.jar", "--server.address=127.0.0.1"]);
    let mut service = service.arg(format!("--server.port={}", address.port())).spawn()?;

    let loaded = load(address);
    if get(address, "/close").is_err() {
        // `record` passes the signal on.
        Command::new("kill").arg(service.id().to_string()).probe();
    }
    let status = service.wait()?;
    loaded?;
    ensure!(status.success(), "the service failed ({status})");
    Ok(())
}

fn load(address: SocketAddr) -> Result<()> {
    let began = Instant::now();
    while get(address, "/orders/1").is_err() {
        ensure!(began.elapsed() < START_UP_LIMIT, "the service did not start");
        thread::sleep(Duration::from_millis(200));
    }
    let client = move || {
        (1..=REQUESTS_PER_CLIENT).try_for_each(|id| {
            let reply = get(address, &format!("/orders/{id}"))?;
            ensure!(
                reply.contains(if id % 10 == 0 { "Not Found" } else { "item 39" }),
                "wrong reply: {reply}"
            );
            Ok(())
        })
    };
    let clients: Vec<_> = (0..CLIENTS).map(|_| thread::spawn(client)).collect();
    clients
        .into_iter()
        .try_for_each(|client| client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

fn get(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(START_UP_LIMIT))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}
