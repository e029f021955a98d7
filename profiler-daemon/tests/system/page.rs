//! The web page in headless Chromium and Firefox. The tests themselves are in `page/tests`.

use std::process::Command;

use crate::support::{PROGRAM, require_root};

#[test]
fn page_works_in_browsers() {
    require_root();
    let status = Command::new("node")
        .arg("tests/all.js")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page"))
        .env("PROFILER", PROGRAM)
        .status()
        .expect("Node.js: run `cargo xtask setup`");
    assert!(status.success(), "the page's tests failed, as they report above");
}
