//! Tells an application's JavaScript from that of Node.js and of packages, by their paths.

use crate::model::Origin;

pub fn of(_name: &str, file: &str) -> Origin {
    // Without a file it may be a stub, or the code of a runtime whose map has only names.
    if file.is_empty() || file.contains("/node_modules/") {
        Origin::Library
    } else if file.starts_with("node:") {
        Origin::Platform
    } else {
        Origin::Application
    }
}
