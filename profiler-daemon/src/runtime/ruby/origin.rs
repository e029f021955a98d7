//! Tells an application's methods from those of the standard library and of gems, by their paths.

use crate::model::Origin;

pub fn of(_name: &str, file: &str) -> Origin {
    if file.contains("/gems/") {
        Origin::Library
    } else if file.is_empty() || file.starts_with("<internal:") || file.contains("/lib/ruby/") {
        Origin::Platform
    } else {
        Origin::Application
    }
}
