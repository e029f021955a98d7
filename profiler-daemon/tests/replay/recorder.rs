//! Stops a child, and records its threads' samples with the memory that unwinding them reads.

use std::cell::RefCell;
use std::collections::HashMap;
use std::process::Child;
use std::rc::Rc;

use profiler_common::{MAX_STACK_SIZE, PAGE, RED_ZONE};
use profiler_daemon::model::{Pid, Tid};
use profiler_daemon::target::{LiveMemory, Mapping, MemoryPool, PageSource, RemoteMemory, proc};
use profiler_daemon::unwind::{Registers, UserState};
use rustix::process::{Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::player::Player;

/// The pages that have been read. While there is a `source`, others are fetched from it.
#[derive(Default)]
pub struct Pages {
    source: RefCell<Option<LiveMemory>>,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
}

impl RemoteMemory for Pages {
    fn read(&self, address: u64, buffer: &mut [u8], _: PageSource) -> usize {
        let mut count = 0;
        while count < buffer.len() {
            let at = address.wrapping_add(count as u64);
            let mut pages = self.pages.borrow_mut();
            let page = pages.entry(at / PAGE).or_insert_with(|| {
                let fetch =
                    |it: &dyn RemoteMemory| it.bytes(at / PAGE * PAGE, PAGE as usize, PageSource::Local);
                self.source.borrow().as_ref().map(|it| fetch(it)).unwrap_or_default()
            });
            let Some(rest) = page.get((at % PAGE) as usize..).filter(|it| !it.is_empty()) else { break };
            let length = rest.len().min(buffer.len() - count);
            buffer[count..][..length].copy_from_slice(&rest[..length]);
            count += length;
        }
        count
    }
}

/// A process at one moment.
pub struct Snapshot {
    pub mappings: Vec<Mapping>,
    pub samples: Vec<UserState>,
    pub perf_map: Option<Vec<u8>>,
    memory: Rc<Pages>,
}

impl Snapshot {
    /// Records `child`, which stands still meanwhile.
    pub fn take(child: &Child) -> Self {
        let (pid, process) = (Pid(child.id()), rustix::process::Pid::from_child(child));
        kill_process(process, Signal::STOP).expect("a living child");
        waitid(WaitId::Pid(process), WaitIdOptions::STOPPED).expect("a stopped child");
        let memory =
            Rc::new(Pages { source: LiveMemory::open(pid.main_thread()).into(), ..Pages::default() });
        let mappings = proc::executable_mappings(pid.main_thread());
        let perf_map = std::fs::read(perf_map_path(pid)).ok();
        let mut snapshot = Self { mappings, samples: Vec::new(), perf_map, memory };

        let mut player = Player::new(pid, snapshot.memories());
        let initial_sp = proc::stat(pid, pid.main_thread()).expect("its stat").initial_sp;
        for tid in proc::threads(pid) {
            let stopped = state_of(tid, initial_sp);
            let sp = stopped.registers.sp();
            let tops = [initial_sp, stopped.thread_pointer].into_iter();
            let top =
                tops.filter(|top| top.wrapping_sub(sp) < MAX_STACK_SIZE).min().unwrap_or(sp + (64 << 10));
            // The first sample shows what runs in the thread, and so what has to come with the second.
            let [_, sample] = [(); 2].map(|()| {
                let mut sample = stopped.clone();
                player.tracker.read_stopped(pid, tid, sp - RED_ZONE..top, &mut sample);
                player.play(tid, sample.clone());
                sample
            });
            snapshot.samples.push(sample);
        }
        snapshot.memory.source.take();
        kill_process(process, Signal::CONT).expect("a living child");
        snapshot
    }

    /// A pool that gives its memory for any thread.
    pub fn memories(&self) -> Rc<MemoryPool> {
        let memory = Rc::clone(&self.memory);
        MemoryPool::new(move |_| Some(memory.clone()))
    }
}

pub fn perf_map_path(pid: Pid) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// The registers of a stopped child's thread, which stays stopped.
fn state_of(tid: Tid, initial_sp: u64) -> UserState {
    let tid = tid.0.cast_signed();
    // SAFETY: these calls write no memory.
    unsafe {
        assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, tid, 0usize, 0usize), 0);
        assert_eq!(libc::waitpid(tid, std::ptr::null_mut(), libc::__WALL), tid);
    }
    let (registers, thread_pointer) = registers_of(tid);
    // SAFETY: as above.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_DETACH, tid, 0usize, 0usize) }, 0);
    UserState { registers, initial_sp, thread_pointer, ..UserState::default() }
}

/// The first words of the register set `kind` of a traced thread.
fn register_set<const N: usize>(tid: i32, kind: i32) -> [u64; N] {
    let mut words = [0; N];
    let mut vector = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
    // SAFETY: the kernel writes no more than the vector describes.
    assert_eq!(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, kind as usize, &raw mut vector) }, 0);
    words
}

/// A traced thread's registers, and its thread pointer.
#[cfg(target_arch = "x86_64")]
fn registers_of(tid: i32) -> (Registers, u64) {
    use libc::{FS_BASE, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RIP, RSI, RSP};
    let words: [u64; 27] = register_set(tid, libc::NT_PRSTATUS);
    let order = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP];
    (Registers::new(order.map(|index| words[index as usize])), words[FS_BASE as usize])
}

#[cfg(target_arch = "aarch64")]
fn registers_of(tid: i32) -> (Registers, u64) {
    const NT_ARM_TLS: i32 = 0x401;
    (Registers::new(register_set(tid, libc::NT_PRSTATUS)), register_set::<1>(tid, NT_ARM_TLS)[0])
}
