//! Finds members of kernel structures in the kernel's BTF. BPF programs in Rust have no CO-RE, so the
//! daemon hands them the offsets.

use anyhow::{Context, Result, anyhow};
use profiler_common::KernelOffsets;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u32 = 0xeb9f;
const TYPE_BYTES: usize = 12;
const MEMBER_BYTES: usize = 12;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
/// Typedef, volatile, const, restrict and type tag: each only points to another type.
const ALIASES: [u32; 5] = [TYPEDEF, 9, 10, 11, 18];
const MAX_NESTING: u32 = 8;

/// What `read` makes of the running kernel's BTF.
pub fn with_kernels<T>(read: impl FnOnce(&Btf<'_>) -> Result<T>) -> Result<T> {
    let bytes = std::fs::read(PATH).map_err(|error| {
        anyhow!("cannot read {PATH} ({error}): mount /sys, and use a kernel built with CONFIG_DEBUG_INFO_BTF")
    })?;
    read(&Btf::parse(&bytes).with_context(|| format!("{PATH} is not BTF that this version can read"))?)
}

/// The running kernel's offsets.
pub fn kernel_offsets() -> Result<KernelOffsets> {
    with_kernels(offsets_in)
}

fn offsets_in(btf: &Btf<'_>) -> Result<KernelOffsets> {
    let bits = |path: &str| {
        btf.bit_offset(path)
            .with_context(|| format!("this kernel has no {path}: use a newer profiler-daemon"))
    };
    let bytes = |path: &str| bits(path).map(|bits| bits / 8);
    let (holder, dumpable) = match btf.bit_offset("task_struct.exec_state") {
        Some(_) => ("task_struct.exec_state", "task_exec_state.dumpable"),
        None => ("task_struct.mm", "mm_struct.flags"),
    };
    // It was renamed in Linux 6.6, and split in 6.11.
    let ctime = |part: &str| {
        bytes(&format!("inode.i_ctime.tv_{part}"))
            .or_else(|_| bytes(&format!("inode.__i_ctime.tv_{part}")))
            .or_else(|_| bytes(&format!("inode.i_ctime_{part}")))
    };
    Ok(KernelOffsets {
        task_flags: bytes("task_struct.flags")?,
        task_state: bytes("task_struct.__state")?,
        task_on_cpu: bytes("task_struct.on_cpu").unwrap_or(0),
        task_pid: bytes("task_struct.pid")?,
        task_tgid: bytes("task_struct.tgid")?,
        task_mm: bytes("task_struct.mm")?,
        task_comm: bytes("task_struct.comm")?,
        task_group_leader: bytes("task_struct.group_leader")?,
        task_start_boottime: bytes("task_struct.start_boottime")?,
        task_sum_exec_runtime: bytes("task_struct.se.sum_exec_runtime")?,
        task_thread_pointer: bytes(profiler_common::THREAD_POINTER_MEMBER)?,
        task_sas_ss_sp: bytes("task_struct.sas_ss_sp")?,
        task_sas_ss_size: bytes("task_struct.sas_ss_size")?,
        task_signal: bytes("task_struct.signal")?,
        task_cgroups: bytes("task_struct.cgroups")?,
        task_thread_pid: bytes("task_struct.thread_pid")?,
        task_in_execve_bit: bits("task_struct.in_execve")?,
        task_real_cred: bytes("task_struct.real_cred")?,
        task_dumpable_holder: bytes(holder)?,
        holder_dumpable: bytes(dumpable)?,
        cred_uid: bytes("cred.uid")?,
        cred_euid: bytes("cred.euid")?,
        cred_suid: bytes("cred.suid")?,
        cred_gid: bytes("cred.gid")?,
        cred_egid: bytes("cred.egid")?,
        cred_sgid: bytes("cred.sgid")?,
        cred_cap_permitted: bytes("cred.cap_permitted")?,
        mm_start_stack: bytes("mm_struct.start_stack")?,
        mm_arg_start: bytes("mm_struct.arg_start")?,
        mm_arg_end: bytes("mm_struct.arg_end")?,
        mm_env_end: bytes("mm_struct.env_end")?,
        mm_exe_file: bytes("mm_struct.exe_file")?,
        task_utask: bytes("task_struct.utask").unwrap_or(0),
        mm_xol_area: bytes("mm_struct.uprobes_state.xol_area").unwrap_or(0),
        xol_area_vaddr: bytes("xol_area.vaddr").unwrap_or(0),
        uprobe_task_return_instances: bytes("uprobe_task.return_instances").unwrap_or(0),
        return_instance_stack: bytes("return_instance.stack").unwrap_or(0),
        return_instance_orig_ret_vaddr: bytes("return_instance.orig_ret_vaddr").unwrap_or(0),
        return_instance_next: bytes("return_instance.next").unwrap_or(0),
        padding: 0,
        task_files: bytes("task_struct.files")?,
        files_fdt: bytes("files_struct.fdt")?,
        fdtable_fd: bytes("fdtable.fd")?,
        vma_flags: bytes("vm_area_struct.vm_flags").or_else(|_| bytes("vm_area_struct.flags"))?,
        vma_ops: bytes("vm_area_struct.vm_ops")?,
        vma_file: bytes("vm_area_struct.vm_file")?,
        file_dentry: bytes("file.f_path.dentry")?,
        file_inode: bytes("file.f_inode")?,
        inode_ino: bytes("inode.i_ino")?,
        inode_generation: bytes("inode.i_generation")?,
        inode_ctime_sec: ctime("sec")?,
        inode_ctime_nsec: ctime("nsec")?,
        signal_live: bytes("signal_struct.live")?,
        pid_level: bytes("pid.level")?,
        pid_numbers: bytes("pid.numbers")?,
        upid_ns: bytes("upid.ns")?,
        pid_namespace_inum: bytes("pid_namespace.ns.inum")?,
        bpf_perf_event_data_kern_event: bytes("bpf_perf_event_data_kern.event")?,
        perf_event_config1: bytes("perf_event.attr.config1")?,
        perf_event_hrtimer: bytes("perf_event.hw.hrtimer")?,
        perf_event_interrupts: bytes("perf_event.hw.interrupts")?,
        mmap_lock_event_memcg_id: bytes("trace_event_raw_mmap_lock.memcg_id").unwrap_or(0),
    })
}

/// An index of BTF's types.
pub struct Btf<'a> {
    /// Each type with what trails it. Type ids count from 1.
    types: Vec<&'a [u8]>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

fn kind(entry: &[u8]) -> Option<u32> {
    Some(word(entry, 1)? >> 24 & 0x1f)
}

impl<'a> Btf<'a> {
    /// None if `bytes` is not little-endian BTF.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if word(bytes, 0)? & 0xffff != MAGIC {
            return None;
        }
        let body = bytes.get(word(bytes, 1)? as usize..)?;
        let section =
            |index| body.get(word(bytes, index)? as usize..)?.get(..word(bytes, index + 1)? as usize);
        let (mut rest, strings) = (section(2)?, section(4)?);
        let mut types = Vec::new();
        while !rest.is_empty() {
            let count = (word(rest, 1)? & 0xff_ffff) as usize;
            let trailing = match kind(rest)? {
                1 | 14 | 17 => 4,
                3 => 12,
                STRUCT | UNION | 15 | 19 => 12 * count,
                6 | 13 => 8 * count,
                2 | 7..=12 | 16 | 18 => 0,
                // Its length is unknown. The structures that we need come early, so they may be here already.
                _ => break,
            };
            let (entry, after) = rest.split_at_checked(TYPE_BYTES + trailing)?;
            types.push(entry);
            rest = after;
        }
        Some(Self { types, strings })
    }

    /// The offset in bits of a member written as `struct.member.member`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let outer = names.next()?;
        let is_outer = |entry: &&[u8]| kind(entry) == Some(STRUCT) && self.has_name(entry, outer);
        let mut entry = self.types.iter().copied().find(is_outer)?;
        let mut total: u32 = 0;
        for name in names {
            let (offset, type_id) = self.member(entry, name, MAX_NESTING, &mut 100_000)?;
            total = total.checked_add(offset)?;
            entry = self.resolve(type_id).unwrap_or_default();
        }
        Some(total)
    }

    /// Whether there is a typedef of this name.
    pub fn has_typedef(&self, name: &str) -> bool {
        self.types.iter().any(|entry| kind(entry) == Some(TYPEDEF) && self.has_name(entry, name))
    }

    /// Types and members both begin with the offset of their name.
    fn has_name(&self, entry: &[u8], name: &str) -> bool {
        let text = word(entry, 0).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())).is_some_and(|rest| rest.first() == Some(&0))
    }

    fn resolve(&self, mut id: u32) -> Option<&'a [u8]> {
        for _ in 0..MAX_NESTING {
            let entry = *self.types.get((id as usize).checked_sub(1)?)?;
            if !ALIASES.contains(&kind(entry)?) {
                return Some(entry);
            }
            id = word(entry, 2)?;
        }
        None
    }

    /// The bit offset and type of a member, which may be inside anonymous members.
    fn member(&self, entry: &[u8], name: &str, nesting: u32, budget: &mut u32) -> Option<(u32, u32)> {
        if ![STRUCT, UNION].contains(&kind(entry)?) {
            return None;
        }
        // With this flag, an offset's top byte is the width of a bit field.
        let mask = if word(entry, 1)? >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        entry.get(TYPE_BYTES..)?.chunks_exact(MEMBER_BYTES).find_map(|member| {
            *budget = budget.checked_sub(1)?;
            let (type_id, offset) = (word(member, 1)?, word(member, 2)? & mask);
            if word(member, 0)? != 0 {
                return self.has_name(member, name).then_some((offset, type_id));
            }
            let (inner, type_id) =
                self.member(self.resolve(type_id)?, name, nesting.checked_sub(1)?, budget)?;
            Some((offset.checked_add(inner)?, type_id))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; const struct { int a; int bit: 1; }; }`
    fn example() -> Vec<u8> {
        let strings = b"\0outer\0a\0bit\0";
        #[rustfmt::skip]
        let types: [u32; 25] = [
            0, 1 << 24, 4, 32,
            0, 1 << 31 | STRUCT << 24 | 2, 8, 7, 1, 0, 9, 1, 1 << 24 | 35,
            0, 10 << 24, 2,
            1, STRUCT << 24 | 2, 12, 7, 1, 0, 0, 3, 32,
        ];
        let header: [u32; 6] = [0x1_0000 | MAGIC, 24, 0, 100, 100, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn bit_field_inside_anonymous_member_is_found() {
        let bytes = example();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.bit_offset("outer.a"), Some(0));
        assert_eq!(btf.bit_offset("outer.bit"), Some(67));
        assert_eq!(btf.bit_offset("outer.bi"), None);
        assert_eq!(btf.bit_offset("outer.a.bit"), None);
    }

    #[test]
    fn truncated_btf_is_refused() {
        let bytes = example();
        assert!((0..bytes.len()).all(|length| Btf::parse(&bytes[..length]).is_none()));
    }
}
