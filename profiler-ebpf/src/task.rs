//! Reads the kernel's `task_struct`, at offsets that the daemon took from BTF.

use aya_ebpf::helpers::{bpf_get_current_task, bpf_ktime_get_ns, bpf_probe_read_kernel, generated};
use profiler_common::{Comm, Header, flag};

use crate::maps::setting;

const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x20_0000;
const MAX_PID_NAMESPACE_LEVEL: u32 = 32;
const UPID_BYTES: u32 = 16;
const DUMPABLE_MASK: u32 = 3;
const DUMPABLE_BY_OWNER: u32 = 1;

/// The integer at `base + offset` in kernel memory, or zero.
fn read<T: Default>(base: u64, offset: u32) -> T {
    // SAFETY: the helper checks the address, and `T` is an integer.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset.into()) as *const T) }.unwrap_or_default()
}

/// A process id and a thread id, as the daemon's pid namespace has them.
#[derive(Clone, Copy)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

/// The address of a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { bpf_get_current_task() })
    }

    fn leader(self) -> Self {
        Self(read(self.0, setting!(offsets.task_group_leader)))
    }

    /// None for the idle task, and for a task that the daemon's pid namespace cannot see.
    pub fn ids(self) -> Option<Ids> {
        let ids = if setting!(pid_namespace) == 0 {
            Ids {
                pid: read(self.0, setting!(offsets.task_tgid)),
                tid: read(self.0, setting!(offsets.task_pid)),
            }
        } else {
            Ids { pid: self.leader().number_in_namespace(), tid: self.number_in_namespace() }
        };
        (ids.pid != 0 && ids.tid != 0).then_some(ids)
    }

    /// A task has one number for each namespace from the host's down to its own.
    #[inline(never)]
    fn number_in_namespace(self) -> u32 {
        let pid: u64 = read(self.0, setting!(offsets.task_thread_pid));
        let deepest: u32 = read(pid, setting!(offsets.pid_level));
        let numbers = pid + u64::from(setting!(offsets.pid_numbers));
        for level in 1..=MAX_PID_NAMESPACE_LEVEL {
            if level > deepest {
                break;
            }
            let upid = numbers + u64::from(level * UPID_BYTES);
            let namespace: u64 = read(upid, setting!(offsets.upid_ns));
            if read::<u32>(namespace, setting!(offsets.pid_namespace_inum)) == setting!(pid_namespace) {
                return read(upid, 0);
            }
        }
        0
    }

    fn flags(self) -> u32 {
        read(self.0, setting!(offsets.task_flags))
    }

    pub fn is_exiting(self) -> bool {
        self.flags() & PF_EXITING != 0
    }

    /// Whether it runs or wants to.
    pub fn is_runnable(self) -> bool {
        read::<u32>(self.0, setting!(offsets.task_state)) == 0
    }

    pub fn is_on_cpu(self) -> bool {
        read::<u8>(self.0, setting!(offsets.task_on_cpu)) != 0
    }

    pub fn is_in_execve(self) -> bool {
        let bit = setting!(offsets.task_in_execve_bit);
        read::<u8>(self.0, bit / 8) >> (bit % 8) & 1 != 0
    }

    pub fn is_last_thread_exiting(self) -> bool {
        read::<u32>(read(self.0, setting!(offsets.task_signal)), setting!(offsets.signal_live)) == 0
    }

    pub fn cpu_time(self) -> u64 {
        read(self.0, setting!(offsets.task_sum_exec_runtime))
    }

    /// The address of the `css_set` of the task's process.
    pub fn cgroups(self) -> u64 {
        read(self.leader().0, setting!(offsets.task_cgroups))
    }

    /// Zero for a task without user memory.
    pub fn initial_sp(self) -> u64 {
        match read::<u64>(self.0, setting!(offsets.task_mm)) {
            0 => 0,
            mm => read(mm, setting!(offsets.mm_start_stack)),
        }
    }

    pub fn thread_pointer(self) -> u64 {
        read(self.0, setting!(offsets.task_fsbase))
    }

    /// How much of the alternate signal stack lies above `sp`, or 0 if `sp` is not on it.
    pub fn depth_of_signal_stack(self, sp: u64) -> u64 {
        let bottom: u64 = read(self.0, setting!(offsets.task_sas_ss_sp));
        let size: u64 = read(self.0, setting!(offsets.task_sas_ss_size));
        size.saturating_sub(sp.wrapping_sub(bottom))
    }

    /// The user whom the kernel's `ptrace_may_access` would let in without any capability, or else 0.
    #[inline(never)]
    fn user(self) -> u32 {
        let cred: u64 = read(self.0, setting!(offsets.task_real_cred));
        let holder: u64 = read(self.0, setting!(offsets.task_dumpable_holder));
        let id = |offset| read::<u32>(cred, offset);
        let (uid, gid) = (id(setting!(offsets.cred_uid)), id(setting!(offsets.cred_gid)));
        // One test of all differences, since each branch is another path for the verifier.
        let differences = (uid ^ id(setting!(offsets.cred_euid)))
            | (uid ^ id(setting!(offsets.cred_suid)))
            | (gid ^ id(setting!(offsets.cred_egid)))
            | (gid ^ id(setting!(offsets.cred_sgid)))
            | (read::<u32>(holder, setting!(offsets.holder_dumpable)) & DUMPABLE_MASK ^ DUMPABLE_BY_OWNER);
        let capabilities: u64 = read(cred, setting!(offsets.cred_cap_permitted));
        if u64::from(differences) | capabilities == 0 { uid } else { 0 }
    }

    fn copy_name(self, name: &mut Comm) {
        let source = self.0 + u64::from(setting!(offsets.task_comm));
        // SAFETY: the helper checks the source, and the length is the destination's.
        unsafe { generated::bpf_probe_read_kernel(name.as_mut_ptr().cast(), 16, source as *const _) };
    }

    /// Describes the task as it is now.
    #[inline(always)]
    pub fn describe(self, header: &mut Header, kind: u32, ids: Ids) {
        let leader = self.leader();
        header.kind = kind;
        header.flags = if self.flags() & PF_KTHREAD == 0 { 0 } else { flag::KERNEL_THREAD };
        if read::<u64>(self.0, setting!(offsets.task_mm)) == 0 {
            header.flags |= flag::USER_UNKNOWN;
        }
        header.user = self.user().into();
        // SAFETY: the helper has no preconditions.
        header.time = unsafe { bpf_ktime_get_ns() };
        header.pid = ids.pid;
        header.tid = ids.tid;
        header.process_start = read(leader.0, setting!(offsets.task_start_time));
        header.cgroups = read(leader.0, setting!(offsets.task_cgroups));
        leader.copy_name(&mut header.comm);
        self.copy_name(&mut header.thread_name);
    }
}
