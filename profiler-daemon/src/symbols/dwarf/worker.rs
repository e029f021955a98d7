//! The worker process's main loop. Its standard input is a socket to the daemon.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use prost::Message;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::parser::Parser;
use super::protocol::Request;
use super::sandbox::Sandbox;
use crate::budget::{Budget, release_program_pages, trim_heap};

/// The hidden subcommand.
pub const SUBCOMMAND: &str = "dwarf-worker";
/// After this long without a request, the worker releases its code and its free pages.
const RELEASE_AFTER: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// If this process was started as the DWARF worker, does that work and returns its exit code. A program that
/// uses [`Isolation::Worker`](super::Isolation::Worker) calls it first in `main`.
pub fn run_if_asked() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != SUBCOMMAND {
        return None;
    }
    let Err(error) = run() else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "error: {SUBCOMMAND} is only for the daemon to start ({error})");
    Some(ExitCode::FAILURE)
}

fn run() -> io::Result<()> {
    let sandbox = Sandbox::enter()?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // An empty message says that the worker is ready.
    send(&mut socket, &[])?;
    // The daemon keeps the accounts, and the sandbox enforces what it allows.
    let mut parser = Parser::new(Budget::unbounded());
    while let Some((request, descriptors)) = receive(&mut socket)? {
        sandbox.allow(request.allowance)?;
        send(&mut socket, &parser.answer(&request, descriptors))?;
        if poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&RELEASE_AFTER)) == Ok(0) {
            trim_heap();
            release_program_pages();
        }
    }
    Ok(())
}

fn send(socket: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    socket.write_all(&[&(message.len() as u32).to_le_bytes(), message].concat())
}

/// None once the daemon has closed its end.
fn receive(socket: &mut UnixStream) -> io::Result<Option<(Request, Vec<OwnedFd>)>> {
    let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(&*socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    if received.bytes == 0 {
        return Ok(None);
    }
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    socket.read_exact(&mut length[received.bytes..])?;
    let mut message = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut message)?;
    Ok(Some((Request::decode(&*message)?, descriptors)))
}
