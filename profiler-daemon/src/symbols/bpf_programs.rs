//! Asks the kernel where the code of its BPF programs is. `/proc/kallsyms` has their names, but no sizes, and lacks the
//! seccomp filters that lie between them.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

const BPF_OBJ_GET_INFO_BY_FD: libc::c_int = 15;
/// The kernel's `BPF_MAX_SUBPROGS`.
const MAX_FUNCTIONS: usize = 256;

/// `struct bpf_prog_info`, as far as it is needed.
#[repr(C)]
#[derive(Default)]
struct ProgramInfo {
    before: [u64; 13],
    address_count: u32,
    length_count: u32,
    addresses: u64,
    lengths: u64,
}

/// The part of `union bpf_attr` for that command.
#[repr(C)]
struct InfoRequest {
    descriptor: i32,
    info_bytes: u32,
    info: u64,
}

/// The code of each function of each program. Listing them takes `CAP_SYS_ADMIN`.
pub fn loaded_code() -> Vec<Range<u64>> {
    let programs = aya::programs::loaded_programs().map_while(Result::ok).filter_map(|it| it.fd().ok());
    let code = programs.flat_map(|program| {
        let (mut addresses, mut lengths) = ([0_u64; MAX_FUNCTIONS], [0_u32; MAX_FUNCTIONS]);
        let mut info = ProgramInfo {
            address_count: MAX_FUNCTIONS as u32,
            length_count: MAX_FUNCTIONS as u32,
            addresses: addresses.as_mut_ptr() as u64,
            lengths: lengths.as_mut_ptr() as u64,
            ..ProgramInfo::default()
        };
        let (descriptor, info_bytes) = (program.as_fd().as_raw_fd(), size_of::<ProgramInfo>() as u32);
        let mut request = InfoRequest { descriptor, info_bytes, info: &raw mut info as u64 };
        // SAFETY: each pointer is to as much as its count says, and outlives the call. A failure leaves zeros.
        unsafe {
            libc::syscall(libc::SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &raw mut request, size_of::<InfoRequest>())
        };
        let functions = addresses.into_iter().zip(lengths).take_while(|&(address, _)| address != 0);
        functions.map(|(address, length)| address..address.saturating_add(length.into()))
    });
    code.collect()
}
