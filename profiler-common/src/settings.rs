//! What the daemon tells the BPF programs.

use crate::{Comm, PEEKS, Trigger, plain_data};

/// The bits of [`Settings::scope`]. With none, every process is sampled.
pub mod scope {
    /// Sample the processes in the `SCOPE_PIDS` map.
    pub const PIDS: u32 = 1 << 0;
    /// Sample the processes at or below a cgroup in the `SCOPE_CGROUPS` map.
    pub const CGROUPS: u32 = 1 << 1;
}

/// What the `SCOPE_PIDS` map says of a process. It has two bits for every possible pid, so it is never full.
pub mod member {
    /// The size of the map, in 64-bit words. The kernel's `PID_MAX_LIMIT` is 2²².
    pub const WORDS: u32 = (1 << 22) / 32;
    /// All the bits of one entry.
    pub const MASK: u32 = 3;

    /// The index of the word that has the entry of `pid`, and the entry's lowest bit.
    #[inline(always)]
    pub const fn place(pid: u32) -> (u32, u32) {
        (pid / 32, pid % 32 * 2)
    }

    /// Sampled, and so are its children.
    pub const SAMPLED: u32 = 1;
    /// Not sampled itself; the children of its main thread become [`AFTER_EXEC`].
    pub const LAUNCHER: u32 = 2;
    /// Sampled once it has loaded its program.
    pub const AFTER_EXEC: u32 = 3;
}

plain_data! {
    /// Fixed when the programs are loaded.
    pub struct Settings {
        /// The period of the clock that samples the whole scope.
        pub base_period: u64,
        /// The size of the ring.
        pub ring_bytes: u64,
        /// The `config2` of this daemon's clocks, which tells their timers from all others. Their `config1` is
        /// their [`Trigger`], which has no dithering.
        pub clock_tag: u64,
        /// The bits of a return address that are not its signature.
        pub code_address_mask: u64,
        /// Where the kernel's function that runs softirqs begins.
        pub softirq_address: u64,
        /// Its length, or 0 if idle CPUs are not sampled.
        pub softirq_bytes: u32,
        /// The daemon's own process.
        pub own_pid: u32,
        /// Any of [`scope`].
        pub scope: u32,
        /// The inode of the daemon's pid namespace, or 0 if that is the host's.
        pub pid_namespace: u32,
        /// Where the running kernel keeps things.
        pub offsets: KernelOffsets,
    }

    /// Byte offsets in kernel structures, from the kernel's BTF. Each is named `<struct>_<member>`.
    #[expect(missing_docs, reason = "the names are the kernel's")]
    pub struct KernelOffsets {
        pub task_flags: u32,
        pub task_state: u32,
        /// 0 in a kernel for one CPU, which lacks it.
        pub task_on_cpu: u32,
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_mm: u32,
        pub task_comm: u32,
        pub task_group_leader: u32,
        pub task_start_boottime: u32,
        pub task_sum_exec_runtime: u32,
        /// See [`THREAD_POINTER_MEMBER`](crate::THREAD_POINTER_MEMBER).
        pub task_thread_pointer: u32,
        pub task_sas_ss_sp: u32,
        pub task_sas_ss_size: u32,
        pub task_signal: u32,
        pub task_cgroups: u32,
        pub task_thread_pid: u32,
        /// In bits, since it is a bit field.
        pub task_in_execve_bit: u32,
        pub task_real_cred: u32,
        /// The pointer to what holds the dumpable mode: `exec_state`, or `mm` in kernels without that.
        pub task_dumpable_holder: u32,
        /// The word in that structure whose lowest two bits are the mode.
        pub holder_dumpable: u32,
        pub cred_uid: u32,
        pub cred_euid: u32,
        pub cred_suid: u32,
        pub cred_gid: u32,
        pub cred_egid: u32,
        pub cred_sgid: u32,
        pub cred_cap_permitted: u32,
        pub mm_start_stack: u32,
        pub mm_arg_start: u32,
        pub mm_arg_end: u32,
        pub mm_env_end: u32,
        pub mm_exe_file: u32,
        /// 0 in a kernel without uprobes, as are the next six.
        pub task_utask: u32,
        pub mm_xol_area: u32,
        pub xol_area_vaddr: u32,
        pub uprobe_task_return_instances: u32,
        pub return_instance_stack: u32,
        pub return_instance_orig_ret_vaddr: u32,
        pub return_instance_next: u32,
        /// Keeps the size a multiple of 8.
        pub padding: u32,
        pub task_files: u32,
        pub files_fdt: u32,
        pub fdtable_fd: u32,
        pub vma_flags: u32,
        pub vma_ops: u32,
        pub vma_file: u32,
        pub file_dentry: u32,
        pub file_inode: u32,
        pub inode_ino: u32,
        pub inode_generation: u32,
        pub inode_ctime_sec: u32,
        pub inode_ctime_nsec: u32,
        pub signal_live: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub upid_ns: u32,
        pub pid_namespace_inum: u32,
        pub bpf_perf_event_data_kern_event: u32,
        pub perf_event_config1: u32,
        pub perf_event_hrtimer: u32,
        pub perf_event_interrupts: u32,
        /// 0 in a kernel whose mmap lock tracepoints write out a cgroup's path instead, under a global lock.
        pub mmap_lock_event_memcg_id: u32,
    }

    /// A key of the `TARGET_FILTERS` map: tasks that a live request's trigger samples. At most one of `pid`,
    /// `tid` and `comm` is set; with none, the key stands for the whole scope.
    #[derive(Eq, Hash, PartialEq)]
    pub struct TargetFilter {
        /// The clock or counter.
        pub trigger: Trigger,
        /// One process.
        pub pid: u32,
        /// One thread.
        pub tid: u32,
        /// The processes of one name.
        pub comm: Comm,
        /// Of all those, only the tasks with this real user id, unless it is 0.
        pub user: u64,
    }

    /// A value of the `THREAD_HINTS` map, whose keys are thread ids.
    pub struct ThreadHints {
        /// What to copy.
        pub peeks: PeekList,
        /// The initial stack pointer of the program that `stack_layout` is for, or 0.
        pub program: u64,
        /// How to find both stacks of a thread that switches between two; or without a `program`, the frames that it
        /// keeps on the heap. Its runtime knows what the words mean.
        pub stack_layout: [u64; 3],
    }

    /// Names a runtime's state that changes too fast to be read after the sample.
    pub struct PeekList {
        /// The addresses of the words to copy. A zero is skipped.
        pub addresses: [u64; PEEKS],
    }

    /// A value of the `STACK_TOPS` map, whose keys are thread ids.
    pub struct StackTop {
        /// The thread pointer that `top` was found for. A thread with another one ignores the entry.
        pub thread_pointer: u64,
        /// The end of the thread's outermost frame.
        pub top: u64,
    }
}
