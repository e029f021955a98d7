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

/// All of the above and what it imports, as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
