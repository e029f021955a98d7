//! Tells an application's functions from those of the standard library and of installed packages, by their paths.

use crate::model::Origin;

pub fn of(_name: &str, file: &str) -> Origin {
    if file.contains("/site-packages/") || file.contains("/dist-packages/") {
        Origin::Library
    } else if ["/lib/python3", "/lib64/python3", "<frozen "].iter().any(|part| file.contains(part)) {
        Origin::Platform
    } else {
        Origin::Application
    }
}
