//! Minimal HTTP/1.1 and gRPC clients.

use std::io::Write;
use std::net::TcpStream;

use axum::http::{HeaderMap, Request};
use prost::Message;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::server::{PATIENCE, Server};

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    headers: HeaderMap,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Server {
    pub async fn get(&self, target: &str) -> Reply {
        self.send("GET", "localhost", target).await.unwrap()
    }

    /// Sends a request to this server, whatever `host` it claims to be for.
    pub fn send(&self, method: &str, host: &str, target: &str) -> JoinHandle<Reply> {
        let uri = format!("http://{}{target}", self.address);
        let request = Request::builder().method(method).uri(uri).header("host", host).body(()).unwrap();
        tokio::task::spawn_blocking(move || {
            let config = ureq::config::Config::builder().proxy(None).http_status_as_error(false);
            let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
            let (head, mut body) = agent.run(request).unwrap().into_parts();
            Reply { status: head.status.as_u16(), body: body.read_to_vec().unwrap(), headers: head.headers }
        })
    }

    /// Whether `/metrics` has `line`.
    pub async fn reports(&self, line: &str) -> bool {
        self.get("/metrics").await.text().lines().any(|found| found == line)
    }

    /// Sends a request and leaves its reply unread. Dropping the socket hangs up.
    pub fn leave_waiting(&self, target: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.write_all(format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
        socket
    }

    pub async fn call(&self, method: &str, message: impl Message) -> Call {
        self.call_as("localhost", method, message).await
    }

    pub async fn call_as(&self, authority: &str, method: &str, message: impl Message) -> Call {
        let socket = tokio::net::TcpStream::connect(self.address).await.unwrap();
        let (client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = Request::post(format!("http://{authority}/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let mut client = client.ready().await.unwrap();
        let (response, mut body) = client.send_request(request.body(()).unwrap(), false).unwrap();
        let length = message.encoded_len() as u32;
        body.send_data([&[0][..], &length.to_be_bytes(), &message.encode_to_vec()].concat().into(), true)
            .unwrap();
        Call { response: Some(response), body: None, unread: Vec::new() }
    }
}

/// A gRPC call. Dropping it cancels the call.
pub struct Call {
    response: Option<h2::client::ResponseFuture>,
    body: Option<h2::RecvStream>,
    unread: Vec<u8>,
}

impl Call {
    /// The next message, or the status with which the call ended.
    pub async fn next<M: Message + Default>(&mut self) -> Result<M, Status> {
        timeout(PATIENCE, self.receive()).await.unwrap().map(|bytes| M::decode(&*bytes).unwrap())
    }

    /// The code of a call that has no more messages.
    pub async fn end(&mut self) -> Code {
        self.next::<()>().await.unwrap_err().code()
    }

    async fn receive(&mut self) -> Result<Vec<u8>, Status> {
        if let Some(response) = self.response.take() {
            let (head, body) = response.await.unwrap().into_parts();
            if let Some(status) = Status::from_header_map(&head.headers) {
                return Err(status);
            }
            self.body = Some(body);
        }
        let body = self.body.as_mut().unwrap();
        loop {
            if let Some((&[_, length @ ..], rest)) = self.unread.split_first_chunk::<5>()
                && let Some((message, rest)) = rest.split_at_checked(u32::from_be_bytes(length) as usize)
            {
                let message = message.to_vec();
                self.unread = rest.to_vec();
                return Ok(message);
            }
            let Some(data) = body.data().await.transpose().unwrap() else {
                return Err(Status::from_header_map(&body.trailers().await.unwrap().unwrap()).unwrap());
            };
            body.flow_control().release_capacity(data.len()).unwrap();
            self.unread.extend(data);
        }
    }
}
