//! The gRPC service, and the outside messages that the profiler speaks.

/// pprof's file format, package `perftools.profiles`.
#[allow(missing_docs, unused_qualifications, reason = "generated code")]
pub mod pprof {
    include!(concat!(env!("OUT_DIR"), "/perftools.profiles.rs"));
}

/// The daemon's own service, package `profiler.v1`.
#[allow(missing_docs, unused_qualifications, reason = "generated code")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/profiler.v1.rs"));
}

/// What the daemon sends to an OTLP receiver, and hears back.
#[allow(missing_docs, unused_qualifications, reason = "generated code")]
pub mod otlp {
    include!(concat!(env!("OUT_DIR"), "/otlp.rs"));
}

/// What the daemon pushes to Pyroscope, and the queries that it answers in Pyroscope's stead.
#[allow(missing_docs, unused_qualifications, reason = "generated code")]
pub mod pyroscope {
    include!(concat!(env!("OUT_DIR"), "/pyroscope.rs"));

    /// These messages and what they import, as an encoded `FileDescriptorSet`, for JSON.
    pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/querier.bin"));
}

/// Where generated code looks for pprof's messages.
mod perftools {
    pub use crate::pprof as profiles;
}

/// The daemon's own service and pprof's messages, with their imports, as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
