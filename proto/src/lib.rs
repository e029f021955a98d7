//! The gRPC service, and the outside messages that the profiler speaks.
