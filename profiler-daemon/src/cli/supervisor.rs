//! Tells systemd that the daemon is ready, alive or stopping. Without `NOTIFY_SOCKET`, it does nothing.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{io, thread};

use sd_notify::NotifyState;

use crate::time::Monotonic;

/// Progress is looked for this many times within the watchdog's limit.
const LOOKS: u32 = 4;

/// Reports that the daemon serves, and from then on feeds the watchdog, if there is one, while `reached` advances.
pub fn ready(reached: impl Fn() -> Option<Monotonic> + Send + 'static) -> io::Result<()> {
    tell(NotifyState::Ready);
    let mut micros = 0;
    if sd_notify::watchdog_enabled(false, &mut micros) && micros > 0 {
        let pause = Duration::from_micros(micros) / LOOKS;
        thread::Builder::new().name("watchdog".into()).spawn(move || feed(reached, pause))?;
    }
    Ok(())
}

/// Reports that the daemon has begun to stop.
pub fn stopping() {
    tell(NotifyState::Stopping);
}

/// A stage that hangs leaves the process and its port alive, so only history's advance counts as life.
fn feed(reached: impl Fn() -> Option<Monotonic>, pause: Duration) {
    let mut before = None;
    while let Some(reached) = reached() {
        if before.replace(reached) != Some(reached) {
            tell(NotifyState::Watchdog);
        }
        thread::sleep(pause);
    }
}

fn tell(state: NotifyState<'_>) {
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET")
        && let Err(error) = send(&socket, &state)
    {
        tracing::warn!("cannot reach systemd ({error}): unset NOTIFY_SOCKET if it did not start this daemon");
    }
}

/// `sd_notify::notify` takes every name for a path, though one that begins with `@` is an abstract address.
fn send(socket: &OsStr, state: &NotifyState<'_>) -> io::Result<usize> {
    let address = match socket.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(format!("{state}\n").as_bytes(), &address)
}
