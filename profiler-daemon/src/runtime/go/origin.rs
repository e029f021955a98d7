//! Tells an application's packages from the standard library and from the modules that it requires.

use crate::model::Origin;

/// The first parts of the standard library's import paths. A main module's may have no dot either.
#[rustfmt::skip]
const STANDARD: &[&str] = &[
    "archive", "bufio", "bytes", "cmp", "compress", "container", "context", "crypto", "database", "debug", "embed",
    "encoding", "errors", "expvar", "flag", "fmt", "go", "hash", "html", "image", "index", "internal", "io", "iter",
    "log", "maps", "math", "mime", "net", "os", "path", "plugin", "reflect", "regexp", "runtime", "slices", "sort",
    "strconv", "strings", "sync", "syscall", "testing", "text", "time", "unicode", "unique", "vendor", "weak",
];

pub fn of(name: &str, file: &str) -> Origin {
    // Assembly routines such as `gogo` have no package.
    if name.split_once(['/', '.']).is_none_or(|(first, _)| STANDARD.contains(&first)) {
        Origin::Platform
    } else if file.contains("@v") || file.contains("/vendor/") {
        Origin::Library
    } else {
        Origin::Application
    }
}
