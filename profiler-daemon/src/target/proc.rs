//! Reads `/proc`: for processes that were there before the daemon, and after lost records.
//!
//! Names and paths there are arbitrary bytes, so nothing here assumes UTF-8.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use profiler_common::Comm;

use super::{Inode, Mapping, Volume};
use crate::address::{FileOffset, ProcessAddress};
use crate::model::{Pid, Tid, Uid, comm_bytes};
use crate::time::SECOND;

/// The unit of times in `stat`: USER_HZ is 100 on every architecture that we run on.
const TICK: Duration = Duration::from_millis(10);
const PF_EXITING: u64 = 0x4;
const PF_KTHREAD: u64 = 0x20_0000;

/// Parts of a thread's `stat` file.
#[derive(Debug, Eq, PartialEq)]
pub struct Stat {
    /// The thread's name.
    pub comm: Comm,
    /// Whether it has ended.
    pub is_zombie: bool,
    /// Whether it has begun to end.
    pub is_exiting: bool,
    /// The process's parent.
    pub parent: Pid,
    /// Whether it is one of the kernel's own.
    pub kernel_thread: bool,
    /// Its CPU time, to a tick.
    pub cpu_time: Duration,
    /// How long after boot it began.
    pub started: Duration,
    /// The stack pointer that the program began with, or 0.
    pub initial_sp: u64,
    /// Whether `execve` is still loading the program, and so has yet to settle `initial_sp`.
    pub is_loading: bool,
}

/// The `stat` file of a thread.
pub fn stat(pid: Pid, tid: Tid) -> Option<Stat> {
    let (process, read) =
        (Volume::Exec(pid.main_thread()), move || fs::read(format!("/proc/{pid}/task/{tid}/stat")));
    parse_stat(&if process.has_just_answered() { read() } else { process.run(read)? }.ok()?)
}

/// Whether [`stat`] fails because the process hangs in `execve`, rather than because a thread has ended.
pub fn hangs_in_exec(pid: Pid) -> bool {
    Volume::Exec(pid.main_thread()).refuses_jobs()
}

fn parse_stat(line: &[u8]) -> Option<Stat> {
    // The name may hold brackets and spaces.
    let (open, close) =
        (line.iter().position(|&byte| byte == b'(')?, line.iter().rposition(|&byte| byte == b')')?);
    let fields: Vec<&str> = std::str::from_utf8(&line[close + 1..]).ok()?.split_ascii_whitespace().collect();
    // As proc_pid_stat(5) numbers them.
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    let ticks = |count: u64| Duration::from_nanos(count.saturating_mul(TICK.as_nanos() as u64));
    Some(Stat {
        comm: comm_bytes(line.get(open + 1..close)?),
        is_zombie: matches!(*fields.first()?, "Z" | "X"),
        is_exiting: number(9)? & PF_EXITING != 0,
        parent: Pid(number(4)? as u32),
        kernel_thread: number(9)? & PF_KTHREAD != 0,
        cpu_time: ticks(number(14)? + number(15)?),
        started: ticks(number(22)?),
        initial_sp: number(28)?,
        // The bounds of its code are set last.
        is_loading: number(28)? != 0 && (number(26)?, number(27)?) == (0, 0),
    })
}

/// The CPU time that the scheduler has charged to a thread, in nanoseconds.
pub fn thread_cpu_time(pid: Pid, tid: Tid) -> Option<u64> {
    let exact = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok();
    let exact = exact.and_then(|line| line.split(' ').next()?.parse().ok());
    exact.or_else(|| Some(stat(pid, tid)?.cpu_time.as_nanos() as u64))
}

/// The CPU time of all threads that a process has ever had. It takes one system call, and no privilege.
pub fn process_cpu_time(pid: Pid) -> Option<u64> {
    const CPUCLOCK_SCHED: libc::clockid_t = 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writes.
    let status = unsafe { libc::clock_gettime(!pid.0.cast_signed() << 3 | CPUCLOCK_SCHED, &mut time) };
    (status == 0).then(|| time.tv_sec as u64 * SECOND + time.tv_nsec as u64)
}

/// The text of a thread's `cgroup` file. None once it begins to end, when v1 puts it in the root.
pub fn cgroups(pid: Pid, tid: Tid) -> Option<String> {
    let text = fs::read(format!("/proc/{pid}/task/{tid}/cgroup")).ok()?;
    (!stat(pid, tid)?.is_exiting).then(|| String::from_utf8_lossy(&text).into_owned())
}

/// The path of the program that a thread runs, as its mappings have it.
pub fn program(tid: Tid) -> Option<PathBuf> {
    Volume::Exec(tid).run(move || fs::read_link(format!("/proc/{tid}/exe")).ok())?
}

/// The process that a living thread belongs to.
pub fn process_of(tid: Tid) -> Option<Pid> {
    status_field(tid, "Tgid:")?.first().copied().map(Pid)
}

/// The user who could ptrace a thread without any capability, or else root. None once it has no memory.
///
/// The BPF programs apply the same rule to each sample.
pub fn user(pid: Pid, tid: Tid) -> Option<Uid> {
    let mut file = fs::File::open(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    // The files of a process that is not dumpable belong to root.
    let file_owner = Uid(file.metadata().ok()?.uid());
    let mut status = Vec::new();
    file.read_to_end(&mut status).ok()?;
    parse_user(&String::from_utf8_lossy(&status), file_owner)
}

fn parse_user(status: &str, file_owner: Uid) -> Option<Uid> {
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    let sole_id = |name| match numbers::<u32>(field(name)?).collect::<Vec<_>>()[..] {
        [real, effective, saved, _] if real == effective && real == saved => Some(real),
        _ => None,
    };
    field("VmSize:")?;
    let is_plain = sole_id("Uid:") == Some(file_owner.0)
        && sole_id("Gid:").is_some()
        && u64::from_str_radix(field("CapPrm:")?.trim(), 16) == Ok(0);
    Some(if is_plain { file_owner } else { Uid::ROOT })
}

/// The numbers in the line of a thread's `status` file that begins with `name`.
pub fn status_field(tid: Tid, name: &str) -> Option<Vec<u32>> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let line = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))?;
    Some(numbers(std::str::from_utf8(line).ok()?).collect())
}

fn numbers<T: FromStr>(text: &str) -> impl Iterator<Item = T> {
    text.split_ascii_whitespace().filter_map(|word| word.parse().ok())
}

fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Every process.
pub fn all_pids() -> Vec<Pid> {
    numbered_entries("/proc").map(Pid).collect()
}

/// The threads of a process.
pub fn threads(pid: Pid) -> Vec<Tid> {
    numbered_entries(format!("/proc/{pid}/task")).map(Tid).collect()
}

/// The children of any of `parents`.
pub fn children_of(parents: &[Pid]) -> Vec<Pid> {
    if !Path::new("/proc/thread-self/children").exists() {
        // Without CONFIG_PROC_CHILDREN, only each process knows its own parent.
        let is_child =
            |&pid: &Pid| stat(pid, pid.main_thread()).is_some_and(|stat| parents.contains(&stat.parent));
        return all_pids().into_iter().filter(is_child).collect();
    }
    let threads = parents.iter().flat_map(|&pid| threads(pid).into_iter().map(move |tid| (pid, tid)));
    let lists =
        threads.filter_map(|(pid, tid)| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok());
    lists.flat_map(|list| numbers(&list).map(Pid).collect::<Vec<_>>()).collect()
}

/// The executable mappings of the process of `tid`. A main thread that has ended shows none.
pub fn executable_mappings(tid: Tid) -> Vec<Mapping> {
    parse_maps(&maps(tid))
}

/// The text of a thread's `maps` file.
pub fn maps(tid: Tid) -> Vec<u8> {
    Volume::Memory(tid).run(move || fs::read(format!("/proc/{tid}/maps")).ok()).flatten().unwrap_or_default()
}

/// The executable mappings in the text of a `maps` file.
pub fn parse_maps(text: &[u8]) -> Vec<Mapping> {
    text.split(|&byte| byte == b'\n').filter_map(|line| parse_mapping(line, true)).collect()
}

/// Like [`parse_maps`]. Each that [may be a copy](Mapping::may_be_copy) has the nearest mapping of another file on
/// either side, executable or not, if that is close enough to be a part of the same binary.
pub fn parse_maps_with_neighbours(text: &[u8]) -> Vec<(Mapping, Vec<Mapping>)> {
    /// Old linkers leave 2 MiB between code and data.
    const LONGEST_GAP: u64 = 4 << 20;
    const MAX_LINES: usize = 3;
    let lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    let with_neighbours = |(at, line): (usize, &&[u8])| {
        let own = parse_mapping(line, true)?;
        let nearest = |side: &mut dyn Iterator<Item = &&[u8]>| {
            let mut others = side.take(MAX_LINES).filter_map(|line| parse_mapping(line, false));
            others.find(|it| !it.may_be_copy() && it.is_file()).filter(|it| {
                it.start.0.abs_diff(own.end.0).min(it.end.0.abs_diff(own.start.0)) <= LONGEST_GAP
            })
        };
        let sides = own
            .may_be_copy()
            .then(|| [nearest(&mut lines[..at].iter().rev()), nearest(&mut lines[at + 1..].iter())]);
        Some((own, sides.into_iter().flatten().flatten().collect()))
    };
    lines.iter().enumerate().filter_map(with_neighbours).collect()
}

fn parse_mapping(line: &[u8], must_be_executable: bool) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    if !text()?.contains('x') && must_be_executable {
        return None;
    }
    let (file_offset, (major, minor), number) =
        (hex(text()?)?, text()?.split_once(':')?, text()?.parse().ok()?);
    Some(Mapping {
        start: ProcessAddress(hex(start)?),
        end: ProcessAddress(hex(end)?),
        file_offset: FileOffset(file_offset),
        inode: Inode { device: libc::makedev(hex(major)? as u32, hex(minor)? as u32), number },
        path: unescape(fields.next().unwrap_or_default().trim_ascii_start()),
    })
}

/// `maps` writes a newline in a path as `\012`, and escapes nothing else.
fn unescape(mut escaped: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(escaped.len());
    while let Some((&first, rest)) = escaped.split_first() {
        let (byte, rest) = escaped.strip_prefix(br"\012").map_or((first, rest), |rest| (b'\n', rest));
        path.push(byte);
        escaped = rest;
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_with_brackets_does_not_shift_the_fields() {
        let line = b"7 (a) Z \xff) S 3 7 7 0 -1 4194560 1 0 0 0 20 5 0 0 20 0 1 0 900 1 1 1 1 1 4096 0 0\n";
        let stat = parse_stat(line).unwrap();
        assert_eq!(stat.comm, comm_bytes(b"a) Z \xff"));
        assert_eq!(
            (stat.is_zombie, stat.parent, stat.kernel_thread, stat.initial_sp),
            (false, Pid(3), false, 4096)
        );
        assert_eq!((stat.cpu_time, stat.started), (Duration::from_millis(250), Duration::from_secs(9)));
    }

    #[test]
    fn any_privilege_makes_a_process_roots() {
        let plain = "Name:\tUid: 1\nUid:\t7\t7\t7\t7\nGid:\t8\t8\t8\t8\nVmSize:\t4 kB\nCapPrm:\t0000\n";
        assert_eq!(parse_user(plain, Uid(7)), Some(Uid(7)));
        assert_eq!(parse_user(plain, Uid::ROOT), Some(Uid::ROOT));
        for (from, to) in [("7\t7\t7\t7", "7\t7\t0\t7"), ("8\t8\t8\t8", "8\t5\t5\t5"), ("0000", "2000")] {
            assert_eq!(parse_user(&plain.replace(from, to), Uid(7)), Some(Uid::ROOT), "{to}");
        }
        assert_eq!(parse_user(&plain.replace("VmSize:\t4 kB\n", ""), Uid::ROOT), None);
    }

    #[test]
    fn only_executable_mappings_are_kept_with_their_whole_path() {
        let text = b"1000-2000 r--p 00000000 fe:00 12     /a b\n\
                     2000-3000 r-xp 00001000 fe:01 12     /a b\\012\xff (deleted)\n\
                     5000-6000 rwxp 00000000 00:00 0 \n";
        let mappings = parse_maps(text);
        assert_eq!(mappings.len(), 2);
        assert_eq!(
            (mappings[0].start.0, mappings[0].end.0, mappings[0].file_offset.0),
            (0x2000, 0x3000, 0x1000)
        );
        assert_eq!(mappings[0].inode, Inode { device: libc::makedev(0xfe, 1), number: 12 });
        assert_eq!(mappings[0].path.as_os_str().as_encoded_bytes(), b"/a b\n\xff (deleted)");
        assert_eq!(mappings[1].path, Path::new(""));
    }
}
