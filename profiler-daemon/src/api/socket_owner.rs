//! Finds the user at the other end of a loopback connection, in the kernel's table of sockets.
//!
//! Only an established socket that a process still holds counts: the kernel reports the remains of a
//! closed one as root's.

use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use procfs::net::{TcpNetEntry, TcpState};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use crate::model::Uid;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_ESTABLISHED: u8 = 1;
const NO_COOKIE: [u32; 2] = [u32::MAX; 2];

/// The owner of the socket that is connected from `client` to `server`.
pub(super) fn find(client: SocketAddr, server: SocketAddr) -> Option<Uid> {
    let (client, server) = (canonical(client), canonical(server));
    if !client.ip().is_loopback() {
        return None;
    }
    match ask_sock_diag(client, server) {
        Some(answer) => answer.owner(),
        // It finds our own end, or at least our listener, so it works and the client is gone.
        None if ask_sock_diag(server, client).is_some() => None,
        // A kernel may lack it, and a sandbox may forbid netlink. The tables list every socket, and are slow.
        None => search_tables(client, server),
    }
}

/// An IPv6 socket shows IPv4 addresses in their mapped form.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The kernel's `nlmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// Its `inet_diag_sockid`, with the socket's own end first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SocketId {
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// A message with its `inet_diag_req_v2`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Question {
    header: Header,
    family: u8,
    protocol: u8,
    extensions: u16,
    states: u32,
    id: SocketId,
}

/// A message with its `inet_diag_msg`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Answer {
    header: Header,
    family: u8,
    state: u8,
    timer: [u8; 2],
    id: SocketId,
    expiry_and_queues: [u32; 3],
    uid: u32,
    inode: u32,
}

impl Answer {
    fn owner(self) -> Option<Uid> {
        (self.state == TCP_ESTABLISHED && self.inode != 0).then_some(Uid(self.uid))
    }
}

/// The socket that is connected from `own` to `other`, or else one that listens on `own`.
fn ask_sock_diag(own: SocketAddr, other: SocketAddr) -> Option<Answer> {
    let question = Question {
        header: Header {
            length: size_of::<Question>() as u32,
            kind: SOCK_DIAG_BY_FAMILY,
            flags: libc::NLM_F_REQUEST as u16,
            sequence_and_port: [0; 2],
        },
        family: if own.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8,
        protocol: libc::IPPROTO_TCP as u8,
        extensions: 0,
        states: 1 << TCP_ESTABLISHED,
        id: SocketId {
            ports: [own, other].map(|end| end.port().to_be_bytes()),
            addresses: [own, other].map(|end| padded(end.ip())),
            interface: 0,
            cookie: NO_COOKIE,
        },
    };
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    rustix::net::send(&socket, bytemuck::bytes_of(&question), SendFlags::empty()).ok()?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = Answer::zeroed();
    let (length, _) =
        rustix::net::recv(&socket, bytemuck::bytes_of_mut(&mut answer), RecvFlags::DONTWAIT).ok()?;
    (length == size_of::<Answer>() && answer.header.kind == SOCK_DIAG_BY_FAMILY).then_some(answer)
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn search_tables(client: SocketAddr, server: SocketAddr) -> Option<Uid> {
    let is_exact = |entry: &TcpNetEntry| {
        (canonical(entry.local_address), canonical(entry.remote_address)) == (client, server)
            && entry.state == TcpState::Established
            && entry.inode != 0
    };
    let tables = [procfs::net::tcp, procfs::net::tcp6];
    tables.iter().flat_map(|read| read().unwrap_or_default()).find(is_exact).map(|entry| Uid(entry.uid))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_an_open_connection_has_an_owner() {
        let own = Some(Uid(rustix::process::geteuid().as_raw()));
        for (listen, connect) in
            [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
        {
            let listener = TcpListener::bind((listen, 0)).unwrap();
            let server = listener.local_addr().unwrap();
            let stream = TcpStream::connect((connect, server.port())).unwrap();
            let (_accepted, client) = listener.accept().unwrap();
            assert_eq!(find(client, server), own, "{connect}");
            // Reading the tables may skip a socket while others come and go.
            assert_eq!((0..5).find_map(|_| search_tables(client, server)), own, "{connect}");
            assert_eq!(find(server, SocketAddr::new(client.ip(), 1)), None, "a listener on {connect}");
            drop(stream);
            assert_eq!(find(client, server), None, "a closed socket on {connect}");
        }
    }
}
