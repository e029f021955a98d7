//! One running JVM, and how the daemon comes to know it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;

use super::code_cache::CodeCache;
use super::counters::Counters;
use super::heap::{Flags, JavaHeap};
use super::interpreter::Interpreter;
use super::layout::VmLayout;
use super::lookup::{KnownBlob, KnownSite, SiteKey};
use super::method::{self, Methods};
use super::redefinition::Redefinition;
use super::site::Frames;
use super::stack_chunks::Continuations;
use super::stubs::Stubs;
use super::threads::{Carrying, VmThreads};
use super::unloading::Unloading;
use super::vm_structs::{LoadedLibjvm, VmStructs};
use crate::address::ElfAddress;
use crate::elf::Image;
use crate::model::{Frame, FrameKind, Pid};
use crate::runtime::{Memory, ThreadClues, ThreadFacts};
use crate::target::{Mapping, RemoteMemory};
use crate::time::Monotonic;
use crate::trace::{FrameGuard, FrameGuards, UnusedFrames, UpdateBuffer};

/// Beyond these, the caches are emptied. Each site and method takes a few hundred bytes.
const MAX_SITES: usize = 1 << 16;
const MAX_METHODS: usize = 1 << 16;
/// Blobs and methods stay for at least this long, since having seen them before is what proves them.
const KEEP_SEEN: Duration = Duration::from_mins(1);
/// A VM that has had no sample for this long frees little, so its counters are read less often.
const IDLE_AFTER: Duration = Duration::from_secs(1);
const READ_IDLE_EVERY: Duration = Duration::from_secs(9);

/// The JVM's memory, and the layout of its structures.
pub(super) struct VmReader {
    pub memory: Memory,
    pub layout: VmLayout,
    /// The address of the constant string that names a compiled method's blob, once one has been seen.
    pub nmethod_name: Cell<Option<u64>>,
    /// Whether it has `-XX:+DebugNonSafepoints`.
    pub debugs_non_safepoints: bool,
}

impl VmReader {
    /// Whether its memory can still be read.
    pub fn is_alive(&self) -> bool {
        self.memory.word(self.layout.call_stub_return, 0).is_some()
    }
}

/// What a VM says about itself. It is needed only while attaching.
struct SelfDescription<'a> {
    library: LoadedLibjvm<'a>,
    structs: VmStructs<'a>,
    flags: Flags,
}

/// The outcome of [`Jvm::attach`].
pub enum Attach {
    /// Its stacks can be walked.
    Ready(Box<Jvm>),
    /// It has not got as far as running Java code.
    Starting,
    /// Its tables hold nothing: either it has only just been loaded, or they are in an unknown form.
    Blank,
    /// Its tables lack something, as this says. Either they are being filled in, or its layout is unknown.
    Lacking(String),
    /// Its stacks cannot be walked, for this reason.
    Unsupported(String),
}

/// Frames that stand for no one method.
pub(super) struct JvmMarkers {
    pub unknown: FrameGuard,
    pub gap: FrameGuard,
    pub frozen: FrameGuard,
}

/// A HotSpot JVM. Despite the word "attach", it is only ever read.
pub struct Jvm {
    pub(super) vm: VmReader,
    pub(super) code_cache: CodeCache,
    /// Where Java code returns to the VM.
    pub(super) call_stub_return: u64,
    pub(super) unloading: Unloading,
    pub(super) interpreter: Option<Interpreter>,
    pub(super) stubs: Stubs,
    pub(super) methods: Methods,
    pub(super) blobs: BTreeMap<u64, Rc<KnownBlob>>,
    pub(super) sites: HashMap<SiteKey, KnownSite>,
    pub(super) guards: FrameGuards,
    pub(super) markers: JvmMarkers,
    /// The time of its latest sample.
    pub(super) sampled: Monotonic,
    threads: Option<VmThreads>,
    /// Known once a thread has been described after the VM's start.
    pub(super) continuations: Option<Continuations>,
    /// When those may next be looked for, and the pause after that.
    continuations_due: (Monotonic, Duration),
    /// When [`Jvm::forget_unused`] last ran.
    aged: Monotonic,
}

impl Jvm {
    /// Reads the JVM that has `image` mapped as `mapping`, in process `pid`.
    pub fn attach(
        image: &Image,
        mapping: &Mapping,
        pid: Pid,
        memory: Rc<dyn RemoteMemory>,
        guards: &FrameGuards,
        updates: &mut UpdateBuffer,
    ) -> Attach {
        let library = LoadedLibjvm { image, bias: image.layout.bias(mapping) };
        let symbols = library.table_symbols();
        let Some(memory) = Memory::new(memory, image.volume) else {
            let reason = "its memory cannot be read without CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
            return Attach::Unsupported(reason.into());
        };
        let read_once_started = || {
            let structs = VmStructs::read(library, &symbols, &memory).ok_or(Attach::Blank)?;
            let layout = VmLayout::new(&structs, &memory)
                .map_err(|missing| Attach::Lacking(format!("its layout is unknown: {missing}")))?;
            // The interpreter comes after the heap, the counters and the first stubs, and classes after it.
            let is_set = |address| memory.word(address, 0).is_some_and(|value| value != 0);
            let has_started = [layout.interpreter.queue, layout.call_stub_return, layout.method.object_class]
                .into_iter()
                .all(is_set);
            if has_started { Ok((structs, layout)) } else { Err(Attach::Starting) }
        };
        // The first reading may be of tables that were half filled in, however far the VM has come since.
        let (structs, layout) = match read_once_started().and_then(|_| read_once_started()) {
            Ok(found) => found,
            Err(outcome) => return outcome,
        };
        let flags = Flags::read(&structs, library, &memory);
        let debugs_non_safepoints = flags.is_on("DebugNonSafepoints");
        let vm = VmReader { memory, layout, nmethod_name: Cell::default(), debugs_non_safepoints };
        if !method::can_read_object_class(&vm) {
            let reason = "its layout is unknown: the methods of java.lang.Object make no sense";
            return if vm.is_alive() { Attach::Lacking(reason.into()) } else { Attach::Starting };
        }
        match CodeCache::read(&vm.layout.heaps, &vm.memory) {
            Some(cache) => {
                Self::start(vm, cache, pid, &SelfDescription { library, structs, flags }, guards, updates)
                    .map_or(Attach::Starting, Attach::Ready)
            }
            None if vm.is_alive() => {
                Attach::Unsupported("its layout is unknown: its code cache makes no sense".into())
            }
            None => Attach::Starting,
        }
    }

    fn start(
        vm: VmReader,
        code_cache: CodeCache,
        pid: Pid,
        SelfDescription { library, structs, flags }: &SelfDescription<'_>,
        guards: &FrameGuards,
        updates: &mut UpdateBuffer,
    ) -> Option<Box<Self>> {
        let call_stub_return = vm.memory.word(vm.layout.call_stub_return, 0)?;
        // The segment with the zero-initialised data need not be the last: patchelf adds one.
        let data = library.image.layout.loads().max_by_key(|it| it.p_memsz.saturating_sub(it.p_filesz))?;
        let address = |offset: u64| library.bias.to_process(ElfAddress(data.p_vaddr)).wrapping_add(offset).0;
        let counters = Counters::find(*library, structs, flags, vm.layout.release, pid, &vm.memory);
        let redefinition = Redefinition::new(*library, structs, vm.layout.release, counters.safepoints);
        let unloading = Unloading::new(counters, redefinition, &vm.memory);
        let mut marker = |frame| guards.define(frame, updates);
        Some(Box::new(Self {
            code_cache,
            call_stub_return,
            unloading,
            interpreter: None,
            stubs: Stubs::new(address(data.p_filesz)..address(data.p_memsz)),
            methods: Methods::default(),
            blobs: BTreeMap::new(),
            sites: HashMap::new(),
            guards: guards.clone(),
            markers: JvmMarkers {
                unknown: marker(Frame {
                    named: false,
                    ..Frame::plain(FrameKind::Runtime(&super::LANGUAGE), "[unknown Java method]")
                }),
                gap: marker(Frame::plain(FrameKind::Marker, "[native frames left out]")),
                frozen: marker(Frame::plain(FrameKind::Marker, "[frozen frames]")),
            },
            threads: VmThreads::new(structs, flags, vm.layout.release).ok(),
            continuations: None,
            continuations_due: (Monotonic(0), Duration::from_millis(2)),
            sampled: Monotonic::now(),
            aged: Monotonic(0),
            vm,
        }))
    }

    /// The JDK's feature release, such as 21.
    pub fn release(&self) -> u64 {
        self.vm.layout.release
    }

    /// Whether it records inlining between safepoints, as with `-XX:+DebugNonSafepoints`.
    pub fn has_exact_inlining(&self) -> bool {
        self.vm.debugs_non_safepoints
    }

    /// Since when it has freed neither classes nor code.
    pub fn stable_since(&self) -> Monotonic {
        self.unloading.quiet_since()
    }

    /// Whether its threads' names can be read.
    pub fn can_name_threads(&self) -> bool {
        self.threads.is_some()
    }

    /// What the VM knows about one of its living threads.
    pub fn describe_thread(&mut self, clues: &ThreadClues) -> Option<ThreadFacts> {
        let (threads, now) = (self.threads.as_mut()?, Monotonic::now());
        let entry = self.stubs.continuation_entry(&self.code_cache, &self.vm);
        if entry.is_some() && self.continuations.is_none() && now >= self.continuations_due.0 {
            self.continuations_due = (now + self.continuations_due.1, 2 * self.continuations_due.1);
            self.continuations = Continuations::read(&threads.heap, &self.vm);
        }
        let chunks = self.continuations.map(|it| it.layout).unwrap_or_default();
        threads.describe(clues, Carrying { entry, chunks }, &self.vm)
    }

    pub(super) fn heap(&self) -> Option<&JavaHeap> {
        Some(&self.threads.as_ref()?.heap)
    }

    /// Keeps the proofs fresh and the caches bounded. Call it about once a second, between samples.
    pub fn tend(&mut self, now: Monotonic) {
        let is_idle = now - self.sampled > IDLE_AFTER;
        self.unloading.catch_up(if is_idle { now - READ_IDLE_EVERY } else { now }, &self.vm.memory);
        if self.sites.len().max(self.blobs.len()) > MAX_SITES || self.methods.count() > MAX_METHODS {
            self.forget_code();
        }
    }

    /// Releases the frames that are `unused`, and the code that no sample has been in since the last call.
    pub fn forget_unused(&mut self, unused: &UnusedFrames, now: Monotonic) {
        let recent = std::mem::replace(&mut self.aged, now).min(now - KEEP_SEEN);
        // Without the VM's counters, code is never symbolized the first time that it is seen.
        let recent = if self.stable_since() == Monotonic::NEVER { Monotonic(0) } else { recent };
        // Many sites share a Java frame, so it does not tell which of them are in use. Return addresses are few,
        // but a method is in time interrupted at every instruction.
        self.sites.retain(|key, KnownSite { blob, site, .. }| match &site.frames {
            Frames::Stub(frame) | Frames::Deoptimizing(frame) => !unused.contains(frame.id()),
            Frames::Java(frames) if frames.iter().any(|&(frame, _)| unused.contains(frame)) => false,
            _ => key.is_return() && blob.is_used_since(recent),
        });
        self.sites.shrink_to_fit();
        self.blobs.retain(|_, blob| blob.is_used_since(recent) || Rc::strong_count(blob) > 1);
        self.methods.forget_unused(unused, recent);
    }

    /// Empties the caches of code and methods.
    pub fn forget_code(&mut self) {
        (self.sites, self.blobs, self.methods) = Default::default();
    }
}
