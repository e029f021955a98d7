//! Reads the kernel's `task_struct`, at offsets that the daemon took from BTF.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::{bpf_get_current_task, bpf_get_current_task_btf, bpf_ktime_get_boot_ns};
use profiler_common::{Comm, Header, flag};

use crate::maps::setting;
use crate::sample::copy_kernel;

const PF_IDLE: u32 = 0x2;
const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x20_0000;
const MAX_PID_NAMESPACE_LEVEL: u32 = 32;
const UPID_BYTES: u32 = 16;
const DUMPABLE_MASK: u32 = 3;
const DUMPABLE_BY_OWNER: u32 = 1;

/// The time that every record is stamped with. It goes on while the host is suspended.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_boot_ns() }
}

/// The integers at `base + offset` in kernel memory, or zeros.
#[inline(always)]
pub fn read_kernel<T>(base: u64, offset: u32) -> T {
    Task::<false>::read(base, offset)
}

/// Like [`read_kernel`], for one integer behind a pointer whose type the verifier knows. See [`Task`].
#[inline(always)]
pub fn read_typed<T>(base: u64, offset: u32) -> T {
    Task::<true>::read(base, offset)
}

/// A process id and a thread id, as the daemon's pid namespace has them.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The address of a `task_struct`.
///
/// If the verifier knows it as a pointer of that type, members are plain loads. Otherwise each takes a call of a
/// helper, which costs much more where returns are guarded against speculation. In exchange the verifier allows
/// no arithmetic on a typed pointer but the addition of a constant, and that only after a test for null.
#[derive(Clone, Copy)]
pub struct Task<const IS_TYPED: bool = false>(pub u64);

impl Task<true> {
    /// The current task, for reading many members.
    pub fn typed() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task_btf() } as u64)
    }
}

impl Task {
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    /// A task has one number for each namespace from the host's down to its own.
    #[inline(never)]
    fn number_in_namespace(self) -> u32 {
        let pid: u64 = Self::read(self.0, setting!(offsets.task_thread_pid));
        let deepest: u32 = Self::read(pid, setting!(offsets.pid_level));
        let numbers = pid + u64::from(setting!(offsets.pid_numbers));
        for level in 1..=MAX_PID_NAMESPACE_LEVEL {
            if level > deepest {
                break;
            }
            let upid = numbers + u64::from(level * UPID_BYTES);
            let namespace: u64 = Self::read(upid, setting!(offsets.upid_ns));
            if Self::read::<u32>(namespace, setting!(offsets.pid_namespace_inum)) == setting!(pid_namespace) {
                return Self::read(upid, 0);
            }
        }
        0
    }
}

impl<const IS_TYPED: bool> Task<IS_TYPED> {
    /// The integer at `base + offset` in kernel memory, or zero.
    #[inline(always)]
    fn read<T>(base: u64, offset: u32) -> T {
        let (address, mut value) = (base.wrapping_add(offset.into()), MaybeUninit::<T>::uninit());
        // SAFETY: the verifier guards the load, a helper that fails writes zeros, and `T` is made of integers.
        unsafe {
            if IS_TYPED {
                return (address as *const T).read_volatile();
            }
            // A test of the result would be another path for the verifier at each read.
            copy_kernel(value.as_mut_ptr(), address);
            value.assume_init()
        }
    }

    #[inline(always)]
    fn leader(self) -> Self {
        Self(Self::read(self.0, setting!(offsets.task_group_leader)))
    }

    /// None for the idle task, and for a task that the daemon's pid namespace cannot see.
    #[inline(always)]
    pub fn ids(self) -> Option<Ids> {
        let ids = if setting!(pid_namespace) == 0 {
            Ids {
                pid: Self::read(self.0, setting!(offsets.task_tgid)),
                tid: Self::read(self.0, setting!(offsets.task_pid)),
            }
        } else {
            let task = if IS_TYPED { Task::current() } else { Task::at(self.0) };
            Ids { pid: task.leader().number_in_namespace(), tid: task.number_in_namespace() }
        };
        (ids.pid != 0 && ids.tid != 0).then_some(ids)
    }

    fn flags(self) -> u32 {
        Self::read(self.0, setting!(offsets.task_flags))
    }

    pub fn is_idle(self) -> bool {
        self.flags() & PF_IDLE != 0
    }

    pub fn is_exiting(self) -> bool {
        self.flags() & PF_EXITING != 0
    }

    /// Whether it runs or wants to.
    pub fn is_runnable(self) -> bool {
        Self::read::<u32>(self.0, setting!(offsets.task_state)) == 0
    }

    pub fn is_on_cpu(self) -> bool {
        Self::read::<u8>(self.0, setting!(offsets.task_on_cpu)) != 0
    }

    pub fn is_in_execve(self) -> bool {
        let bit = setting!(offsets.task_in_execve_bit);
        Self::read::<u8>(self.0, bit / 8) >> (bit % 8) & 1 != 0
    }

    pub fn is_last_thread_exiting(self) -> bool {
        Self::read::<u32>(Self::read(self.0, setting!(offsets.task_signal)), setting!(offsets.signal_live))
            == 0
    }

    pub fn cpu_time(self) -> u64 {
        Self::read(self.0, setting!(offsets.task_sum_exec_runtime))
    }

    /// The address of the `css_set` of the task's process.
    pub fn cgroups(self) -> u64 {
        Self::read(self.leader().0, setting!(offsets.task_cgroups))
    }

    /// When the task's process began.
    #[inline(always)]
    pub fn process_start(self) -> u64 {
        Self::read(self.leader().0, setting!(offsets.task_start_boottime))
    }

    /// Where the program's arguments begin, where its environment does, and where that ends.
    pub fn arguments_and_environment(self) -> [u64; 3] {
        let mm = Self::read(self.0, setting!(offsets.task_mm));
        [setting!(offsets.mm_arg_start), setting!(offsets.mm_arg_end), setting!(offsets.mm_env_end)]
            .map(|offset| Self::read(mm, offset))
    }

    /// Zero for a task without user memory.
    pub fn initial_sp(self) -> u64 {
        match Self::read::<u64>(self.0, setting!(offsets.task_mm)) {
            0 => 0,
            mm => Self::read(mm, setting!(offsets.mm_start_stack)),
        }
    }

    pub fn thread_pointer(self) -> u64 {
        Self::read(self.0, setting!(offsets.task_thread_pointer))
    }

    /// How much of the alternate signal stack lies above `sp`, or 0 if `sp` is not on it.
    pub fn depth_of_signal_stack(self, sp: u64) -> u64 {
        let bottom: u64 = Self::read(self.0, setting!(offsets.task_sas_ss_sp));
        let size: u64 = Self::read(self.0, setting!(offsets.task_sas_ss_size));
        size.saturating_sub(sp.wrapping_sub(bottom))
    }

    /// The user whom the kernel's `ptrace_may_access` would let in without any capability, or else 0.
    #[inline(never)]
    fn user(self) -> u32 {
        let cred: u64 = Self::read(self.0, setting!(offsets.task_real_cred));
        let holder: u64 = Self::read(self.0, setting!(offsets.task_dumpable_holder));
        if IS_TYPED && (cred == 0 || holder == 0) {
            return 0;
        }
        let id = |offset| Self::read::<u32>(cred, offset);
        let (uid, gid) = (id(setting!(offsets.cred_uid)), id(setting!(offsets.cred_gid)));
        // One test of all differences, since each branch is another path for the verifier.
        let differences = (uid ^ id(setting!(offsets.cred_euid)))
            | (uid ^ id(setting!(offsets.cred_suid)))
            | (gid ^ id(setting!(offsets.cred_egid)))
            | (gid ^ id(setting!(offsets.cred_sgid)))
            | (Self::read::<u32>(holder, setting!(offsets.holder_dumpable)) & DUMPABLE_MASK
                ^ DUMPABLE_BY_OWNER);
        let capabilities: u64 = Self::read(cred, setting!(offsets.cred_cap_permitted));
        if u64::from(differences) | capabilities == 0 { uid } else { 0 }
    }

    #[inline(always)]
    fn copy_name(self, name: &mut Comm) {
        let halves: [u64; 2] = if IS_TYPED {
            [0, 8].map(|half| Self::read(self.0, setting!(offsets.task_comm) + half))
        } else {
            Self::read(self.0, setting!(offsets.task_comm))
        };
        name[..8].copy_from_slice(&halves[0].to_ne_bytes());
        name[8..].copy_from_slice(&halves[1].to_ne_bytes());
    }

    /// Describes the task as it is now.
    #[inline(always)]
    pub fn describe(self, header: &mut Header, kind: u32, ids: Ids) {
        let leader = self.leader();
        header.kind = kind;
        header.flags = if self.flags() & PF_KTHREAD == 0 { 0 } else { flag::KERNEL_THREAD };
        if Self::read::<u64>(self.0, setting!(offsets.task_mm)) == 0 {
            header.flags |= flag::USER_UNKNOWN;
        }
        header.user = self.user();
        header.time = now();
        header.pid = ids.pid;
        header.tid = ids.tid;
        header.process_start = Self::read(leader.0, setting!(offsets.task_start_boottime));
        header.cgroups = Self::read(leader.0, setting!(offsets.task_cgroups));
        leader.copy_name(&mut header.comm);
        self.copy_name(&mut header.thread_name);
    }
}
