//! Reads a living process's memory, and never hangs. What comes back is untrusted, and may be newer than any
//! sample.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;

use super::Mapping;
use crate::elf::Volume;
use crate::model::Tid;

/// Up to `length` bytes at `address` in the process of `tid`.
pub fn read_bytes(tid: Tid, address: u64, length: usize) -> Vec<u8> {
    // This file fails at a page that a userfaultfd has yet to fill. The system call would ask for the page, and wait.
    read_with(tid, length, move |buffer| match File::open(format!("/proc/{tid}/mem")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => read_by_call(tid, address, buffer),
        file => file.and_then(|file| file.read_at(buffer, address)).unwrap_or(0),
    })
}

/// The same for code in `mapping`. A page that the process has not touched comes from the mapping's file.
pub fn read_region(tid: Tid, mapping: &Mapping, address: u64, length: usize) -> Vec<u8> {
    match Volume::of(mapping.inode.device, &[Some(tid)]) {
        Volume::Local => read_bytes(tid, address, length),
        volume if volume.is_barred() => Vec::new(),
        _ => read_with(tid, length, move |buffer| read_by_call(tid, address, buffer)),
    }
}

/// As much of `length` bytes as `fill` gives, on a thread that can be left behind.
fn read_with(tid: Tid, length: usize, fill: impl FnOnce(&mut [u8]) -> usize + Send + 'static) -> Vec<u8> {
    let read = move || {
        let mut bytes = vec![0; length];
        let count = fill(&mut bytes);
        bytes.truncate(count);
        bytes
    };
    Volume::Memory(tid).run(read).unwrap_or_default()
}

/// Unlike the file, it needs no `CAP_DAC_READ_SEARCH`, and lets go of the process's mmap lock while it waits
/// for a server.
fn read_by_call(tid: Tid, address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` describes `buffer`, and the kernel checks `remote`.
    let count = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
    count.try_into().unwrap_or(0)
}

/// Fills `buffer` from `address`, and returns how many bytes could be read.
pub fn read(tid: Tid, address: u64, buffer: &mut [u8]) -> usize {
    let bytes = read_bytes(tid, address, buffer.len());
    buffer[..bytes.len()].copy_from_slice(&bytes);
    bytes.len()
}

/// The value at `address`, if all of it can be read.
pub fn read_value<T: Pod>(tid: Tid, address: u64) -> Option<T> {
    bytemuck::try_pod_read_unaligned(&read_bytes(tid, address, size_of::<T>())).ok()
}
