//! A Kokkos Tools library that publishes the current regions and kernel where the sampler reads them.
//!
//! It runs inside other people's programs. So it takes no lock, allocates nothing and makes no system call, and
//! without the standard library it loads beside any C library.
#![cfg_attr(panic = "abort", no_std)]

mod label_table;
mod tool;

#[cfg(test)]
mod tests;

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
