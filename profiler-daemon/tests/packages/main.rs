//! Runs what `cargo xtask dist` makes and what deploy/ holds, as an operator would. These tests need root.

mod archives;
mod chart;
mod empty_root;
mod image;
mod kubernetes;
mod manifests;
mod pod_network;
mod resolver;
mod rpm;
mod vm;

// These tests need only a part of it.
#[allow(dead_code, unused_imports)]
#[path = "../system/support/mod.rs"]
mod support;

use std::path::PathBuf;

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::support::{Scratch, require_root};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// A folder that xtask has filled, and named in `variable`.
fn prepared(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("packages: run these tests with `cargo xtask dist-test`").into()
}

/// The path in a [`scratch`] of this machine's package whose name ends with `kind`.
fn package(kind: &str) -> String {
    let debian = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    format!("dist/*{}*.{kind}", if kind == "deb" { debian } else { std::env::consts::ARCH })
}

/// A folder in which `dist` leads to the packages, and `deploy` to the checkout's.
fn scratch() -> Scratch {
    require_root();
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(prepared("PROFILER_TEST_DIST"), scratch.path("dist")).expect("a link");
    std::os::unix::fs::symlink(DEPLOY, scratch.path("deploy")).expect("a link");
    scratch
}

/// Runs `test`, and all that it starts, in a network that has only a loopback, and so every port free.
fn in_own_network(test: impl FnOnce() + Send + 'static) {
    require_root();
    let thread = std::thread::spawn(|| {
        // SAFETY: only the unsharing of descriptors is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("a network namespace");
        Scratch::new().sh("ip link set lo up");
        test();
    });
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}
