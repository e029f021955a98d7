//! Has the kernel copy user memory into vmalloc memory as a sample does, and counts the functions that it calls.
//!
//! The copy runs in a system call of this thread, which holds no lock, so it is harmless on any kernel. No machine
//! code is read, so it is the same on every architecture.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fs, io, mem};

use anyhow::{Context, Result, ensure};
use aya_obj::generated::{
    BPF_ALU64, BPF_CALL, BPF_DW, BPF_EXIT, BPF_F_MMAPABLE, BPF_IMM, BPF_JMP, BPF_LD, BPF_LDX, BPF_MEM,
    BPF_MOV, BPF_PSEUDO_MAP_VALUE, bpf_attr, bpf_cmd, bpf_func_id, bpf_insn, bpf_map_type, bpf_prog_type,
};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};

use crate::host::verifier::uninterrupted;

const KPROBE_TYPE: &str = "/sys/bus/event_source/devices/kprobe/type";
/// The look-ups that take the lock. The check first used the one, and then the other.
const LOOK_UPS: [&CStr; 2] = [c"find_vm_area", c"find_vmap_area"];
/// An interrupt may add a call to this thread's count, but not one for each of so many copies.
const COPIES: u64 = 32;
const BYTES: u32 = 64;

/// Whether `copy_from_user_nofault` takes the lock of vmalloc's areas. An error says why that cannot be told.
pub fn takes_lock() -> Result<bool> {
    let kind = fs::read_to_string(KPROBE_TYPE).ok().and_then(|text| text.trim().parse().ok());
    let kind = kind.context("it has no kprobes")?;
    let program = uninterrupted(load_copier).context("the trial's BPF program does not load")?;
    let copies = CallCounter::open(kind, c"copy_from_user_nofault").context("a kprobe was refused")?;
    let mut look_ups = Vec::new();
    for function in LOOK_UPS {
        match CallCounter::open(kind, function) {
            Ok(counter) => look_ups.push(counter),
            // It is private to its file and inlined there, so the check cannot call it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error).context("a kprobe was refused"),
        }
    }
    let count_look_ups = || look_ups.iter().map(CallCounter::read).sum::<io::Result<u64>>();
    let before = count_look_ups()?;
    (0..COPIES).try_for_each(|_| copy(&program))?;
    if count_look_ups()? - before >= COPIES {
        return Ok(true);
    }
    ensure!(!look_ups.is_empty() && copies.read()? >= COPIES, "its kprobes do not fire");
    // Only clang optimises a kernel across files, and a kprobe misses an inlined call.
    let build = fs::read_to_string("/proc/version").context("/proc/version cannot be read")?;
    ensure!(!build.contains("clang"), "clang built it, and may have inlined the lock");
    Ok(false)
}

/// Counts the calling thread's calls of a kernel function.
struct CallCounter(OwnedFd);

impl CallCounter {
    fn open(kind: u32, function: &CStr) -> io::Result<Self> {
        let size = size_of::<perf_event_attr>() as u32;
        let mut attributes = perf_event_attr { type_: kind, size, ..Default::default() };
        attributes.kprobe_func = function.as_ptr() as u64;
        // SAFETY: the attributes state their own size, and the name outlives the call. The result is a new
        // descriptor.
        unsafe {
            let flags = PERF_FLAG_FD_CLOEXEC.into();
            match perf_event_open_sys::perf_event_open(&raw mut attributes, 0, -1, -1, flags) {
                ..0 => Err(io::Error::last_os_error()),
                fd => Ok(Self(OwnedFd::from_raw_fd(fd))),
            }
        }
    }

    fn read(&self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        rustix::io::read(&self.0, &mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }
}

/// A program that copies from the user address in its first argument into a map, and returns the helper's result.
fn load_copier() -> io::Result<OwnedFd> {
    let map = create(bpf_cmd::BPF_MAP_CREATE, |attributes| {
        // SAFETY: every member of the union is plain data.
        let map = unsafe { &mut attributes.__bindgen_anon_1 };
        map.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
        (map.key_size, map.value_size, map.max_entries) = (4, BYTES, 1);
        // Only with this flag is a small map in vmalloc memory.
        map.map_flags = BPF_F_MMAPABLE;
    })?;
    let instruction = |code: u32, to: u8, from: u8, imm: i32| bpf_insn {
        code: code as u8,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(to, from),
        off: 0,
        imm,
    };
    let code = [
        instruction(BPF_LDX | BPF_MEM | BPF_DW, 3, 1, 0),
        instruction(BPF_LD | BPF_IMM | BPF_DW, 1, BPF_PSEUDO_MAP_VALUE as u8, map.as_raw_fd()),
        instruction(0, 0, 0, 0),
        instruction(BPF_ALU64 | BPF_MOV, 2, 0, BYTES.cast_signed()),
        instruction(BPF_JMP | BPF_CALL, 0, 0, bpf_func_id::BPF_FUNC_probe_read_user as i32),
        instruction(BPF_JMP | BPF_EXIT, 0, 0, 0),
    ];
    create(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        // SAFETY: as above.
        let program = unsafe { &mut attributes.__bindgen_anon_3 };
        program.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
        (program.insns, program.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
        program.license = c"Dual MIT/GPL".as_ptr() as u64;
    })
}

fn copy(program: &OwnedFd) -> Result<()> {
    // It has just been written, so its page is present.
    let source = std::hint::black_box([1u8; BYTES as usize]);
    let arguments = [source.as_ptr() as u64];
    let (_, reply) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
        // SAFETY: every member of the union is plain data.
        let run = unsafe { &mut attributes.test };
        run.prog_fd = program.as_raw_fd().cast_unsigned();
        (run.ctx_in, run.ctx_size_in) = (arguments.as_ptr() as u64, size_of_val(&arguments) as u32);
    })
    .context("the trial's BPF program does not run")?;
    // SAFETY: as above.
    ensure!(unsafe { reply.test.retval } == 0, "the trial's read failed");
    Ok(())
}

/// Runs a `command` that makes a descriptor.
fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, and nothing else owns it.
    bpf(command, fill).map(|(fd, _)| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The result of `command`, and its attributes as the kernel left them.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<(i32, bpf_attr)> {
    // SAFETY: the union is plain data.
    let mut attributes: bpf_attr = unsafe { mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: the size is that of the attributes. This file's commands only read what those point to.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>()) }
    {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok((result as i32, attributes)),
    }
}
