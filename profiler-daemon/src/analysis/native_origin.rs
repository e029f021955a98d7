//! Tells a program's own machine code from that of system libraries, and from what they inline into it.

use crate::model::Origin;

/// How the file names of the C, C++ and Rust runtimes begin. The vDSO's is in brackets.
const PLATFORM_FILES: &[&str] = &[
    "[",
    "ld-",
    "libc.",
    "libc-",
    "libc++",
    "libdl",
    "libgcc",
    "libm.",
    "libm-",
    "libpthread",
    "librt",
    "libstd",
];
/// How the names of their functions begin, in a program that is linked statically or has their templates.
const PLATFORM_NAMES: &[&str] = &["std::", "core::", "alloc::", "__", "_start", "_IO_", "_int_", "pthread_"];
const PLATFORM_SOURCES: &[&str] = &["/rustc/", "/include/c++/", "/sysdeps/"];
const LIBRARY_SOURCES: &[&str] = &["/.cargo/registry/", "/.cargo/git/", "/usr/include/", "/third_party/"];
const LIBRARY_FOLDERS: &[&str] = &["/lib", "/usr/lib", "/usr/local/lib"];

/// The last part of `path`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether the file at `path` is a shared library, by its name.
pub fn is_library(path: &str) -> bool {
    let name = file_name(path);
    name.starts_with('[') || name.ends_with(".so") || name.contains(".so.")
}

/// Whose code the function `name` is, from `source` in `binary`. Either may be empty.
pub fn of(name: &str, source: &str, binary: &str) -> Origin {
    let begins = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let is_from = |parts: &[&str]| parts.iter().any(|part| source.contains(part));
    if (is_library(binary) && begins(file_name(binary), PLATFORM_FILES))
        || begins(name.trim_start_matches(['<', '&']), PLATFORM_NAMES)
        || is_from(PLATFORM_SOURCES)
    {
        Origin::Platform
    } else if (is_library(binary) && begins(binary, LIBRARY_FOLDERS)) || is_from(LIBRARY_SOURCES) {
        Origin::Library
    } else {
        Origin::Application
    }
}
