//! Reads a living process's memory. What comes back is untrusted, and may be newer than any sample.

use bytemuck::Pod;

use super::Region;
use crate::elf::Volume;
use crate::model::Tid;

/// Fills `buffer` from `address` in the process of `tid`, and returns how many bytes could be read.
pub fn read(tid: Tid, address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` describes `buffer`, and the kernel checks `remote`.
    let count = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
    count.try_into().unwrap_or(0)
}

/// The value at `address`, if all of it can be read.
pub fn read_value<T: Pod>(tid: Tid, address: u64) -> Option<T> {
    let mut value = T::zeroed();
    (read(tid, address, bytemuck::bytes_of_mut(&mut value)) == size_of::<T>()).then_some(value)
}

/// Up to `length` bytes at `address` in `region`. A page that the process has not touched comes from the
/// region's file, whose server may hang.
pub fn read_region(tid: Tid, region: &Region, address: u64, length: usize) -> Vec<u8> {
    let read = move || {
        let mut bytes = vec![0; length];
        let count = read(tid, address, &mut bytes);
        bytes.truncate(count);
        bytes
    };
    Volume::of(region.inode.device, &[Some(tid)]).run(read).unwrap_or_default()
}
