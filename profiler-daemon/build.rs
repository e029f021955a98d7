//! Links the release build with `cold.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=cold.ld");
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        println!("cargo::rustc-link-arg-bins=-T{}/cold.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
