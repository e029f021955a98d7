//! Measures what the process holds, as the kernel counts it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crate::address::page_size;

use crate::sync::lock;

const BPF_MAP: &str = "anon_inode:bpf-map";
const PERF_BUFFER: &str = "anon_inode:[perf_event]";
const BPF_MAP_TYPE_RINGBUF: usize = 27;
/// What the tables take for each thread or process when they double.
const DOUBLING_BYTES: usize = 1200;

/// One measurement, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// BPF maps and programs, the ring and perf's buffers.
    pub kernel: usize,
    /// Resident pages of the program and of the binaries that it reads.
    pub files: usize,
    /// The heap with its slack, stacks, page tables, files that exist only in memory, and the DWARF worker.
    pub private: usize,
    /// What may come on top at any moment, without asking: the program's released pages, and tables that double.
    pub pending_growth: usize,
}

impl Usage {
    /// All that is in use.
    pub fn total(&self) -> usize {
        self.kernel + self.files + self.private
    }
}

/// Counts a child process towards the budget, until it is dropped.
pub struct ChildUsage(Arc<File>);

impl ChildUsage {
    /// Its private memory. The files that it maps are this process's program and memory files.
    pub fn bytes(&self) -> usize {
        anonymous_bytes(read(Some(&self.0), &mut [0; 4096]))
    }
}

/// Takes the measurements.
#[derive(Default)]
pub(super) struct Meter {
    /// These stay open, so that a lack of descriptors cannot blind the daemon.
    status: Option<File>,
    statm: Option<File>,
    children: Mutex<Vec<Weak<File>>>,
    kernel: AtomicUsize,
    /// How much of that shows as resident pages of files. The ring is mapped twice, and so shows twice.
    kernel_mapped: AtomicUsize,
    /// An earlier measurement of the kernel must not overwrite a later one.
    kernel_turn: Mutex<()>,
    /// The most of the program that has been resident, and so may soon be again.
    program: AtomicUsize,
    living_threads: AtomicUsize,
}

impl Meter {
    /// The kernel is taken to hold `kernel` bytes, until that is measured.
    pub fn new(kernel: usize) -> Self {
        let (status, statm) = (File::open("/proc/self/status").ok(), File::open("/proc/self/statm").ok());
        Self { status, statm, kernel: kernel.into(), ..Self::default() }
    }

    /// `copies` is the size of the process's memory files.
    pub fn measure(&self, copies: usize) -> Usage {
        let mut buffer = [0; 4096];
        let status = read(self.status.as_ref(), &mut buffer);
        let bytes = |name| field(status, name).unwrap_or(0) << 10;
        let children: usize =
            lock(&self.children).iter().filter_map(Weak::upgrade).map(|it| ChildUsage(it).bytes()).sum();
        let files = bytes("RssFile:").saturating_sub(self.kernel_mapped.load(Relaxed));
        Usage {
            kernel: self.kernel_bytes(),
            files,
            // A memory file takes its whole size, however little of it is mapped.
            private: anonymous_bytes(status) + children + bytes("RssShmem:").max(copies),
            pending_growth: self.program.load(Relaxed).saturating_sub(files)
                + self.living_threads.load(Relaxed) * DOUBLING_BYTES,
        }
    }

    pub fn count_child(&self, pid: u32) -> std::io::Result<ChildUsage> {
        let status = Arc::new(File::open(format!("/proc/{pid}/status"))?);
        let mut children = lock(&self.children);
        children.retain(|child| child.strong_count() > 0);
        children.push(Arc::downgrade(&status));
        Ok(ChildUsage(status))
    }

    pub fn set_living_threads(&self, count: usize) {
        self.living_threads.store(count, Relaxed);
    }

    pub fn note_program_bytes(&self, resident: usize) {
        self.program.fetch_max(resident, Relaxed);
    }

    /// The resident pages of all mapped files. It is several times as quick as [`Meter::measure`].
    pub fn mapped_bytes(&self) -> usize {
        let mut buffer = [0; 128];
        let pages = read(self.statm.as_ref(), &mut buffer)
            .split(' ')
            .nth(2)
            .and_then(|word| word.parse::<usize>().ok());
        pages.unwrap_or(0) * page_size()
    }

    pub fn kernel_bytes(&self) -> usize {
        self.kernel.load(Relaxed)
    }

    pub fn measure_kernel(&self) {
        let _turn = lock(&self.kernel_turn);
        let mut objects = HashMap::new();
        for entry in fs::read_dir("/proc/self/fd").into_iter().flatten().flatten() {
            let is_bpf = |link: std::path::PathBuf| link.to_string_lossy().starts_with("anon_inode:bpf-");
            if fs::read_link(entry.path()).is_ok_and(is_bpf)
                && let Ok(info) =
                    fs::read_to_string(format!("/proc/self/fdinfo/{}", entry.file_name().display()))
                && let Some(locked) = field(&info, "memlock:")
            {
                // Before Linux 6.4, `memlock` leaves a ring's pages out.
                let is_ring = field(&info, "map_type:") == Some(BPF_MAP_TYPE_RINGBUF);
                let ring = field(&info, "max_entries:").filter(|_| is_ring).unwrap_or(0);
                objects.insert((field(&info, "map_id:"), field(&info, "prog_id:")), locked.max(ring));
            }
        }
        let Ok(smaps) = fs::read("/proc/self/smaps") else { return };
        let (buffers, mapped) = kernel_mappings(&String::from_utf8_lossy(&smaps));
        self.kernel.store(objects.values().sum::<usize>() + buffers, Relaxed);
        self.kernel_mapped.store(mapped, Relaxed);
    }
}

/// The size of perf's buffers, and the resident size of those and of BPF maps.
fn kernel_mappings(smaps: &str) -> (usize, usize) {
    let (mut buffers, mut mapped, mut name) = (0, 0, "");
    for line in smaps.lines() {
        let bytes = |label| field(line, label).unwrap_or(0) << 10;
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            name = line.split_ascii_whitespace().nth(5).unwrap_or_default();
        } else if [BPF_MAP, PERF_BUFFER].contains(&name) {
            mapped += bytes("Rss:");
            buffers += if name == PERF_BUFFER { bytes("Size:") } else { 0 };
        }
    }
    (buffers, mapped)
}

fn anonymous_bytes(status: &str) -> usize {
    ["RssAnon:", "VmSwap:", "VmPTE:"].iter().filter_map(|name| field(status, name)).sum::<usize>() << 10
}

fn read<'a>(file: Option<&File>, buffer: &'a mut [u8]) -> &'a str {
    let length = file.and_then(|file| file.read_at(buffer, 0).ok()).unwrap_or(0);
    // The process's name comes first, and may be any bytes.
    buffer[..length].utf8_chunks().last().map_or("", |chunk| chunk.valid())
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_ascii_whitespace().next()?.parse().ok()
}
