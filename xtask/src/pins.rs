//! The versions that decide the bytes of the checked-in BPF object.

/// The Rust release that compiles the BPF programs, and whose rustfmt and clippy judge the code.
pub const RUST: &str = "1.95.0";

/// The release of bpf-linker.
pub const BPF_LINKER: &str = "0.13.0";

/// The major version of the LLVM in bpf-linker. It reads rustc's bitcode, so it must match `rustc -vV`.
pub const LLVM: &str = "22";
