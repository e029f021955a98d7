//! The parameters on their own, and the server over a loopback socket, in front of a scripted source.

mod client;
mod grpc;
mod http;
mod limits;
mod parameters;
mod series;
mod server;
