//! Reports an `execve` with the arguments and the environment, which name the process's service. A short process
//! is gone before the daemon could read them.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated;
use profiler_common::{Exec, Patience};

use crate::alarm::{send, wake_flags};
use crate::maps::{RING, setting};
use crate::sample::{copy_kernel, copy_user, opaque};
use crate::task::Task;

/// Completes `exec`, which has its header, and sends it.
#[inline(always)]
pub fn report(exec: &mut Exec) {
    let [start, environment, end] = Task::current().arguments_and_environment();
    (exec.argument_bytes, exec.text_bytes) = (environment.wrapping_sub(start), end.wrapping_sub(start));
    // The text must not take the room of samples, forks and exits.
    let is_sent = RING.query(BPF_RB_AVAIL_DATA.into()) < setting!(ring_bytes) / 4
        && match exec.text_bytes {
            0..=0x800 => send_in::<0x800>(exec, start),
            0x801..=0x2000 => send_in::<0x2000>(exec, start),
            _ => send_in::<0x8000>(exec, start),
        };
    if !is_sent {
        (exec.argument_bytes, exec.text_bytes) = (0, 0);
        send(exec, Patience::NONE);
    }
}

/// Sends `exec` in a record that has `ROOM` for the text at `address`. False if that cannot be done.
#[inline(never)]
fn send_in<const ROOM: u64>(exec: &Exec, address: u64) -> bool {
    let ring = (&raw const RING).cast_mut().cast();
    // SAFETY: the helpers check their sources, and each destination is within the reserved record.
    unsafe {
        let record: *mut Exec =
            generated::bpf_ringbuf_reserve(ring, size_of::<Exec>() as u64 + ROOM, 0).cast();
        if record.is_null() {
            return false;
        }
        let bytes = opaque(exec.text_bytes);
        if bytes > ROOM || copy_user(record.add(1), bytes, address) != 0 {
            generated::bpf_ringbuf_discard(record.cast(), BPF_RB_NO_WAKEUP.into());
            return false;
        }
        copy_kernel(record, core::ptr::from_ref(exec) as u64);
        generated::bpf_ringbuf_submit(record.cast(), wake_flags(exec.header.patience));
    }
    true
}
