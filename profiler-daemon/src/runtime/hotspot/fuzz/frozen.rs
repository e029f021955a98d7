//! Real JVMs that stand still, and samples of their threads.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use profiler_common::PEEKS;
use profiler_common::runtime::hotspot::{ChunkLayout, ENTRY_CONTINUATION, peek};
use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process, set_parent_process_death_signal, waitid};

use crate::budget::Budget;
use crate::elf::Image;
use crate::fuzz::tampering::tampered;
use crate::model::{Pid, Tid};
use crate::runtime::ThreadClues;
use crate::runtime::hotspot::LIBRARY;
use crate::runtime::hotspot::jvm::{Attach, Jvm};
use crate::target::{Mapping, PageSource, proc};
use crate::trace::{FrameGuards, UpdateBuffer};

const FLAGS: &str = "-Xbatch -Xmx16m -XX:+UseSerialGC -XX:+PerfDisableSharedMem -XX:CompileCommand=quiet \
                     -XX:CompileCommand=exclude,Busy::interpreted Busy";
const ROUNDS: usize = 3;
const STACK_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 8192;

/// One of `Busy`'s threads at one moment.
pub struct Sample {
    pub clues: ThreadClues,
    /// In DWARF's order.
    pub registers: [u64; 17],
    pub stack: Vec<u8>,
    pub peeked: [u64; PEEKS],
    /// The memory at its virtual thread's only `StackChunk`, or nothing.
    pub chunk: Vec<u8>,
}

/// A JVM that has run `Busy`, and is stopped.
pub struct Frozen {
    child: Child,
    image: Image,
    mapping: Mapping,
    pub guards: FrameGuards,
    pub samples: Vec<Sample>,
}

impl Frozen {
    pub fn start(release: u32, classes: &Path, updates: &mut UpdateBuffer) -> Self {
        let mut command = Command::new(format!("java-{release}"));
        command.args(FLAGS.split_whitespace()).current_dir(classes).stdout(Stdio::piped());
        // SAFETY: it is one system call. libFuzzer ends the process without dropping anything.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut child = command.spawn().expect("a JDK, from `cargo xtask setup`");
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let mapping = proc::executable_mappings(Tid(child.id()))
            .into_iter()
            .find(|it| it.path.ends_with(LIBRARY))
            .unwrap();
        let image = Image::new(std::fs::File::open(&mapping.path).unwrap(), &Budget::unbounded()).unwrap();
        let mut frozen = Self { child, image, mapping, guards: FrameGuards::default(), samples: Vec::new() };
        let (mut jvm, pid) =
            (frozen.attach(updates).unwrap(), rustix::process::Pid::from_child(&frozen.child));
        for _ in 0..ROUNDS {
            kill_process(pid, Signal::CONT).unwrap();
            std::thread::sleep(Duration::from_millis(30));
            kill_process(pid, Signal::STOP).unwrap();
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
            let threads =
                proc::threads(Pid(frozen.child.id())).into_iter().filter(|tid| tid.0 != frozen.child.id());
            frozen.samples.extend(threads.filter_map(|tid| sample(tid, &mut jvm)));
        }
        frozen
    }

    pub fn attach(&self, updates: &mut UpdateBuffer) -> Option<Box<Jvm>> {
        match Jvm::attach(
            &self.image,
            &self.mapping,
            Pid(self.child.id()),
            tampered(Tid(self.child.id()))?,
            &self.guards,
            updates,
        ) {
            Attach::Ready(jvm) => Some(jvm),
            _ => None,
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn sample(tid: Tid, jvm: &mut Jvm) -> Option<Sample> {
    let r = registers_of(tid);
    let clues =
        ThreadClues { tid, comm: "".into(), vm_thread: None, thread_pointer: Some(r.fs_base), name: None };
    let is_wanted = |name: &str| name.contains("busy") || name.contains("-worker-");
    let facts = jvm.describe_thread(&clues).filter(|it| it.name.as_deref().is_some_and(is_wanted))?;
    let memory = tampered(tid)?;
    let (hints, word) = (facts.hints?, |address: u64| memory.value(address).unwrap_or(0));
    let (mut peeked, mut chunk) = (hints.peeks.addresses.map(word), Vec::new());
    if peeked[peek::CONTINUATION_ENTRY] != 0 {
        let layout: ChunkLayout = bytemuck::cast(hints.stack_layout);
        let continuation = word(peeked[peek::CONTINUATION_ENTRY] + ENTRY_CONTINUATION);
        peeked[peek::TAIL] = layout.address(word(continuation + u64::from(layout.tail)));
        chunk = memory.bytes(peeked[peek::TAIL], CHUNK_BYTES, PageSource::Local);
    }
    let stack = memory.bytes(r.rsp, STACK_BYTES, PageSource::Local);
    let registers = [
        r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
        r.r14, r.r15, r.rip,
    ];
    Some(Sample { clues, registers, stack, peeked, chunk })
}

/// The registers of a stopped child's thread, which stays stopped.
fn registers_of(tid: Tid) -> libc::user_regs_struct {
    let tid = tid.0.cast_signed();
    // SAFETY: the struct is made of integers, and the only memory that these calls write.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, 0usize), 0);
        assert_eq!(libc::waitpid(tid, std::ptr::null_mut(), libc::__WALL), tid);
        assert_eq!(libc::ptrace(libc::PTRACE_GETREGS, tid, 0usize, &raw mut registers), 0);
        assert_eq!(libc::ptrace(libc::PTRACE_DETACH, tid, 0usize, 0usize), 0);
        registers
    }
}
