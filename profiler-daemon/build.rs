//! Chooses the BPF object for the target, and links the release build with `cold.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=cold.ld");
    let architecture = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    if !["aarch64", "x86_64"].contains(&&*architecture) {
        println!("cargo::error=profiler-daemon runs on x86_64 and aarch64, and not on {architecture}");
    }
    println!("cargo::rustc-env=BPF_OBJECT={architecture}.bpf.o");
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rustc-link-arg-bins=-T{}/cold.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
