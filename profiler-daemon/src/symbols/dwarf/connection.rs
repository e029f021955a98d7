//! One running worker, as the daemon sees it. Nothing that the worker does can block the daemon past a deadline.

use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use prost::Message;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::protocol::{MAX_MESSAGE_BYTES, Request};
use super::sandbox::PROCESS_NAME;
use super::worker::SUBCOMMAND;
use crate::budget::{Budget, ChildUsage, MIB};
use crate::time::Monotonic;

/// How long the worker may take to start, or to answer about a small file.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// While the daemon waits for a reply, it measures the worker's memory this often.
const MEASURE_EVERY: Duration = Duration::from_millis(10);

/// Why a request got no reply. The worker is of no use afterwards.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("ended")]
    Ended,
    #[error("did not answer in time")]
    TimedOut,
    #[error("ran out of memory")]
    OutOfMemory,
    #[error("sent an invalid reply")]
    InvalidReply,
}

/// The worker is killed when this is dropped, and when the thread that started it ends.
pub struct Connection {
    child: Child,
    socket: UnixStream,
    usage: ChildUsage,
}

/// When the daemon stops waiting for a reply.
#[derive(Clone, Copy)]
struct Bounds {
    deadline: Monotonic,
    /// The most private memory that the worker may have.
    bytes: usize,
}

impl Connection {
    /// Starts a worker, and waits until it has dropped its privileges.
    pub fn start(budget: &Budget) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(MEASURE_EVERY))?;
        // This path leads to the running program, even if its file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(OsStr::from_bytes(PROCESS_NAME.to_bytes())).arg(SUBCOMMAND).current_dir("/");
        // The daemon's variables may hold credentials. The loader may need this one.
        command.env_clear().envs(std::env::var_os("LD_LIBRARY_PATH").map(|it| ("LD_LIBRARY_PATH", it)));
        command.stdin(OwnedFd::from(theirs)).stdout(discard()?).stderr(discard()?);
        // The Ctrl-C that ends a recording must not end the worker, which has the last frames to describe.
        let mut child = command.process_group(0).spawn()?;
        drop(command);
        let usage =
            budget.count_child(child.id()).inspect_err(|_| _ = child.kill().and_then(|()| child.wait()))?;
        let mut connection = Self { child, socket, usage };
        let bounds = Bounds { deadline: Monotonic::now() + TIMEOUT, bytes: usize::MAX };
        connection.receive(bounds).map_err(|fault| io::Error::other(format!("it {fault}")))?;
        Ok(connection)
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends `request` with `descriptors`, and returns the encoded reply.
    pub fn call(
        &mut self,
        request: &Request,
        descriptors: &[BorrowedFd<'_>],
        timeout: Duration,
    ) -> Result<Vec<u8>, Fault> {
        // The worker limits its own address space. This also covers its stack, and free pages that it uses again.
        let bytes =
            (request.allowance as usize).saturating_mul(2).saturating_add(self.usage.bytes() + 2 * MIB);
        let bounds = Bounds { deadline: Monotonic::now() + timeout, bytes };
        self.send(&request.encode_to_vec(), descriptors)?;
        self.receive(bounds)
    }

    /// A request is far smaller than the socket's buffer, which is empty if the worker has read the last one.
    fn send(&mut self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<(), Fault> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let length = (message.len() as u32).to_le_bytes();
        let parts = [IoSlice::new(&length), IoSlice::new(message)];
        match sendmsg(&self.socket, &parts, &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Ok(sent) if sent == length.len() + message.len() => Ok(()),
            _ => Err(Fault::Ended),
        }
    }

    fn receive(&mut self, bounds: Bounds) -> Result<Vec<u8>, Fault> {
        let mut length = [0; 4];
        self.fill(&mut length, bounds)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(Fault::InvalidReply);
        }
        let mut message = vec![0; length];
        self.fill(&mut message, bounds)?;
        Ok(message)
    }

    fn fill(&mut self, mut buffer: &mut [u8], bounds: Bounds) -> Result<(), Fault> {
        while !buffer.is_empty() {
            // A plain read discards any descriptors that the worker sends.
            match rustix::io::read(&self.socket, &mut *buffer) {
                Ok(count @ 1..) if count == buffer.len() => break,
                Ok(count @ 1..) => buffer = &mut buffer[count..],
                // The daemon itself may have been stopped until after the deadline, so it reads once more.
                Err(Errno::INTR) => continue,
                Err(Errno::AGAIN) => {}
                Ok(0) | Err(_) => return Err(self.end()),
            }
            if self.usage.bytes() > bounds.bytes {
                return Err(Fault::OutOfMemory);
            }
            if Monotonic::now() > bounds.deadline {
                return Err(Fault::TimedOut);
            }
        }
        Ok(())
    }

    /// Kills the worker if it still runs, and says how it ended.
    fn end(&mut self) -> Fault {
        if !self.has_ended() {
            let _ = self.child.kill();
        }
        // Rust aborts when an allocation is refused, and when the stack overflows.
        let has_aborted = self.child.wait().is_ok_and(|status| status.signal() == Some(libc::SIGABRT));
        if has_aborted { Fault::OutOfMemory } else { Fault::Ended }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.end();
    }
}

/// An output that leads nowhere. An empty root has no `/dev/null`, and the daemon's log is not for the worker.
fn discard() -> io::Result<Stdio> {
    Ok(io::pipe()?.1.into())
}
