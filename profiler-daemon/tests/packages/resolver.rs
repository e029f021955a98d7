//! The static binary as a client: host names and TLS, with no C library at hand.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::empty_root::with_empty_root;
use crate::in_own_network;
use crate::support::{Scratch, Target, eventually};

/// Speaks TLS on `socket`, and returns the name that the client asked for, its first line and its body.
fn receive(scratch: &Scratch, socket: TcpStream) -> (String, String, Vec<u8>) {
    let certificate = CertificateDer::from_pem_file(scratch.path("root/ca.pem")).expect("a certificate");
    let key = PrivateKeyDer::from_pem_file(scratch.path("key.pem")).expect("a key");
    #[expect(deprecated, reason = "it is the provider that the daemon has")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key))
        .expect("a key that fits");
    socket.set_read_timeout(Some(Duration::from_mins(1))).expect("a socket");
    let connection = ServerConnection::new(Arc::new(config)).expect("a connection");
    let mut stream = BufReader::new(StreamOwned::new(connection, socket));

    let lines = stream.by_ref().lines().map(|line| line.expect("a request"));
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.expect("a length")];
    stream.read_exact(&mut body).expect("a body");
    (stream.get_ref().conn.server_name().unwrap_or_default().into(), head[0].clone(), body)
}

#[test]
fn static_binary_pushes_over_tls_to_a_name_from_the_hosts_file_or_from_dns() {
    in_own_network(|| {
        let scratch = with_empty_root();
        // A resolver that obeyed this nsswitch.conf would look for a library, and find no name.
        scratch.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                    -addext subjectAltName=DNS:listed.test,DNS:served.test \
                    -addext basicConstraints=critical,CA:FALSE -keyout key.pem -out root/ca.pem
                    mkdir root/etc; cd root/etc; echo 'hosts: resolve' >nsswitch.conf
                    echo '127.0.0.2 listed.test' >hosts; echo 'nameserver 127.0.0.53' >resolv.conf");
        let _dns = Target::start(
            &scratch,
            "exec dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ --bind-interfaces \
             --listen-address 127.0.0.53 --host-record served.test,127.0.0.3 2>dns.log",
        );
        let target = Target::start(&scratch, "exec root/chain 600");

        for (name, address) in [("listed.test", "127.0.0.2"), ("served.test", "127.0.0.3")] {
            let server = TcpListener::bind((address, 443)).unwrap();
            server.set_nonblocking(true).unwrap();
            let flags = format!("--pyroscope-url https://{name} --push-ca-file /ca.pem --push-interval 1s");
            let _daemon = Target::start(
                &scratch,
                &format!("exec ./enter /profiler-daemon --listen 0 --pid {} {flags}", target.pid()),
            );
            let (socket, _) = eventually(name, || server.accept().ok());
            let (asked_for, request, body) = receive(&scratch, socket);
            assert_eq!((&*asked_for, &*request), (name, "POST /push.v1.PusherService/Push HTTP/1.1"));
            let body = String::from_utf8_lossy(&body);
            assert!(body.contains("process_cpu") && body.contains("chain"), "{body}");
        }
    });
}
