//! Tells the threads that run Kokkos' kernels from a program's other threads, by the code in which they begin.

use std::path::Path;

use crate::address::FileOffset;
use crate::elf::{Image, SymbolTable};

/// How many frames from its root a worker has reached its pool's code. `std::thread` takes the most.
pub const OUTER_FRAMES: usize = 7;

/// The libraries through which any thread may begin.
const THREAD_LIBRARIES: [&str; 6] = ["libc.so", "libc-", "libpthread", "ld-musl", "libstdc++", "libc++"];
/// OpenMP's runtimes, and the pools of Kokkos' other back ends for CPUs.
const POOL_LIBRARIES: [&str; 7] =
    ["libgomp", "libomp", "libiomp", "libnvomp", "libcraymp", "kokkoscore", "libhpx"];
/// Parts of the symbols of those pools' main loops, for where they are linked statically.
const POOL_FUNCTIONS: [&str; 6] = [
    "gomp_thread_start",
    "__kmp_launch_",
    "ThreadsExec6driver",
    "ThreadsInternal6driver",
    "internal_pthread_driver",
    "internal_cppthread_driver",
];

/// Whether `text` was published by the Kokkos Tools library.
pub fn is_kokkos_text(text: &[u8]) -> bool {
    text.starts_with(b"kokkos_")
}

/// Whether the file at `path` is the C or C++ library.
pub fn is_thread_library(path: &Path) -> bool {
    has_name(path, &THREAD_LIBRARIES)
}

/// Whether the threads that begin in the file at `path` are workers.
pub fn is_pool_library(path: &Path) -> bool {
    has_name(path, &POOL_LIBRARIES)
}

fn has_name(path: &Path, parts: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    parts.iter().any(|part| name.contains(part))
}

/// Whether `offset` in `image` is in a function that only workers run.
pub fn is_pool_function(image: &Image, offset: FileOffset) -> bool {
    let Some(address) = image.layout.address_of(offset) else { return false };
    std::iter::once(image).chain(image.debug.as_deref()).filter_map(SymbolTable::full).any(|table| {
        let around = table.functions().filter(|it| address.bytes_since(it.address) < it.size);
        around
            .filter_map(|it| table.name(it.name))
            .any(|name| POOL_FUNCTIONS.iter().any(|it| name.contains(it)))
    })
}
