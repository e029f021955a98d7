//! Bounds how many processes' memory is open, since each takes two descriptors.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::{LiveMemory, Mapping, PageSource, RemoteMemory, Volume};
use crate::model::Tid;
use crate::time::Monotonic;

const MAX_OPEN: usize = 32;
const CLOSE_AFTER: Duration = Duration::from_secs(5);

type Opener = dyn Fn(Tid) -> Option<Rc<dyn RemoteMemory>>;

/// Opens the memory of processes, and keeps the latest open. A caller that needs one for longer keeps its
/// `Rc`.
pub struct MemoryPool {
    open: Box<Opener>,
    /// Oldest first.
    recent: RefCell<VecDeque<(Monotonic, Rc<dyn RemoteMemory>)>>,
}

impl MemoryPool {
    /// A pool of living processes' memory.
    pub fn live() -> Rc<Self> {
        Self::new(|thread| Some(Rc::new(LiveMemory::open(thread)?)))
    }

    /// A pool of whatever `open` gives for a thread.
    pub fn new(open: impl Fn(Tid) -> Option<Rc<dyn RemoteMemory>> + 'static) -> Rc<Self> {
        Rc::new(Self { open: Box::new(open), recent: RefCell::default() })
    }

    /// Closes what has been open for a while.
    pub fn tidy(&self, now: Monotonic) {
        self.recent.borrow_mut().retain(|(opened, _)| now - *opened < CLOSE_AFTER);
    }
}

/// One program's memory, which is opened when it is needed.
pub struct ProgramMemory {
    pool: Rc<MemoryPool>,
    opened: RefCell<Option<Weak<dyn RemoteMemory>>>,
}

impl ProgramMemory {
    /// Memory that is not open yet.
    pub fn new(pool: &Rc<MemoryPool>) -> Self {
        Self { pool: Rc::clone(pool), opened: RefCell::default() }
    }

    /// The memory of the process's next program, or of its child.
    pub fn successor(&self) -> Self {
        Self::new(&self.pool)
    }

    /// Up to `length` bytes of the code at `address` in `mapping`. A page that the process has not touched comes
    /// from the mapping's file.
    pub fn code(&self, thread: Option<Tid>, mapping: &Mapping, address: u64, length: usize) -> Vec<u8> {
        let source = || PageSource::file_on(Volume::of(mapping.inode.device, &[thread]));
        self.through(thread).map(|memory| memory.bytes(address, length, source())).unwrap_or_default()
    }

    /// The memory. If it is not open, it is opened through `thread`, a living thread of the program.
    pub fn through(&self, thread: Option<Tid>) -> Option<Rc<dyn RemoteMemory>> {
        let mut opened = self.opened.borrow_mut();
        if let Some(memory) = opened.as_ref().and_then(Weak::upgrade).filter(|it| !it.needs_reopening()) {
            return Some(memory);
        }
        let (memory, mut recent) = ((self.pool.open)(thread?)?, self.pool.recent.borrow_mut());
        if recent.len() == MAX_OPEN {
            recent.pop_front();
        }
        recent.push_back((Monotonic::now(), Rc::clone(&memory)));
        *opened = Some(Rc::downgrade(&memory));
        Some(memory)
    }
}
