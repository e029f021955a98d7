//! Finds the VM's own object for a thread, and from it the thread's full name and its role.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use profiler_common::runtime::hotspot::{ChunkLayout, peek};
use profiler_common::{PEEKS, PeekList, ThreadHints};

use profiler_common::{CONTROL_BLOCK_BELOW, USER_ADDRESS_END};

use super::heap::{Flags, JavaHeap};
use super::jvm::VmReader;
use super::vm_structs::{Field, Missing, VmStructs};
use crate::model::{Role, Tid};
use crate::runtime::{Memory, ThreadClues, ThreadFacts};
use crate::time::Monotonic;

const MAX_THREADS: u64 = 1 << 15;
const MAX_KINDS: usize = 64;
const LIST_LIFETIME: Duration = Duration::from_millis(250);
/// Another string may take the address of a name, so each is read again this often.
const DESCRIBE_EVERY: Duration = Duration::from_secs(10);
/// glibc and musl both keep the values of `pthread_setspecific` within this much of the control block.
const CONTROL_BLOCK_BYTES: u64 = 2304;

/// What a thread needs to have the frames of a virtual thread copied.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Carrying {
    /// The offset of `JavaThread::_cont_entry`.
    pub entry: Option<u64>,
    pub chunks: ChunkLayout,
}

enum ThreadList {
    /// `root` is the address of the pointer to the list.
    Array { root: u64, length: Field, array: Field },
    /// Up to JDK 11. `root` is the address of the pointer to the first thread.
    Linked { root: u64, next: Field },
}

/// The latest answer about a thread. Strings never change, so it holds while a Java thread has the same one for its name.
/// The VM's other threads are never renamed.
struct Described {
    facts: ThreadFacts,
    /// What it was asked with.
    comm: Arc<str>,
    carrying: Carrying,
    /// The address of the pointer to its `java.lang.Thread`, and that of its name.
    java_name: Option<(u64, u64)>,
}

/// The VM's threads.
pub struct VmThreads {
    list: ThreadList,
    os_thread: Field,
    thread_id: Field,
    thread_object: u64,
    /// From JDK 16 on, `thread_object` is the address of the pointer, not the pointer.
    has_handle: bool,
    own_name: Field,
    /// The offsets of the last Java frame's stack pointer, address and frame pointer.
    anchor: [u64; 3],
    pub heap: JavaHeap,
    /// The Java threads as last read, by their ids in the JVM's own pid namespace.
    listed: HashMap<u64, u64>,
    /// The list is not read again before this.
    listed_until: Monotonic,
    /// The virtual tables of the kinds of thread in that list.
    java_kinds: HashSet<u64>,
    /// Those of the threads that have had one of the VM's own names.
    other_kinds: HashSet<u64>,
    /// The virtual table of the oldest thread, which all of the application's threads share.
    plain_kind: Option<u64>,
    described: HashMap<Tid, Described>,
    described_since: Monotonic,
}

impl VmThreads {
    pub fn new(vm: &VmStructs<'_>, flags: &Flags, release: u64) -> Result<Self, Missing> {
        let list = match vm.address(&["ThreadsSMRSupport::_java_thread_list"]) {
            Ok(root) => ThreadList::Array {
                root,
                length: vm.field(&["ThreadsList::_length"])?,
                array: vm.field(&["ThreadsList::_threads"])?,
            },
            Err(_) => ThreadList::Linked {
                root: vm.address(&["Threads::_thread_list"])?,
                next: vm.field(&["JavaThread::_next"])?,
            },
        };
        let in_anchor = |name| Ok(vm.offset(&["JavaThread::_anchor"])? + vm.offset(&[name])?);
        Ok(Self {
            list,
            os_thread: vm.field(&["Thread::_osthread", "JavaThread::_osthread"])?,
            thread_id: vm.field(&["OSThread::_thread_id"])?,
            thread_object: vm.offset(&["JavaThread::_threadObj"])?,
            has_handle: vm.type_of("JavaThread::_threadObj")? == "OopHandle",
            own_name: vm.field(&["NamedThread::_name"])?,
            anchor: [
                in_anchor("JavaFrameAnchor::_last_Java_sp")?,
                in_anchor("JavaFrameAnchor::_last_Java_pc")?,
                in_anchor("JavaFrameAnchor::_last_Java_fp")?,
            ],
            heap: JavaHeap::new(vm, flags, release)?,
            listed: HashMap::new(),
            listed_until: Monotonic(0),
            java_kinds: HashSet::new(),
            other_kinds: HashSet::new(),
            plain_kind: None,
            described: HashMap::new(),
            described_since: Monotonic(0),
        })
    }

    /// None if the VM has no object for the thread.
    pub fn describe(
        &mut self,
        clues: &ThreadClues,
        carrying: Carrying,
        vm: &VmReader,
    ) -> Option<ThreadFacts> {
        let (memory, now) = (&vm.memory, Monotonic::now());
        if now - self.described_since > DESCRIBE_EVERY {
            (self.described, self.described_since) = (HashMap::new(), now);
        }
        if let Some(known) = self.described.get(&clues.tid)
            && (known.facts.vm_thread, known.facts.name.as_deref())
                == (clues.vm_thread, clues.name.as_deref())
            && (known.carrying, &known.comm) == (carrying, &clues.comm)
            && known.java_name.is_none_or(|(root, name)| self.heap.name_object(root, memory) == Some(name))
        {
            return Some(known.facts.clone());
        }
        let (vm_thread, id) = self.find(clues, memory)?;
        let kind = memory.word(vm_thread, 0)?;
        if !self.java_kinds.contains(&kind) && !self.other_kinds.contains(&kind) {
            self.read_list(memory);
        }
        let root = if self.has_handle {
            memory.word(vm_thread, self.thread_object)
        } else {
            vm_thread.checked_add(self.thread_object)
        };
        // It is read first, so that a name which changes in between is read again.
        let name_object = root.and_then(|root| self.heap.name_object(root, memory));
        // The list may be too old to have this kind of thread. Only a Java thread's object points back to it.
        let java_name =
            root.and_then(|root| self.heap.thread_name(root, vm_thread, clues.name.as_deref(), vm));
        let is_java = java_name.is_some() || self.java_kinds.contains(&kind);
        let name = if is_java { java_name } else { self.vm_name(vm_thread, &clues.comm, vm) };

        if !is_java && name.is_some() && self.other_kinds.len() < MAX_KINDS {
            self.other_kinds.insert(kind);
        }
        let mut addresses = [0; PEEKS];
        let [sp, pc, fp] = self.anchor.map(|offset| vm_thread.wrapping_add(offset));
        (addresses[peek::LAST_JAVA_SP], addresses[peek::LAST_JAVA_PC], addresses[peek::LAST_JAVA_FP]) =
            (sp, pc, fp);
        addresses[peek::CONTINUATION_ENTRY] =
            carrying.entry.map_or(0, |offset| vm_thread.wrapping_add(offset));
        let known_as = name.as_deref().unwrap_or(&clues.comm);
        let role =
            if self.plain_kind == Some(kind) { plain_role(known_as) } else { role_of(known_as, is_java) };
        // The thread may have ended in the meantime, and another have got its object.
        self.id_of(vm_thread, memory).filter(|&still| still == id)?;
        let facts = ThreadFacts {
            vm_thread: Some(vm_thread),
            name,
            role,
            hints: is_java.then_some(ThreadHints {
                peeks: PeekList { addresses },
                program: 0,
                stack_layout: bytemuck::cast(carrying.chunks),
            }),
        };
        let java_name = root.zip(name_object).filter(|_| is_java);
        if facts.name.is_some() && java_name.is_some() == is_java {
            let (facts, comm) = (facts.clone(), Arc::clone(&clues.comm));
            self.described.insert(clues.tid, Described { facts, comm, carrying, java_name });
        }
        Some(facts)
    }

    /// The name of a thread that runs no Java code. A few have no such member, and the word in its place is anything.
    fn vm_name(&self, vm_thread: u64, comm: &str, vm: &VmReader) -> Option<String> {
        const WATCHER: &str = "VM Periodic Task Thread";
        // JDK 8 does not tell the kernel its threads' names.
        let fits = |name: &String| {
            name.starts_with(comm)
                || (vm.layout.release == 8 && (name == "VM Thread" || role_of(name, false) == Role::Gc))
        };
        let own =
            self.own_name.at(&vm.memory, vm_thread).and_then(|address| vm.memory.label(address)).filter(fits);
        own.or_else(|| (comm.len() == 15 && WATCHER.starts_with(comm)).then(|| WATCHER.to_owned()))
    }

    fn id_of(&self, vm_thread: u64, memory: &Memory) -> Option<u64> {
        self.thread_id.at(memory, self.os_thread.at(memory, vm_thread)?)
    }

    /// The thread's object, and the id that it has.
    fn find(&mut self, clues: &ThreadClues, memory: &Memory) -> Option<(u64, u64)> {
        let said = clues.vm_thread.and_then(|vm_thread| Some((vm_thread, self.id_of(vm_thread, memory)?)));
        if said.is_some_and(|(_, id)| id == u64::from(clues.tid.0)) {
            return said;
        }
        let id = id_in_own_namespace(clues.tid)?;
        let stored = || {
            let start = clues.thread_pointer.map(|it| it.wrapping_sub(CONTROL_BLOCK_BELOW));
            let block = memory.some_bytes(start.or_else(|| control_block(clues.tid))?, CONTROL_BLOCK_BYTES);
            let words = block.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            words
                .filter(|word| (1 << 20..USER_ADDRESS_END).contains(word) && word.is_multiple_of(8))
                .find(|&word| self.id_of(word, memory) == Some(id))
        };
        let found = said
            .filter(|&(_, said)| said == id)
            .map(|(vm_thread, _)| vm_thread)
            .or_else(stored)
            .or_else(|| {
                self.read_list(memory);
                self.listed.get(&id).copied().filter(|&vm_thread| self.id_of(vm_thread, memory) == Some(id))
            });
        Some((found?, id))
    }

    fn read_list(&mut self, memory: &Memory) {
        let now = Monotonic::now();
        if now < self.listed_until {
            return;
        }
        let threads: Vec<u64> = match self.list {
            ThreadList::Array { root, length, array } => {
                let read = |list| {
                    memory.record(array.at(memory, list)?, 8 * length.at(memory, list)?.min(MAX_THREADS))
                };
                let bytes = memory.word(root, 0).and_then(read).map_or_else(Vec::new, |record| record.0);
                bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
            }
            ThreadList::Linked { root, next } => {
                std::iter::successors(memory.word(root, 0), |&thread| next.at(memory, thread))
                    .take_while(|&thread| thread != 0)
                    .take(MAX_THREADS as usize)
                    .collect()
            }
        };
        // Reading the list takes longer the more threads there are. The empty list of a VM that is starting
        // is not cached.
        self.listed_until = now + LIST_LIFETIME * threads.len().div_ceil(100) as u32;
        let described = threads
            .into_iter()
            .filter_map(|thread| Some((self.id_of(thread, memory)?, thread, memory.word(thread, 0)?)));
        let described: Vec<_> = described.collect();
        let oldest =
            if matches!(self.list, ThreadList::Array { .. }) { described.first() } else { described.last() };
        self.plain_kind = self.plain_kind.or(oldest.map(|&(.., kind)| kind));
        self.java_kinds = described.iter().map(|&(.., kind)| kind).collect();
        self.listed = described.into_iter().map(|(id, thread, _)| (id, thread)).collect();
    }
}

/// The VM notes its threads' ids as its own pid namespace has them.
fn id_in_own_namespace(tid: Tid) -> Option<u64> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let line = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"NSpid:"));
    line.map_or(Some(tid.0.into()), |line| {
        std::str::from_utf8(line).ok()?.split_whitespace().last()?.parse().ok()
    })
}

/// An address early in a glibc thread's control block: the list of robust mutexes, which the kernel knows.
fn control_block(tid: Tid) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: both pointers are valid for writes.
    let status = unsafe { libc::syscall(libc::SYS_get_robust_list, tid.0, &raw mut head, &raw mut length) };
    (status == 0 && head != 0).then_some(head)
}

/// The role of a thread of the same class as the application's, which may be named like any of the VM's.
fn plain_role(name: &str) -> Role {
    // The kernel's name for a thread has 15 bytes.
    const SERVICES: [&str; 4] = [
        "Attach Listener",
        "Signal Dispatch",
        "Signal Dispatcher",
        "Surrogate Locker Thread (Concurrent GC)",
    ];
    if SERVICES.contains(&name) { Role::Vm } else { Role::Java }
}

/// The VM's tables do not name the other classes of threads, but its names for the threads do.
fn role_of(name: &str, is_java: bool) -> Role {
    const COMPILERS: [&str; 4] = ["C1 Compiler", "C2 Compiler", "JVMCI", "Sweeper thread"];
    const SERVICES: [&str; 4] = ["Monitor Deflati", "Notification Th", "Service Thread", "StringDedup"];
    const COLLECTORS: [&str; 9] =
        ["G1 ", "GC ", "Gang worker", "Concurrent Mark", "CMS ", "ParGC", "Shenandoah", "X", "Z"];
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match is_java {
        true if is_among(&COMPILERS) => Role::Compiler,
        true if is_among(&SERVICES) => Role::Vm,
        true => plain_role(name),
        false if is_among(&COLLECTORS) => Role::Gc,
        false => Role::Vm,
    }
}
