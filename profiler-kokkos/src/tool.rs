//! The callbacks of Kokkos Tools.
//!
//! `kokkosp_provide_tool_programming_interface` is left out on purpose. It only hands over a way to fence, and
//! Kokkos and its tools disagree on whether that comes by value or by pointer.

use core::ffi::{c_char, c_int, c_void};

use crate::label_table;

const REGION: &[u8] = b"kokkos_region=";
const KERNEL: &[u8] = b"kokkos_kernel=";
/// Kokkos names a kernel without a label after its type, which may take kilobytes.
const MAX_NAME_BYTES: usize = 255;
/// Regions leave room for one kernel.
const KERNEL_BYTES: usize = KERNEL.len() + MAX_NAME_BYTES + 1;

unsafe extern "C" {
    fn strnlen(text: *const c_char, most: usize) -> usize;
}

/// # Safety
/// `name` must be null, or a C string that outlives the result.
unsafe fn bytes_of<'a>(name: *const c_char) -> &'a [u8] {
    if name.is_null() {
        return &[];
    }
    // SAFETY: the string has at least that many bytes.
    unsafe { core::slice::from_raw_parts(name.cast(), strnlen(name, MAX_NAME_BYTES)) }
}

/// There is nothing to set up: the daemon finds the label table by itself.
#[unsafe(no_mangle)]
pub extern "C" fn kokkosp_init_library(_order: c_int, _version: u64, _devices: u32, _info: *mut c_void) {}

/// Unless it is told otherwise, Kokkos fences all devices around each callback.
///
/// # Safety
/// `settings` must be null or point to Kokkos' `ToolSettings`, which begin with `requires_global_fencing`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kokkosp_request_tool_settings(count: u32, settings: *mut bool) {
    if count > 0 && !settings.is_null() {
        // SAFETY: as the caller promises.
        unsafe { settings.write(false) };
    }
}

/// # Safety
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kokkosp_push_profile_region(name: *const c_char) {
    // SAFETY: as the caller promises.
    label_table::push(REGION, unsafe { bytes_of(name) }, KERNEL_BYTES);
}

#[unsafe(no_mangle)]
pub extern "C" fn kokkosp_pop_profile_region() {
    label_table::pop(None);
}

macro_rules! kernels {
    ($($begin:ident $end:ident),*) => {$(
        /// # Safety
        /// `name` must be null or a C string, and `id` null or valid for writes.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $begin(name: *const c_char, _device: u32, id: *mut u64) {
            // SAFETY: as the caller promises.
            let (name, id) = unsafe { (bytes_of(name), id.as_mut()) };
            // Without an id, its end could not be told.
            if let Some(id) = id {
                *id = label_table::push(KERNEL, name, 0).unwrap_or(0) as u64;
            }
        }

        #[unsafe(no_mangle)]
        pub extern "C" fn $end(id: u64) {
            label_table::pop(Some(id as usize));
        }
    )*};
}

kernels!(
    kokkosp_begin_parallel_for kokkosp_end_parallel_for,
    kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce,
    kokkosp_begin_parallel_scan kokkosp_end_parallel_scan
);
