//! The state that the programs share with each other and with the daemon.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, RingBuf};
use profiler_common::{Hooked, Settings, StackTop, TargetFilter, ThreadHints};

use crate::creation::Call;

/// The daemon fills this in before loading.
#[unsafe(no_mangle)]
pub static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

/// Reads one field of [`SETTINGS`].
macro_rules! setting {
    ($($field:ident).+) => {{
        let settings = $crate::maps::SETTINGS.as_ptr();
        // SAFETY: every bit pattern is valid. The read is volatile, or the compiler would use the zeros.
        unsafe { (&raw const (*settings).$($field).+).read_volatile() }
    }};
}
pub(crate) use setting;

/// Every record goes through this ring. The daemon chooses its size.
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(1 << 23, 0);

/// One of `member` for each pid. The daemon chooses its size, and maps it to change it atomically.
#[map]
pub static SCOPE_PIDS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The ids of cgroups. The daemon chooses its size.
#[map]
pub static SCOPE_CGROUPS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);

/// Which tasks the clocks and counters of live requests sample.
#[map]
pub static TARGET_FILTERS: HashMap<TargetFilter, u32> = HashMap::with_max_entries(256, 0);

/// True stack tops, by thread id.
#[map]
pub static STACK_TOPS: LruHashMap<u32, StackTop> = LruHashMap::with_max_entries(4096, 0);

/// What to copy with each thread's samples, by thread id.
#[map]
pub static THREAD_HINTS: LruHashMap<u32, ThreadHints> = LruHashMap::with_max_entries(4096, 0);

/// The processes that have thread hooks, by pid.
#[map]
pub static HOOKED: HashMap<u32, Hooked> = HashMap::with_max_entries(1024, 0);

/// The calls of `pthread_create` that have made no thread yet, by the id of the calling thread.
#[map]
pub static CALLS: LruHashMap<u32, Call> = LruHashMap::with_max_entries(4096, 0);

/// Threads of the scope between their exit and their end, by the address of their `task_struct`.
/// By then they have left [`SCOPE_PIDS`] and lost their ids, but still use the CPU.
#[map]
pub static EXITING: LruHashMap<u64, Exiting> = LruHashMap::with_max_entries(4096, 0);

/// A value of [`EXITING`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Exiting {
    pub pid: u32,
    pub tid: u32,
    pub process_start: u64,
}
